"""ε-greedy selection over the round's `scores`, shared by all ε agents."""

from numpy.random import Generator

from gorthaur_agents.core.picking import pick_uniformly
from gorthaur_agents.core.tournament import (
    Tournament,
    find_nth_best_arm,
    get_best_score,
    prepare_tournament,
)
from gorthaur_gym.compiled import Picker, Round, kernel
from gorthaur_gym.compiled.picking import (
    TIE_TOLERANCE,
    count_arms_above,
    draw_tie_index,
    find_max_score,
    find_nth_arm_above,
)
from gorthaur_gym.compiled.round import PROBABILITY, Floats


@kernel
def pick_epsilon_greedy(rng: Generator, round_input: Round, epsilon: float) -> int:
    return pick_uniform_or_best(rng, round_input, rng.random() < epsilon, epsilon)


@kernel
def pick_uniform_or_best(
    rng: Generator, round_input: Round, is_exploring: bool, epsilon: float
) -> int:
    """Return an arm, and record its propensity given that P(is_exploring) = `epsilon`."""
    threshold = find_max_score(round_input) - TIE_TOLERANCE
    tie_count = count_arms_above(round_input, threshold)
    if is_exploring:
        arm = pick_uniformly(rng, round_input)
    else:
        n = draw_tie_index(Picker(rng, True), round_input, tie_count)
        arm = find_nth_arm_above(round_input, threshold, n)
    is_best = round_input.scores[arm] >= threshold
    probability = _compute_probability(round_input, is_best, epsilon, tie_count)
    round_input.decision_info[PROBABILITY] = probability
    return arm


@kernel
def pick_from_tournament(
    rng: Generator, round_input: Round, epsilon: float, tournament: Tournament, scores: Floats
) -> int:
    """Like `pick_epsilon_greedy`, for `scores` that `tournament` tracks."""
    prepare_tournament(tournament, round_input, scores, scores[:0], 0.0)
    best_score, tie_count = get_best_score(tournament)
    if rng.random() < epsilon:
        arm = pick_uniformly(rng, round_input)
    else:
        n = draw_tie_index(Picker(rng, True), round_input, tie_count)
        arm = find_nth_best_arm(tournament, n)
    is_best = scores[arm] >= best_score - TIE_TOLERANCE
    probability = _compute_probability(round_input, is_best, epsilon, tie_count)
    round_input.decision_info[PROBABILITY] = probability
    return arm


@kernel
def write_epsilon_probabilities(round_input: Round, epsilon: float) -> None:
    """Replace each score with the arm's probability."""
    threshold = find_max_score(round_input) - TIE_TOLERANCE
    tie_count = count_arms_above(round_input, threshold)
    for arm in range(len(round_input.scores)):
        is_best = round_input.scores[arm] >= threshold
        probability = _compute_probability(round_input, is_best, epsilon, tie_count)
        round_input.scores[arm] = round_input.offered[arm] * probability


@kernel
def _compute_probability(
    round_input: Round, is_best: bool, epsilon: float, tie_count: int
) -> float:
    return epsilon / round_input.n_offered + (1 - epsilon) * is_best / tie_count
