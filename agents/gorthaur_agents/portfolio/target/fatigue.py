"""A Bayesian model of why users leave, and the penalties that follow from it.

A hypothesis (limit, window) states that a round is risky if it shows an item with a category that
occurs more than `limit` times in the previous `window` items. Risky and other rounds each have an
unknown termination probability with a Beta prior, so the posterior has a closed form. An arm's
penalty is its expected extra termination probability times the episode's expected remaining return.

Arrays by window are indexed by its length minus 1. The last window is the whole episode, and the
index after it means that no window makes the round risky.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.portfolio.target.category_sets import CategorySets
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem

_LIMIT_COUNT, _MAX_WINDOW_COUNT = 12, 64
_PRIOR_COUNT = 0.5  # Jeffreys' prior

# Indices into `FatigueModel.counters`; the first two count within the episode.
_ITEMS, _ROUNDS, _TERMINATIONS, _LAST_SLOT_INDEX = range(4)


class FatigueModel(NamedTuple):
    is_enabled: bool
    episode_length: int
    slate_size: int
    sets: CategorySets
    counters: Ints
    # [category, n]: the number, from 1, of the episode's n-th latest item with it, or 0.
    # The extra column allows an undo.
    item_numbers: Ints
    round_windows: Ints  # by limit: the shortest window that makes the current round risky
    previous_round_windows: Ints  # before the last decision
    round_counts: Floats  # [limit, shortest window]
    termination_counts: Floats
    hazards: Floats  # [limit, shortest window]: the limit's term of the extra probability
    base_hazard: Floats
    reward_totals: Floats  # sum and count
    has_new_rewards: NDArray[np.bool_]  # since the last update of the posterior
    category_hazards: Floats  # scratch
    set_hazards: Floats  # scratch
    log_weights: Floats  # scratch

    @classmethod
    def create(cls, problem: Problem) -> FatigueModel:
        episode_length = problem.episode_length or 1
        is_enabled = episode_length > 1 and problem.arm_categories is not None
        sets = CategorySets.create(problem.arm_categories if is_enabled else None)
        set_count, category_count = sets.indicators.shape
        window_count = min(episode_length * problem.slate_size, _MAX_WINDOW_COUNT)
        shape = _LIMIT_COUNT, window_count + 1
        return cls(
            is_enabled,
            episode_length,
            problem.slate_size,
            sets,
            counters=np.zeros(4, np.int64),
            item_numbers=np.zeros((category_count, _LIMIT_COUNT + 1), np.int64),
            round_windows=np.full(_LIMIT_COUNT, window_count),
            previous_round_windows=np.full(_LIMIT_COUNT, window_count),
            round_counts=np.zeros(shape),
            termination_counts=np.zeros(shape),
            hazards=np.zeros(shape),
            base_hazard=np.zeros(1),
            reward_totals=np.zeros(2),
            has_new_rewards=np.zeros(1, bool),
            category_hazards=np.zeros((category_count, _LIMIT_COUNT)),
            set_hazards=np.zeros(set_count),
            log_weights=np.zeros(shape),
        )

    def get_parameters(self) -> Parameters:
        window_count = self.hazards.shape[1] - 1
        return {
            "counters": self.counters,
            "item_numbers": Bounded(self.item_numbers, 0, self.counters[_ITEMS]),
            "round_windows": Bounded(self.round_windows, 0, window_count),
            "previous_round_windows": Bounded(self.previous_round_windows, 0, window_count),
            "round_counts": Bounded(self.round_counts),
            "termination_counts": Bounded(self.termination_counts),
            "hazards": Bounded(self.hazards),
            "base_hazard": Bounded(self.base_hazard, 0, 1),
            "reward_totals": Bounded(self.reward_totals),
            "has_new_rewards": self.has_new_rewards,
        }


@kernel
def apply_fatigue_penalties(model: FatigueModel, scores: Floats, slot_index: int) -> None:
    remaining_count = model.episode_length - model.counters[_ROUNDS] - (slot_index == 0)
    if model.base_hazard[0] == 0 or remaining_count <= 0:
        return
    sets, base_hazard = model.sets, model.base_hazard[0]
    for category in range(len(model.category_hazards)):
        for limit in range(_LIMIT_COUNT):
            window = _find_shortest_window(model, category, limit)
            model.category_hazards[category, limit] = model.hazards[limit, window]
    for index in range(sets.set_count[0]):
        total = 0.0
        for limit in range(_LIMIT_COUNT):
            hazard = 0.0  # decreases with the window, so the maximum is that of the shortest
            for entry in range(sets.starts[index], sets.starts[index + 1]):
                hazard = max(hazard, model.category_hazards[sets.categories[entry], limit])
            total += hazard
        model.set_hazards[index] = total
    mean_reward = (model.reward_totals[0] + 0.5) / (model.reward_totals[1] + 1)
    expected_round_count = (1 - (1 - base_hazard) ** remaining_count) / base_hazard
    remaining_return = mean_reward * model.slate_size * expected_round_count
    for arm in range(len(scores)):
        scores[arm] -= remaining_return * model.set_hazards[sets.set_indices[arm]]


@kernel
def record_item(model: FatigueModel, arm: int, slot_index: int) -> None:
    """Count the item's round as survived, until `record_episode_end` says otherwise."""
    sets, counters, windows = model.sets, model.counters, model.round_windows
    start, stop = sets.starts[sets.set_indices[arm]], sets.starts[sets.set_indices[arm] + 1]
    is_same_round = slot_index > 0 and counters[_ROUNDS] > 0
    for limit in range(_LIMIT_COUNT):
        model.previous_round_windows[limit] = windows[limit]
        if is_same_round:
            model.round_counts[limit, windows[limit]] -= 1
        else:
            windows[limit] = model.hazards.shape[1] - 1
        for entry in range(start, stop):
            window = _find_shortest_window(model, sets.categories[entry], limit)
            windows[limit] = min(windows[limit], window)
        model.round_counts[limit, windows[limit]] += 1
    counters[_ITEMS] += 1
    counters[_ROUNDS] += not is_same_round
    counters[_LAST_SLOT_INDEX] = slot_index if is_same_round else 0
    for entry in range(start, stop):
        numbers = model.item_numbers[sets.categories[entry]]
        for column in range(_LIMIT_COUNT, 0, -1):
            numbers[column] = numbers[column - 1]
        numbers[0] = counters[_ITEMS]


