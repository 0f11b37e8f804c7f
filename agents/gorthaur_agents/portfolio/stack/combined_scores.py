"""A stack's scores, computed once for all slots of a slate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.arrays import copy_array
from gorthaur_gym.compiled.round import Bits, Floats, Ints, Round


class CombinedScores(NamedTuple):
    """All fields are scratch."""

    values: Floats
    mask: Bits  # under which they were computed
    is_valid: NDArray[np.bool_]  # until the next feedback or change of the arms
    is_reusable: NDArray[np.bool_]  # in later slots, because they include no member's choice
    slate_id: Ints  # the slate's first decision id
    keys: NDArray[np.uint64]  # of the context and the user

    @classmethod
    def create(cls, arm_count: int) -> CombinedScores:
        return cls(
            values=np.zeros(arm_count),
            mask=np.zeros(arm_count, np.int8),
            is_valid=np.zeros(1, bool),
            is_reusable=np.zeros(1, bool),
            slate_id=np.zeros(1, np.int64),
            keys=np.zeros(2, np.uint64),
        )


@kernel
def is_current_slate(scores: CombinedScores, round_input: Round) -> bool:
    """Return whether `scores` were computed for the slate of `round_input`."""
    return (
        scores.is_valid[0]
        and scores.slate_id[0] == round_input.decision_id - round_input.slot_index
        and scores.keys[0] == round_input.key
        and scores.keys[1] == round_input.user_key
    )


@kernel
def has_slate_scores(scores: CombinedScores, round_input: Round) -> bool:
    """Return whether an earlier slot of this slate has left reusable scores."""
    is_later_slot = round_input.slot_index > 0
    return is_later_slot and scores.is_reusable[0] and is_current_slate(scores, round_input)


@kernel
def record_slate(scores: CombinedScores, round_input: Round, is_reusable: bool) -> None:
    """Mark `values` as those of the slate of `round_input`."""
    copy_array(round_input.offered, scores.mask)
    scores.slate_id[0] = round_input.decision_id - round_input.slot_index
    scores.keys[0], scores.keys[1] = round_input.key, round_input.user_key
    scores.is_valid[0], scores.is_reusable[0] = True, is_reusable
