"""The state and the kernels of Personal."""

import math
from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.context_index import find_slot
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.core.user_rows import get_row
from gorthaur_agents.linear import ridge
from gorthaur_agents.personal.cold_start import (
    ColdStart,
    compute_alpha,
    compute_intensity,
    mix_population_scores,
)
from gorthaur_agents.personal.histories import (
    Histories,
    compute_concentration,
    get_counts,
    get_max_count,
    limit_counts,
    prepare_history,
    record_arrival,
    record_reward,
)
from gorthaur_agents.personal.neighbours import (
    Neighbours,
    adjust_probability,
    aggregate_neighbours,
    index_context,
    update_similarities,
)
from gorthaur_agents.personal.population import (
    Population,
    inflate_uncertainty,
    predict_arm_logit,
    predict_logits,
    predict_probability,
    update_population,
)
from gorthaur_gym.compiled.jit import kernel, vector_kernel
from gorthaur_gym.compiled.picking import Picker
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Floats, Ints, Round

_MIN_FUTURE_FRACTION = 0.25  # the remaining rounds are at least this fraction of the past ones
# Past the horizon, or without one. A new arm's trial would otherwise grow with the agent's age.
_MAX_FUTURE_ROUNDS = 25_000
_ARRIVAL_DISCOUNT, _LOOKAHEAD_DISCOUNT = 0.7, 0.85
_MAX_Z_SQUARED, _HALF_Z_SQUARED_ARRIVALS = 2.0, 75.0  # Wilson's bound; arrivals per pull for half
_MIN_SAMPLE_WEIGHT = 0.03  # a round with less weight does not update the population model
_CUSUM_REWARD_RATIO, _CUSUM_THRESHOLD, _MAX_PROBABILITY = 0.75, 20.0, 0.98


class PersonalState(NamedTuple):
    population: Population
    histories: Histories
    neighbours: Neighbours
    picker: Picker
    slate_scores: SlateScores
    cusum_statistic: Floats
    warm_start_pair_count: Ints
    user_variances: Floats  # scratch: arguments of `_compute_arm_index`
    population_variances: Floats
    horizon: int
    alpha: float
    uses_lookahead: bool
    detects_changes: bool
    cold_start: ColdStart

    def get_parameters(self) -> Parameters:
        return {
            "population": self.population,
            "histories": self.histories,
            "neighbours": self.neighbours,
            "rng": self.picker.rng,
            "cusum_statistic": self.cusum_statistic,
            "warm_start_pair_count": Bounded(
                self.warm_start_pair_count, 0, self.histories.round_count
            ),
        }


@vector_kernel
def score(state: PersonalState, round_input: Round) -> None:
    population, histories, scores = state.population, state.histories, round_input.scores
    slot, context_slot = _find_slots(histories, round_input)
    if slot < 0:  # a new user is served like a round without an id
        slot, context_slot = context_slot, -1
    kappa, arrivals = compute_concentration(histories, slot), _estimate_arrivals(state, slot)
    predict_logits(population, round_input)
    aggregate_neighbours(state.neighbours, histories, round_input, kappa, (0, len(scores)))
    user_variances, variances = state.user_variances, state.population_variances
    intensity, feature_weight = (
        compute_intensity(state.cold_start, population),
        population.feature_weight[0],
    )
    alpha = compute_alpha(state.cold_start, intensity, state.alpha, histories.round_count[0])
    # The loops are separate so that each is vectorized.
    for arm in range(len(scores)):
        scores[arm], variances[arm] = predict_probability(population, arm, alpha, feature_weight)
    for arm in range(len(scores)):
        scores[arm] = adjust_probability(state.neighbours, arm, scores[arm])
    for arm in range(len(scores)):
        variances[arm] = variances[arm] ** 2 * scores[arm] * (1 - scores[arm])
        user_variances[arm] = 1 / (kappa + 1)
    if context_slot >= 0:
        _apply_history(state, context_slot, compute_concentration(histories, context_slot), scores)
    _apply_history(state, slot, kappa, scores)
    for arm in range(len(scores)):
        scores[arm] = _compute_arm_index(scores[arm], user_variances[arm], variances[arm], arrivals)
    if intensity > 0:
        mix_population_scores(population, intensity, alpha, scores)


@kernel
def _find_slots(histories: Histories, round_input: Round) -> tuple[int, int]:
    """Return the slots of the user and, in a round with a user id, of the context; -1 for none."""
    users, has_id = histories.rows.users, round_input.user_key != round_input.key
    context_slot = find_slot(users, round_input.key) if has_id else -1
    return find_slot(users, round_input.user_key), context_slot


@vector_kernel
def _apply_history(state: PersonalState, slot: int, kappa: float, means: Floats) -> None:
    """Replace the prior means and variances of the history's arms with their posteriors."""
    start, stop = get_row(state.histories.rows, slot)
    entries, max_count = (
        state.histories.rows.entries[start:stop],
        get_max_count(state.histories, slot, kappa),
    )
    if len(entries) == len(means):  # with consecutive arms, the loop is vectorized
        for arm in range(len(means)):
            _apply_counts(state, arm, limit_counts(entries[arm], max_count), kappa, means)
    else:
        for index in range(len(entries)):
            counts = limit_counts(entries[index], max_count)
            _apply_counts(state, np.uint32(entries[index].arm), counts, kappa, means)


@vector_kernel
def _apply_counts(
    state: PersonalState, arm: Any, counts: tuple[float, float], kappa: float, means: Floats
) -> None:
    total = kappa + counts[0]
    inverse_product = 1 / (total * (total + 1))  # one division serves both reciprocals
    inverse_total = inverse_product * (total + 1)
    means[arm] = (kappa * means[arm] + counts[1]) * inverse_total
    state.population_variances[arm] *= (kappa * inverse_total) ** 2
    state.user_variances[arm] = inverse_product * total


