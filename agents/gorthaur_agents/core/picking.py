"""Selection of an arm from scores or probabilities."""

from typing import Annotated

import numpy as np
from numpy.random import Generator

from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.picking import TIE_TOLERANCE as TIE_TOLERANCE
from gorthaur_gym.compiled.picking import Picker as Picker
from gorthaur_gym.compiled.picking import count_arms_above
from gorthaur_gym.compiled.picking import draw_tie_index as draw_tie_index
from gorthaur_gym.compiled.picking import find_max_score as find_max_score
from gorthaur_gym.compiled.picking import pick_best as pick_best
from gorthaur_gym.compiled.round import PROBABILITY, Floats, Round
from gorthaur_gym.core.fields import OneOf

TieRule = Annotated[str, OneOf(("random", "first"))]


@kernel
def pick_best_sample(picker: Picker, round_input: Round) -> int:
    """Like `pick_best`, for sampled scores, which leave the probability unknown."""
    arm = pick_best(picker, round_input)
    round_input.decision_info[PROBABILITY] = np.nan
    return arm


@kernel
def write_greedy_probabilities(picker: Picker, round_input: Round) -> None:
    """Replace each score with the probability that `pick_best` returns the arm."""
    scores, threshold = round_input.scores, find_max_score(round_input) - TIE_TOLERANCE
    tie_count = remaining = count_arms_above(round_input, threshold) if picker.random_ties else 1
    for arm in range(len(scores)):
        is_best = remaining > 0 and round_input.offered[arm] != 0 and scores[arm] >= threshold
        scores[arm] = is_best / tie_count
        remaining -= is_best


@kernel
def pick_uniformly(rng: Generator, round_input: Round) -> int:
    n = int(rng.random() * round_input.n_offered)
    round_input.decision_info[PROBABILITY] = 1 / round_input.n_offered
    if round_input.n_offered == len(round_input.offered):
        return n
    for arm in range(len(round_input.offered)):
        n -= round_input.offered[arm]
        if n < 0:
            return arm
    return -1


@kernel
def sample_index(rng: Generator, probabilities: Floats) -> int:
    """Sample an index. One whose probability is 0 is never returned."""
    remainder = rng.random()
    for index in range(len(probabilities)):
        remainder -= probabilities[index]
        if remainder < 0:
            return index
    last = len(probabilities) - 1  # rounding left the sum just below 1
    while last > 0 and probabilities[last] <= 0:
        last -= 1
    return last
