"""Validation of the arguments of `fit`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gorthaur_gym.compiled.agent_runtime import Runtime
from gorthaur_gym.core.user_ids import UserId, hash_user_id
from gorthaur_gym.core.validation import CONTEXT_CONVERTERS, as_arm, as_reward


def validate_logged_rounds(
    runtime: Runtime,
    contexts: Any,
    actions: ArrayLike,
    rewards: ArrayLike,
    user_ids: Sequence[UserId | None] | None,
) -> Iterator[tuple[Any, int, float, UserId | None]]:
    """Validate all rounds, and then return each one's context, action, reward and user id."""
    arms = [as_arm(action, runtime.n_arms) for action in np.ravel(actions).tolist()]
    values = [as_reward(reward) for reward in np.ravel(rewards).tolist()]
    users = [None] * len(arms) if user_ids is None else list(user_ids)
    for name, column in ("rewards", values), ("user_ids", users):
        if len(column) != len(arms):
            raise ValueError(f"there are {len(arms):,} actions but {len(column):,} {name}")
    for user_id in users:
        hash_user_id(user_id)
    convert = CONTEXT_CONVERTERS[runtime.context_type]
    shape = len(arms), runtime.n_features
    if not hasattr(contexts, "tocsr"):
        return zip(convert("contexts", contexts, shape), arms, values, users, strict=True)
    if contexts.shape != shape:
        raise ValueError(f"contexts must have shape {shape}, not {contexts.shape}")
    matrix = contexts.tocsr(copy=True)
    matrix.sum_duplicates()
    rows = _iterate_dense_rows(matrix, convert("contexts", matrix.data))
    return zip(rows, arms, values, users, strict=True)


def _iterate_dense_rows(matrix: Any, data: Any) -> Iterator[Any]:
    """Yield the rows of a CSR matrix with the entries `data`. Its dense form may not fit."""
    for start, stop in pairwise(matrix.indptr.tolist()):
        row = np.zeros(matrix.shape[1], data.dtype)
        row[matrix.indices[start:stop]] = data[start:stop]
        yield row