@kernel
def undo_item(model: FatigueModel, arm: int) -> None:
    """Revert the last `record_item`, unless its episode has ended."""
    sets, counters, windows = model.sets, model.counters, model.round_windows
    if counters[_ITEMS] == 0:
        return
    is_same_round = counters[_LAST_SLOT_INDEX] > 0
    counters[_ITEMS] -= 1
    counters[_ROUNDS] -= not is_same_round
    for limit in range(_LIMIT_COUNT):
        model.round_counts[limit, windows[limit]] -= 1
        windows[limit] = model.previous_round_windows[limit]
        model.round_counts[limit, windows[limit]] += is_same_round
    for entry in range(sets.starts[sets.set_indices[arm]], sets.starts[sets.set_indices[arm] + 1]):
        numbers = model.item_numbers[sets.categories[entry]]
        for column in range(_LIMIT_COUNT):
            numbers[column] = numbers[column + 1]


@kernel
def record_reward(model: FatigueModel, reward: float) -> None:
    model.reward_totals[0] += reward
    model.reward_totals[1] += 1
    model.has_new_rewards[0] = True


@kernel
def record_episode_end(model: FatigueModel, terminated: bool) -> None:
    counters = model.counters
    if terminated and counters[_ROUNDS] > 0:
        counters[_TERMINATIONS] += 1
        for limit in range(_LIMIT_COUNT):
            model.termination_counts[limit, model.round_windows[limit]] += 1
    counters[_ITEMS] = counters[_ROUNDS] = 0
    for category in range(len(model.item_numbers)):
        for column in range(_LIMIT_COUNT + 1):
            model.item_numbers[category, column] = 0
    # A frozen agent receives no rewards, and so keeps its posterior.
    if counters[_TERMINATIONS] > 0 and model.has_new_rewards[0]:
        model.has_new_rewards[0] = False
        _update_posterior(model)


@kernel
def _find_shortest_window(model: FatigueModel, category: int, limit: int) -> int:
    """Return the index of the shortest window with more than `limit` items of `category`."""
    number, window_count = model.item_numbers[category, limit], model.hazards.shape[1] - 1
    return min(model.counters[_ITEMS] - number, window_count - 1) if number else window_count


@kernel
def _update_posterior(model: FatigueModel) -> None:
    """Write `hazards` and `base_hazard`. Hypotheses with limit ≥ window mean no fatigue."""
    hazards, log_weights, window_count = (
        model.hazards,
        model.log_weights,
        model.hazards.shape[1] - 1,
    )
    total_rounds, total_terminations = 0.0, float(model.counters[_TERMINATIONS])
    for window in range(window_count + 1):
        total_rounds += model.round_counts[0, window]
    max_log_weight = -np.inf
    for limit in range(_LIMIT_COUNT):
        rounds = terminations = 0.0  # of the risky rounds
        for window in range(window_count):
            rounds += model.round_counts[limit, window]
            terminations += model.termination_counts[limit, window]
            risky_hazard, risky_evidence = _fit_beta(terminations, rounds)
            hazard, evidence = _fit_beta(total_terminations - terminations, total_rounds - rounds)
            log_weight = risky_evidence + evidence - math.log((limit + 1) * (window + 1))
            hazards[limit, window] = max(risky_hazard - hazard, 0.0)
            log_weights[limit, window] = log_weight
            if log_weight > max_log_weight:
                max_log_weight, model.base_hazard[0] = log_weight, min(hazard, risky_hazard)
    weight_sum = 0.0
    for limit in range(_LIMIT_COUNT):
        for window in range(window_count):
            weight_sum += math.exp(log_weights[limit, window] - max_log_weight)
    for limit in range(_LIMIT_COUNT):
        for window in range(window_count - 1, -1, -1):  # a risky round is so in longer windows too
            posterior = math.exp(log_weights[limit, window] - max_log_weight) / weight_sum
            hazards[limit, window] = posterior * hazards[limit, window] + hazards[limit, window + 1]


@kernel
def _fit_beta(termination_count: float, round_count: float) -> tuple[float, float]:
    """Return the posterior mean of a termination probability, and the log evidence + constant."""
    a, b = termination_count + _PRIOR_COUNT, round_count - termination_count + _PRIOR_COUNT
    return a / (a + b), math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
