"""Each member's criteria over the rounds that it played, and the resulting fitness."""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.context_index import (
    DEFAULT_MAX_KEYS,
    ContextIndex,
    ContextTable,
    allocate_table,
    get_or_insert_slot,
)
from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Bits, Floats, Round
from gorthaur_gym.core.metrics import compute_diversity_from_sums

kernel(compute_diversity_from_sums)

# The columns of `MemberStatistics.values`. Users' criteria follow.
BUILT_IN_CRITERIA = ("diversity", "accuracy", "individual_accuracy")
DIVERSITY, ACCURACY, INDIVIDUAL_ACCURACY, FIRST_CUSTOM = range(4)


class MemberStatistics(NamedTuple):
    """A row for each member, and a last row for the portfolio as a whole."""

    values: Floats  # [row, criterion]
    round_counts: Floats
    pull_counts: Floats  # [row, arm]
    pull_sums: Floats  # cache, over the active arms
    squared_pull_sums: Floats  # likewise
    contexts: ContextIndex
    context_statistics: Floats  # [slot, row, (round count, accuracy)]
    context_counts: Floats
    custom_values: Floats  # input: users' criteria for the round that is being learned
    criterion_weights: Floats  # the configured direction; non-zero for each criterion in use
    is_automatic: bool
    subtract_worst: bool
    direction: Floats  # scratch if `is_automatic`
    max_values: Floats  # scratch
    fitness: Floats

    @classmethod
    def create(
        cls,
        member_count: int,
        arm_count: int,
        weights: Floats,
        is_automatic: bool,
        subtract_worst: bool,
    ) -> MemberStatistics:
        row_count = member_count + 1
        contexts = ContextIndex.create(DEFAULT_MAX_KEYS if weights[INDIVIDUAL_ACCURACY] else 1)
        return cls(
            values=np.zeros((row_count, len(weights))),
            round_counts=np.zeros(row_count),
            pull_counts=np.zeros((row_count, arm_count)),
            pull_sums=np.zeros(row_count),
            squared_pull_sums=np.zeros(row_count),
            contexts=contexts,
            context_statistics=allocate_table((len(contexts.keys), row_count, 2), float),
            context_counts=np.zeros(row_count),
            custom_values=np.zeros(len(weights)),
            criterion_weights=weights,
            is_automatic=is_automatic,
            subtract_worst=subtract_worst,
            direction=weights.copy(),
            max_values=np.zeros(len(weights)),
            fitness=np.zeros(member_count),
        )

    def get_parameters(self) -> Parameters:
        return {
            "values": self.values,
            "pull_counts": Bounded(self.pull_counts),
            "contexts": ContextTable(self.contexts, {"statistics": self.context_statistics}),
            "context_counts": Bounded(self.context_counts),
            "fitness": self.fitness,
        }

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters(self.get_parameters(), stored)
        self.round_counts[:] = self.pull_counts.sum(axis=1)

    def update_pull_sums(self, active_mask: Bits) -> None:
        """Recompute the caches, after `set_parameters` or a change of the active arms."""
        self.pull_sums[:] = self.pull_counts @ active_mask
        self.squared_pull_sums[:] = np.square(self.pull_counts) @ active_mask

    def update_diversities(self, active_count: int) -> None:
        sums = self.pull_sums, self.squared_pull_sums
        self.values[:, DIVERSITY] = compute_diversity_from_sums(*sums, active_count)


@kernel
def update_statistics(
    statistics: MemberStatistics, round_input: Round, member: int, action: int, reward: float
) -> None:
    """Count a round for the member that played it, and update every member's fitness."""
    member_count, slot = len(statistics.fitness), -1
    if statistics.criterion_weights[INDIVIDUAL_ACCURACY] != 0:
        slot, is_new = get_or_insert_slot(statistics.contexts, round_input.user_key)
        by_row = statistics.context_statistics[slot]
        for row in range(member_count + 1 if is_new else 0):
            by_row[row, 0] = by_row[row, 1] = 0.0
    _update_row(statistics, round_input, member, slot, action, reward)
    max_values = statistics.max_values
    for criterion in range(len(max_values)):
        max_values[criterion] = 0.0
        for row in range(member_count):
            max_values[criterion] = max(max_values[criterion], statistics.values[row, criterion])
    if statistics.is_automatic:
        _update_row(statistics, round_input, member_count, slot, action, reward)
        _update_direction(statistics)
    _update_fitness(statistics)


@kernel
def _update_row(
    statistics: MemberStatistics,
    round_input: Round,
    row: int,
    slot: int,
    action: int,
    reward: float,
) -> None:
    values, pull_counts = statistics.values[row], statistics.pull_counts[row]
    statistics.round_counts[row] += 1
    if round_input.active[action]:  # a late reward can be for a retired arm
        statistics.pull_sums[row] += 1
        statistics.squared_pull_sums[row] += 2 * pull_counts[action] + 1
    pull_counts[action] += 1
    round_count, squared_sum = statistics.round_counts[row], statistics.squared_pull_sums[row]
    values[DIVERSITY] = compute_diversity_from_sums(
        statistics.pull_sums[row], squared_sum, round_input.active_count
    )
    values[ACCURACY] += (reward - values[ACCURACY]) / round_count
    for criterion in range(FIRST_CUSTOM, len(values)):
        values[criterion] += (statistics.custom_values[criterion] - values[criterion]) / round_count
    if slot >= 0:
        entry = statistics.context_statistics[slot, row]
        accuracy_sum = values[INDIVIDUAL_ACCURACY] * statistics.context_counts[row]
        statistics.context_counts[row] += entry[0] == 0
        entry[0] += 1
        change = (reward - entry[1]) / entry[0]
        entry[1] += change
        values[INDIVIDUAL_ACCURACY] = (accuracy_sum + change) / statistics.context_counts[row]


@kernel
def _update_direction(statistics: MemberStatistics) -> None:
    """Weight each criterion by the portfolio's shortfall from its best member."""
    direction, weights = statistics.direction, statistics.criterion_weights
    squared_norm, used_count = 0.0, 0
    for criterion in range(len(direction)):
        is_used, best = weights[criterion] != 0, statistics.max_values[criterion]
        ratio = min(statistics.values[-1, criterion] / best, 1.0) if best > 0 else 1.0
        direction[criterion] = (1 - ratio) * is_used
        squared_norm += direction[criterion] ** 2
        used_count += is_used
    for criterion in range(len(direction)):
        if squared_norm > 0:
            direction[criterion] /= math.sqrt(squared_norm)
        else:
            direction[criterion] = (weights[criterion] != 0) / math.sqrt(used_count)


@kernel
def _update_fitness(statistics: MemberStatistics) -> None:
    """Project each member's normalized criteria on the direction."""
    fitness = statistics.fitness
    for member in range(len(fitness)):
        fitness[member] = 0.0
    for criterion in range(len(statistics.max_values)):
        if statistics.max_values[criterion] > 0:
            weight = statistics.direction[criterion] / statistics.max_values[criterion]
            for member in range(len(fitness)):
                fitness[member] += weight * statistics.values[member, criterion]
    if statistics.subtract_worst:
        min_fitness = np.inf
        for member in range(len(fitness)):
            min_fitness = min(min_fitness, fitness[member])
        for member in range(len(fitness)):
            fitness[member] -= min_fitness
