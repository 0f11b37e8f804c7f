"""Selection of the available arm with the highest score."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_gym.compiled._numba.simd import fast_max
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import PROBABILITY, Bits, Floats, Round

# Scores that differ by less are tied, so that rounding never decides between equal arms.
TIE_TOLERANCE = 1e-10
_BLOCK_SIZE = 64


class Picker(NamedTuple):
    """The rule that breaks ties between the best arms.

    Attributes:
        rng: The agent's random generator.
        random_ties: Whether a tie is broken at random, or else by the lowest arm index.
    """

    rng: Generator
    random_ties: bool

    @classmethod
    def new(cls, rng: Generator, ties: str = "random") -> Picker:
        """Create a picker for an agent's state.

        Args:
            rng: The generator that `new_state` receives.
            ties: "random", or "first" for the lowest arm index.

        Returns:
            The picker.
        """
        return cls(rng, ties == "random")


@kernel
def find_max_score(round_input: Round) -> float:
    """Return the highest score among the available arms."""
    scores, mask, best = round_input.scores, round_input.offered, -np.inf
    for arm in range(len(scores)):
        best = fast_max(best, scores[arm] + (0.0 if mask[arm] else -np.inf))
    return best


@kernel
def count_arms_above(round_input: Round, threshold: float) -> int:
    """Return the count of available arms whose score is at least `threshold`."""
    return _count_scores_above(round_input.scores, round_input.offered, threshold)


@kernel
def _count_scores_above(scores: Floats, mask: Bits, threshold: float) -> int:
    count = 0
    for arm in range(len(scores)):
        count += (scores[arm] >= threshold) & (mask[arm] != 0)
    return count


@kernel
def find_nth_arm_above(round_input: Round, threshold: float, n: int) -> int:
    """Return the `n`-th available arm, counting from 0, whose score is at least `threshold`."""
    scores, mask, start = round_input.scores, round_input.offered, 0
    while start + _BLOCK_SIZE < len(scores):  # counting is vectorized and searching is not
        count = _count_scores_above(scores[start:][:_BLOCK_SIZE], mask[start:], threshold)
        if count > n:
            break
        start, n = start + _BLOCK_SIZE, n - count
    for arm in range(start, len(scores)):
        if scores[arm] >= threshold and mask[arm]:
            if n == 0:
                return arm
            n -= 1
    return -1


@kernel
def pick_best(picker: Picker, round_input: Round) -> int:
    """Choose the available arm with the highest score, and record its probability.

    Args:
        picker: The rule for ties.
        round_input: The round, whose `scores` the caller has written.

    Returns:
        The arm, or -1 if the scores are NaN.
    """
    threshold = find_max_score(round_input) - TIE_TOLERANCE
    n = draw_tie_index(picker, round_input, count_arms_above(round_input, threshold))
    return find_nth_arm_above(round_input, threshold, n)


@kernel
def draw_tie_index(picker: Picker, round_input: Round, tie_count: int) -> int:
    """Return which of `tie_count` best arms is played, and record its probability."""
    candidate_count = tie_count if picker.random_ties else 1
    round_input.decision_info[PROBABILITY] = 1 / candidate_count
    return int(picker.rng.random() * candidate_count) if candidate_count > 1 else 0
