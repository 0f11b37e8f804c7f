"""The session kernels, applied to all sub-environments of a vector environment in one call."""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from gorthaur_gym.compiled import compile_for_python, kernel, load_struct
from gorthaur_gym.compiled.arrays import copy_array
from gorthaur_gym.compiled.round import Bits, Floats, Ints
from gorthaur_gym.envs.session import SESSION_TYPE
from gorthaur_gym.envs.session_kernels import STEP, SessionState, play_stored_slate, prepare_round


def _play_slates(
    addresses: Ints,
    is_reset: NDArray[np.bool_],
    actions: Ints,
    counters: Ints,
    slot_rewards: Floats,
    examined: NDArray[np.bool_],
    masks: Bits,
    category_counts: Ints,
) -> None:
    """Complete the round of each session that is not reset, and write its final observation."""
    for index in range(len(addresses)):
        if is_reset[index]:
            continue
        session = load_struct(addresses[index], SESSION_TYPE)
        copy_array(actions[index], session.slate)
        play_stored_slate(session)
        copy_array(session.counters, counters[index])
        copy_array(session.slot_rewards, slot_rewards[index])
        copy_array(session.examined, examined[index])
        _copy_observation(session, masks[index], category_counts[index])


def _prepare_rounds(
    addresses: Ints,
    is_reset: NDArray[np.bool_],
    has_episodes: bool,
    is_run_complete: NDArray[np.bool_],
    is_episode_over: NDArray[np.bool_],
    rows: Ints,
    masks: Bits,
    category_counts: Ints,
) -> None:
    """Prepare each session's next round, and write its observation unless the episode is over."""
    for index in range(len(addresses)):
        session = load_struct(addresses[index], SESSION_TYPE)
        row = prepare_round(session)
        is_new_user = has_episodes and session.counters[STEP] == 0 and not is_reset[index]
        is_run_complete[index], is_episode_over[index] = row < 0, row < 0 or is_new_user
        if not is_episode_over[index]:
            rows[index] = row
            _copy_observation(session, masks[index], category_counts[index])


@kernel
def _copy_observation(session: SessionState, mask: Bits, category_counts: Ints) -> None:
    copy_array(session.mask, mask)
    copy_array(session.category_counts, category_counts)


@cache
def compile_vector_kernels() -> tuple[Any, Any]:
    """Return the compiled `_play_slates` and `_prepare_rounds`."""
    integers, flags, matrix = types.int64[::1], types.bool_[::1], types.int64[:, ::1]
    observations = types.int8[:, ::1], matrix
    actions = matrix.copy(readonly=True)
    outcomes = matrix, types.float64[:, ::1], types.bool_[:, ::1]
    play_signature = integers, flags, actions, *outcomes, *observations
    prepare_signature = integers, flags, types.bool_, flags, flags, integers, *observations
    return (
        compile_for_python(_play_slates, play_signature),
        compile_for_python(_prepare_rounds, prepare_signature),
    )
