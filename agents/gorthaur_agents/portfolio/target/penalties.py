"""The sum of the penalties for the metric targets other than diversity, and for fatigue."""

from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.state import Parameters
from gorthaur_agents.portfolio.target.controller import DiversityController
from gorthaur_agents.portfolio.target.fatigue import (
    FatigueModel,
    apply_fatigue_penalties,
    record_item,
    undo_item,
)
from gorthaur_agents.portfolio.target.gini import (
    GiniController,
    apply_gini_penalties,
    assign_gini_counts,
    record_gini_pull,
    undo_gini_pull,
)
from gorthaur_agents.portfolio.target.intra_list import (
    IntraListController,
    apply_similarity_penalties,
    discount_pairs,
    record_slot,
    undo_slot,
)
from gorthaur_agents.portfolio.target.user_diversity import (
    UserDiversityController,
    apply_repeat_penalties,
    record_user_pull,
    undo_user_pull,
)
from gorthaur_agents.portfolio.target.window import Window
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Ints, Round
from gorthaur_gym.core.agent import Problem


class OptionalPenalties(NamedTuple):
    is_enabled: bool  # whether any component is
    gini: GiniController
    intra_list: IntraListController
    user_diversity: UserDiversityController
    fatigue: FatigueModel
    decision_count: Ints

    @classmethod
    def create(
        cls, problem: Problem, window: Window, targets: dict[str, float]
    ) -> OptionalPenalties:
        fatigue = FatigueModel.create(problem)
        return cls(
            bool(targets) or fatigue.is_enabled,
            GiniController.create(problem, window, targets.get("gini")),
            IntraListController.create(problem, targets.get("intra_list_diversity")),
            UserDiversityController.create(problem, targets.get("user_diversity")),
            fatigue,
            decision_count=np.zeros(1, np.int64),
        )

    def get_parameters(self) -> Parameters:
        fields = self._asdict().items()
        return {
            name: field
            for name, field in fields
            if name != "is_enabled" and getattr(field, "is_enabled", True)
        }

    def update_arms(self, problem: Problem, added_arms: Ints, retired_arms: Ints) -> None:
        if self.gini.is_enabled and len(retired_arms):
            self.gini.remove_arms(retired_arms)
        for component in self.intra_list, self.fatigue:
            if component.is_enabled and problem.arm_categories is not None:
                component.sets.assign_arms(added_arms, problem.arm_categories)


@kernel
def apply_shared_penalties(
    penalties: OptionalPenalties, window: Window, scores: Floats, slot_index: int
) -> None:
    """Subtract the penalties that do not depend on the user's id."""
    if penalties.gini.is_enabled:
        apply_gini_penalties(penalties.gini, window, scores)
    if penalties.intra_list.is_enabled:
        apply_similarity_penalties(penalties.intra_list, scores, slot_index)
    if penalties.fatigue.is_enabled:
        apply_fatigue_penalties(penalties.fatigue, scores, slot_index)


@kernel
def apply_optional_penalties(
    penalties: OptionalPenalties, window: Window, round_input: Round
) -> None:
    scores = round_input.scores
    apply_shared_penalties(penalties, window, scores, round_input.slot_index)
    if penalties.user_diversity.is_enabled:
        apply_repeat_penalties(penalties.user_diversity, window, scores, round_input.user_key)


@kernel
def discount_decisions(penalties: OptionalPenalties, pull_counts: Floats, discount: float) -> None:
    """Follow a moving window, whose `pull_counts` were discounted or have other arms."""
    if penalties.gini.is_enabled:
        assign_gini_counts(penalties.gini, pull_counts)
    if penalties.intra_list.is_enabled:
        discount_pairs(penalties.intra_list, discount)


@kernel
def record_decision(
    penalties: OptionalPenalties,
    controller: DiversityController,
    round_input: Round,
    arm: int,
) -> None:
    """Count the pull of `arm`, after `controller` has counted it."""
    penalties.decision_count[0] += 1
    window, slot_index = controller.window, round_input.slot_index
    if penalties.gini.is_enabled:
        record_gini_pull(penalties.gini, window, arm)
    if penalties.intra_list.is_enabled:
        record_slot(
            penalties.intra_list, arm, slot_index, controller.decision_count[0], window.is_moving[0]
        )
    if penalties.user_diversity.is_enabled:
        user_key, count = round_input.user_key, penalties.decision_count[0]
        record_user_pull(penalties.user_diversity, window, user_key, arm, count)
    if penalties.fatigue.is_enabled:
        record_item(penalties.fatigue, arm, slot_index)


@kernel
def undo_decision(penalties: OptionalPenalties, arm: int) -> None:
    """Revert the last `record_decision`, which was for `arm`."""
    penalties.decision_count[0] -= 1
    if penalties.gini.is_enabled:
        undo_gini_pull(penalties.gini, arm)
    if penalties.intra_list.is_enabled:
        undo_slot(penalties.intra_list, arm)
    if penalties.user_diversity.is_enabled:
        undo_user_pull(penalties.user_diversity, arm)
    if penalties.fatigue.is_enabled:
        undo_item(penalties.fatigue, arm)
