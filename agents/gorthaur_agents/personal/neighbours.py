"""Transfer between the histories of contexts that differ in a single feature.

Two contexts are neighbours if they are equal after one active feature is removed from each, such as
one user in two seasons. The similarity of neighbours' residuals is learned for each feature, by
regression across the arms.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.context_index import (
    ContextIndex,
    ContextTable,
    allocate_table,
    find_slot,
    get_or_insert_slot,
)
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.core.user_rows import get_row, search_arm
from gorthaur_agents.personal.histories import Histories, get_counts
from gorthaur_gym.compiled.jit import kernel, vector_kernel
from gorthaur_gym.compiled.round import Floats, Round, remove_feature_from_hash

_GROUP_CAPACITY = 2**17
_RIDGE_PENALTY = 2.5  # shrinks a feature's similarity towards 0
_MIN_SIMILARITY = 0.2  # below this, the neighbour is not looked up
_MAX_WEIGHT = 0.95


class Neighbours(NamedTuple):
    is_enabled: bool
    groups: ContextIndex  # keyed by a context's hash without one feature
    latest_keys: NDArray[np.uint64]  # [group, 2]: its two latest contexts
    residual_products: Floats  # by feature: Σ residual × neighbour's residual
    residual_squares: Floats
    weights: Floats  # scratch, by arm
    reward_sums: Floats  # scratch, by arm

    @classmethod
    def create(cls, feature_count: int, arm_count: int, is_enabled: bool) -> Neighbours:
        groups = ContextIndex.create(_GROUP_CAPACITY if is_enabled else 1)
        return cls(
            is_enabled,
            groups,
            latest_keys=allocate_table((len(groups.keys), 2), np.uint64),
            residual_products=np.zeros(feature_count),
            residual_squares=np.zeros(feature_count),
            weights=np.zeros(arm_count),
            reward_sums=np.zeros(arm_count),
        )

    def get_parameters(self) -> Parameters:
        return {
            "groups": ContextTable(self.groups, {"latest_keys": self.latest_keys}),
            "residual_products": self.residual_products,
            "residual_squares": Bounded(self.residual_squares),
        }


@kernel
def index_context(neighbours: Neighbours, round_input: Round) -> None:
    """Add a new context to the groups in which its neighbours search."""
    key = round_input.key
    for index in range(_count_searched_features(neighbours, round_input)):
        group_key = remove_feature_from_hash(key, round_input.features[index])
        group, is_new = get_or_insert_slot(neighbours.groups, group_key)
        latest = neighbours.latest_keys[group]
        if is_new or latest[0] != key:
            latest[0], latest[1] = key, np.uint64(0) if is_new else latest[0]


@vector_kernel
def aggregate_neighbours(
    neighbours: Neighbours,
    histories: Histories,
    round_input: Round,
    concentration: float,
    arm_range: tuple[int, int],
) -> None:
    """Write the neighbours' weights and weighted reward sums for the arms in `arm_range`."""
    for arm in range(*arm_range):
        neighbours.weights[arm] = neighbours.reward_sums[arm] = 0.0
    # Rounds with a user id read the contexts' histories too, but create no groups.
    for index in range((len(round_input.features) - 1) * (neighbours.groups.size[0] > 0)):
        feature = round_input.features[index]
        variance = neighbours.residual_squares[feature] + _RIDGE_PENALTY
        similarity = neighbours.residual_products[feature] / variance
        if similarity <= _MIN_SIMILARITY:
            continue
        slot = _find_neighbour(neighbours, histories, round_input.key, feature)
        start, _ = search_arm(histories.rows, slot, arm_range[0])
        for entry_index in range(start, get_row(histories.rows, slot)[1]):
            entry = histories.rows.entries[entry_index]
            if entry.arm >= arm_range[1]:
                break
            weight = min(similarity, _MAX_WEIGHT) / (entry.pull_count + concentration)
            neighbours.weights[entry.arm] += weight * entry.pull_count
            neighbours.reward_sums[entry.arm] += weight * entry.reward_sum


@vector_kernel
def adjust_probability(neighbours: Neighbours, arm: int, probability: float) -> float:
    """Return `probability` moved towards the aggregated neighbours' mean reward."""
    weight = neighbours.weights[arm]
    residual = neighbours.reward_sums[arm] - weight * probability
    return probability + residual / max(weight / _MAX_WEIGHT, 1.0)


@kernel
def update_similarities(
    neighbours: Neighbours,
    histories: Histories,
    round_input: Round,
    arm: int,
    concentration: float,
    probability: float,
    reward: float,
    weight: float,
) -> None:
    """Regress the residual `reward − probability` on each neighbour's residual."""
    for index in range(_count_searched_features(neighbours, round_input)):
        feature = round_input.features[index]
        slot = _find_neighbour(neighbours, histories, round_input.key, feature)
        if slot >= 0:
            count, total = get_counts(histories, slot, arm, concentration)
            residual = (total - count * probability) / (count + concentration)
            neighbours.residual_products[feature] += weight * residual * (reward - probability)
            neighbours.residual_squares[feature] += weight * residual**2


@kernel
def _count_searched_features(neighbours: Neighbours, round_input: Round) -> int:
    is_keyed_by_context = round_input.user_key == round_input.key
    return (len(round_input.features) - 1) * (neighbours.is_enabled and is_keyed_by_context)


@kernel
def _find_neighbour(neighbours: Neighbours, histories: Histories, key: Any, feature: int) -> int:
    """Return the slot of the latest other context that differs in `feature` alone, or -1."""
    group = find_slot(neighbours.groups, remove_feature_from_hash(key, feature))
    if group < 0:
        return -1
    other_key = neighbours.latest_keys[group, 1 if neighbours.latest_keys[group, 0] == key else 0]
    slot = find_slot(histories.rows.users, other_key) if other_key else -1
    return slot if slot >= 0 and histories.regimes[slot] == histories.regime[0] else -1
