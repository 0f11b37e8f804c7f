"""Penalties that hold intra-list diversity at or above a target.

An arm's penalty is proportional to its summed Jaccard similarity to the slate's earlier arms.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Parameters, get_record_fields
from gorthaur_agents.portfolio.target.category_sets import CategorySets
from gorthaur_agents.portfolio.target.scale import ScaleController, undo_scale_update, update_scale
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.agent import Problem

# Each category of an arm restricts the later slots, which matters for targets near the maximum.
_SIMILARITY_PER_CATEGORY = 0.01
_UNDO_DTYPE = np.dtype([("similarity_sum", float), ("pair_count", float)])


class IntraListController(NamedTuple):
    is_enabled: bool
    target: float
    scale: ScaleController
    sets: CategorySets
    totals: Floats  # the summed similarity of all pairs, and their count
    undo_record: NDArray[Any]  # `totals` before the last decision
    slate_similarities: Floats  # scratch, by category set: summed over the current slate

    @classmethod
    def create(cls, problem: Problem, target: float | None) -> IntraListController:
        if target is not None and problem.arm_categories is None:
            raise ValueError("intra_list_diversity requires arm_categories; the problem has none")
        if target is not None and problem.slate_size < 2:
            raise ValueError("intra_list_diversity requires a slate_size of at least 2, not 1")
        sets = CategorySets.create(None if target is None else problem.arm_categories)
        return cls(
            target is not None,
            float(target or 0),
            ScaleController.create(problem),
            sets,
            totals=np.zeros(2),
            undo_record=np.zeros(1, _UNDO_DTYPE),
            slate_similarities=np.zeros(len(sets.indicators)),
        )

    def get_parameters(self) -> Parameters:
        return {
            "scale": self.scale,
            "totals": self.totals,
            "undo_record": get_record_fields(self.undo_record),
        }


@kernel
def apply_similarity_penalties(
    controller: IntraListController, scores: Floats, slot_index: int
) -> None:
    sets, scale = controller.sets, controller.scale.value[0]
    for arm in range(len(scores)):
        index = sets.set_indices[arm]
        similarity = controller.slate_similarities[index] if slot_index > 0 else 0.0
        category_count = sets.starts[index + 1] - sets.starts[index]
        scores[arm] -= scale * (similarity + _SIMILARITY_PER_CATEGORY * category_count)


@kernel
def record_slot(
    controller: IntraListController,
    arm: int,
    slot_index: int,
    decision_count: float,
    is_moving: bool,
) -> None:
    totals, similarities = controller.totals, controller.slate_similarities
    if slot_index == 0:
        for index in range(controller.sets.set_count[0]):
            similarities[index] = 0.0
    undo = controller.undo_record[0]
    undo.similarity_sum, undo.pair_count = totals[0], totals[1]
    totals[0] += similarities[controller.sets.set_indices[arm]]
    totals[1] += slot_index
    _add_similarities(controller, arm, 1.0)
    diversity = 1 - totals[0] / max(totals[1], 1.0)
    update_scale(controller.scale, controller.target - diversity, decision_count, is_moving)


@kernel
def discount_pairs(controller: IntraListController, discount: float) -> None:
    controller.totals[0] *= discount
    controller.totals[1] *= discount


@kernel
def undo_slot(controller: IntraListController, arm: int) -> None:
    undo = controller.undo_record[0]
    controller.totals[0], controller.totals[1] = undo.similarity_sum, undo.pair_count
    _add_similarities(controller, arm, -1.0)
    undo_scale_update(controller.scale)


@kernel
def _add_similarities(controller: IntraListController, arm: int, weight: float) -> None:
    sets = controller.sets
    arm_set = sets.set_indices[arm]
    arm_size = sets.starts[arm_set + 1] - sets.starts[arm_set]
    for index in range(sets.set_count[0]):
        intersection = 0
        for entry in range(sets.starts[index], sets.starts[index + 1]):
            intersection += sets.indicators[arm_set, sets.categories[entry]]
        union = arm_size + sets.starts[index + 1] - sets.starts[index] - intersection
        controller.slate_similarities[index] += weight * (intersection / union if union else 1.0)