@vector_kernel
def _compute_arm_index(
    mean: float, user_variance: float, population_variance: float, arrivals: float
) -> float:
    """Return the expected reward plus the value of information over the remaining `arrivals`.

    The two variances are those of the arm's probability, divided by mean·(1 − mean).
    """
    # The one-step lookahead index: try the arm once, and keep it after a success.
    mean += (
        _LOOKAHEAD_DISCOUNT * user_variance * (1 - mean) * arrivals * mean / (1 + arrivals * mean)
    )
    # One step is too short for a user who returns often, so take Wilson's upper bound.
    z_squared = (
        _MAX_Z_SQUARED
        * arrivals
        * user_variance
        / (arrivals * user_variance + _HALF_Z_SQUARED_ARRIVALS)
        * (user_variance + population_variance)
    )
    radius = math.sqrt(max(z_squared * mean * (1 - mean), 0.0) + z_squared**2 / 4)
    return (mean + z_squared / 2 + radius) / (1 + z_squared)


@kernel
def _estimate_arrivals(state: PersonalState, slot: int) -> float:
    """Return the discounted count of the user's remaining arrivals."""
    histories = state.histories
    past_rounds = histories.round_count[0] - state.warm_start_pair_count[0]
    future_rounds = max(state.horizon - past_rounds, _MIN_FUTURE_FRACTION * past_rounds)
    if past_rounds > state.horizon:
        future_rounds = min(future_rounds, _MAX_FUTURE_ROUNDS)
    rate = (histories.arrival_counts[slot] + histories.return_rate[0]) / (past_rounds + 1)
    return _ARRIVAL_DISCOUNT * rate * future_rounds * state.uses_lookahead


choose, write_probabilities = make_greedy_kernels(score)


@kernel
def learn(state: PersonalState, round_input: Round, action: int, reward: float) -> None:
    population, histories, neighbours = state.population, state.histories, state.neighbours
    slot, context_slot = _find_slots(histories, round_input)
    kappa = compute_concentration(histories, slot)
    predict_arm_logit(population, round_input, action)
    aggregate_neighbours(neighbours, histories, round_input, kappa, (action, action + 1))
    probability, _ = predict_probability(population, action, 0.0, population.feature_weight[0])
    prior = adjust_probability(neighbours, action, probability)
    pull_count, reward_sum = get_counts(histories, slot, action, kappa)
    if context_slot >= 0:
        prior = _update_context_history(histories, round_input, action, prior, reward, pull_count)

    # The population model learns only the part of the reward that the history did not predict.
    weight = kappa * (kappa + 1) / ((pull_count + kappa) * (pull_count + kappa + 1))
    if weight > _MIN_SAMPLE_WEIGHT:
        adjusted_reward = reward + (reward * pull_count - reward_sum) / kappa
        update_similarities(
            neighbours, histories, round_input, action, kappa, probability, adjusted_reward, weight
        )
        update_population(population, round_input, action, adjusted_reward, weight)
    slot, is_new = prepare_history(histories, round_input.user_key)
    record_arrival(histories, slot, is_new)
    if is_new:
        index_context(neighbours, round_input)
    record_reward(histories, slot, action, prior, reward)
    if state.detects_changes:
        _update_cusum(state, (kappa * prior + reward_sum) / (kappa + pull_count), reward)


@kernel
def _update_context_history(
    histories: Histories,
    round_input: Round,
    arm: int,
    prior: float,
    reward: float,
    user_pull_count: float,
) -> float:
    """Return the prior that the context's history gives its users, and count a first pull in it."""
    slot, _ = prepare_history(histories, round_input.key)
    kappa = compute_concentration(histories, slot)
    pull_count, reward_sum = get_counts(histories, slot, arm, kappa)
    if user_pull_count == 0:  # repeats would let one user dominate it
        record_reward(histories, slot, arm, prior, reward)
    return (kappa * prior + reward_sum) / (kappa + pull_count)


@kernel
def _update_cusum(state: PersonalState, prediction: float, reward: float) -> None:
    """Run Page's CUSUM test for rewards that have dropped below the predictions."""
    p, ratio = min(prediction, _MAX_PROBABILITY), _CUSUM_REWARD_RATIO
    failure_term = math.log((1 - ratio * p) / (1 - p)) if reward < 1 else 0.0
    statistic = state.cusum_statistic[0] + reward * math.log(ratio) + (1 - reward) * failure_term
    state.cusum_statistic[0] = max(statistic, 0)
    if statistic > _CUSUM_THRESHOLD:
        state.cusum_statistic[0] = 0.0
        state.histories.regime[0] += 1
        inflate_uncertainty(state.population)


@kernel
def predict(state: PersonalState, round_input: Round, arm: int) -> float:
    population, histories, means = state.population, state.histories, round_input.scores
    slot, context_slot = _find_slots(histories, round_input)
    if slot < 0:
        slot, context_slot = context_slot, -1
    kappa = compute_concentration(histories, slot)
    if population.uses_features:
        ridge.load_context(population.model, round_input)
        population.logits[arm] = ridge.compute_mean(population.model, round_input, arm)
    aggregate_neighbours(state.neighbours, histories, round_input, kappa, (arm, arm + 1))
    probability, _ = predict_probability(population, arm, 0.0, population.feature_weight[0])
    means[arm] = adjust_probability(state.neighbours, arm, probability)
    if context_slot >= 0:
        _apply_history(state, context_slot, compute_concentration(histories, context_slot), means)
    _apply_history(state, slot, kappa, means)
    return means[arm]


RULES = Rules(choose, learn, score, write_probabilities, predict=predict)
