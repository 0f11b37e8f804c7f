"""Detection of action and reward leakage through a log's columns or its row order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.offline.intervals import Floats

Codes = NDArray[Any]

_SIGNIFICANCE_LEVEL = 1e-9
_MIN_EXPECTED_TRANSITIONS = 40


def detect_leakage(codes: Codes, actions: Codes, rewards: Floats) -> str | None:
    """Return the reason to exclude a factorized column from the context, or None.

    >>> actions, rewards = np.arange(100) % 4, np.arange(100) % 5 == 0
    >>> detect_leakage(actions // 2, actions, rewards)
    'follows from the action'
    """
    frequencies = np.bincount(codes) / len(codes)
    if len(frequencies) == 1:
        return "is constant"
    if _is_function_of_action(codes, frequencies, actions):
        return "follows from the action"
    reward_masks = rewards > 0, rewards == 0
    if any(_is_significantly_constant(codes, frequencies, mask) for mask in reward_masks):
        return "leaks the reward"
    return None


def _is_function_of_action(codes: Codes, frequencies: Floats, actions: Codes) -> bool:
    """Return whether each action has a single code, and the dependence is significant."""
    code_by_action = np.zeros(actions.max() + 1, codes.dtype)
    code_by_action[actions] = codes
    if (code_by_action[actions] != codes).any():
        return False
    repeat_count = len(codes) - len(code_by_action)
    return bool((frequencies @ frequencies) ** repeat_count < _SIGNIFICANCE_LEVEL)


def _is_significantly_constant(codes: Codes, frequencies: Floats, mask: NDArray[np.bool_]) -> bool:
    """Return whether the rows in `mask` have a single code, and the dependence is significant."""
    selected = codes[mask]
    if not len(selected) or (selected != selected[0]).any():
        return False
    frequency = frequencies[selected[0]]
    other_count = (1 - frequency) * len(codes)
    return min(frequency ** len(selected), (1 - mask.mean()) ** other_count) < _SIGNIFICANCE_LEVEL


def is_grouped_by_outcome(actions: Codes, rewards: Floats, propensities: Floats) -> bool:
    """Return whether equal actions or equal rewards are contiguous, as in a sorted export."""
    # High propensities explain long sequences of one action.
    action_transitions = min(_compute_expected_transitions(actions), (1 - propensities).sum())
    reward_transitions = _compute_expected_transitions(rewards > 0)
    return any(
        expected_count >= _MIN_EXPECTED_TRANSITIONS
        and np.count_nonzero(codes[1:] != codes[:-1]) < expected_count / 4
        for codes, expected_count in (
            (actions, action_transitions),
            (rewards > 0, reward_transitions),
        )
    )


def _compute_expected_transitions(codes: Codes) -> float:
    """Return the expected number of unequal adjacent pairs in a random permutation of `codes`."""
    frequencies = np.bincount(codes) / len(codes)
    return len(codes) * float(1 - frequencies @ frequencies)
