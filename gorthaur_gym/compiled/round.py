"""The input of an agent's kernels for one round, and the hashing of contexts."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled.jit import kernel

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bits = NDArray[np.int8]
Context = NDArray[Any]  # `int8` or `float32`, by context type
Features = NDArray[np.uint32]

# Indices into `Round.decision_info`.
PROBABILITY, MEMBER = 0, 1


class Round(NamedTuple):
    """The argument `round_input` of an agent's kernels, which read its fields as attributes.

    Attributes:
        features: The indices of the non-zero features, then `n_features` for the intercept.
        values: The value of each entry of `features`; all ones for a binary context.
        key: A non-zero 64-bit hash of the context.
        user_key: A non-zero 64-bit hash of the user id, or `key` if there is none.
        offered: The action mask. In `learn`, it is `active`.
        n_offered: The sum of `offered`.
        active: 1 for each arm that is neither retired nor spare.
        active_count: The sum of `active`.
        slot_index: In `choose`, the count of earlier decisions in the slate. All slots have the
            same context and user, with no feedback in between.
        decision_id: That of the decision that is being made or rewarded.
        scores: The output of `score` and `probabilities`, with an entry for each arm.
        decision_info: An output of `choose`: the action's probability, and the member.
    """

    features: Features
    values: Floats
    key: np.uint64
    user_key: np.uint64
    offered: Bits
    n_offered: int
    active: Bits
    active_count: int
    slot_index: int
    decision_id: int
    scores: Floats
    decision_info: Floats


ROUND_TYPE = numba.typeof(
    Round(
        features=np.empty(0, np.uint32),
        values=np.empty(0),
        key=np.uint64(0),
        user_key=np.uint64(0),
        offered=np.empty(0, np.int8),
        n_offered=0,
        active=np.empty(0, np.int8),
        active_count=0,
        slot_index=0,
        decision_id=0,
        scores=np.empty(0),
        decision_info=np.empty(0),
    )
)


@kernel
def splitmix64(value: Any) -> Any:
    """Return the SplitMix64 finalizer of `value`."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def hash_context(features: Features) -> Any:
    """Return the hash of a context. Saved agents store these values."""
    key = np.uint64(0)
    for index in range(len(features)):
        key += splitmix64(features[index] + 1)
    return key | np.uint64(1 << 63)


@kernel
def remove_feature_from_hash(key: Any, feature: int) -> Any:
    """Return the hash of the context `key` without its active `feature`."""
    return (key - splitmix64(feature + 1)) | np.uint64(1 << 63)


@kernel
def get_bucket_index(key: Any, bucket_count: int) -> Any:
    """Return the bucket index of `key`, or of each in an array, among `bucket_count` buckets."""
    return (np.int64(key & np.uint64(0xFFFFFFFF)) * bucket_count) >> 32
