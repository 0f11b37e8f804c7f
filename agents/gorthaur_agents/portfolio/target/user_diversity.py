"""A penalty on the arms that a user has seen, which holds user diversity at or above a target.

Over a whole run, the metric counts all items of all users. In a moving window it counts each
user's latest items, and a user's weight decays from the last visit.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.context_index import DEFAULT_MAX_KEYS, allocate_table, find_slot
from gorthaur_agents.core.state import Bounded, Parameters, get_record_fields
from gorthaur_agents.core.user_rows import (
    UserRows,
    UserTable,
    get_or_insert_user,
    get_row,
    insert_entry,
    remove_entry,
    search_arm,
)
from gorthaur_agents.portfolio.target.recent_items import (
    RecentItems,
    count_recent_items,
    penalize_recent_items,
    replace_item,
)
from gorthaur_agents.portfolio.target.scale import ScaleController, undo_scale_update, update_scale
from gorthaur_agents.portfolio.target.window import Window
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem

# In decisions. The metric changes slowly, so a shorter memory would mostly measure who has visited.
_USER_MEMORY = 25_000
_ENTRY_DTYPE = np.dtype([("arm", np.int32)])
_UNDO_DTYPE = np.dtype(
    [
        ("user_key", np.uint64),
        ("diversity_sum", float),
        ("user_count", float),
        ("user_diversity", float),
        ("visit_time", np.int64),
        ("evicted_arm", np.int64),
        ("is_moving", bool),
        ("is_new_arm", bool),
    ],
    align=True,
)


class UserDiversityController(NamedTuple):
    is_enabled: bool
    target: float
    scale: ScaleController
    seen_arms: UserRows  # until the window moves
    recent_items: RecentItems
    decision_counts: Ints  # by user
    diversities: Floats
    visit_times: Ints  # the number of the user's last decision in the moving window, or 0
    totals: Floats  # the summed diversity of all users, including evicted ones, and their count
    recent_totals: Floats  # likewise, weighted
    undo_record: NDArray[Any]  # the values before the last decision

    @classmethod
    def create(cls, problem: Problem, target: float | None) -> UserDiversityController:
        capacity = 1 if target is None else DEFAULT_MAX_KEYS
        return cls(
            target is not None,
            float(target or 0),
            ScaleController.create(problem),
            seen_arms=UserRows.create(capacity, _ENTRY_DTYPE, problem.n_arms),
            recent_items=RecentItems.create(capacity, problem.n_arms),
            decision_counts=allocate_table((capacity,), np.int64),
            diversities=allocate_table((capacity,), float),
            visit_times=allocate_table((capacity,), np.int64),
            totals=np.zeros(2),
            recent_totals=np.zeros(2),
            undo_record=np.zeros(1, _UNDO_DTYPE),
        )

    def get_parameters(self) -> Parameters:
        arm_limits = 0, self.seen_arms.arm_count - 1
        columns = {
            "recent_arms": Bounded(self.recent_items.arms, *arm_limits),
            "decision_counts": self.decision_counts,
            "diversities": self.diversities,
            "visit_times": self.visit_times,
        }
        return {
            "scale": self.scale,
            "users": UserTable(self.seen_arms, columns),
            "totals": self.totals,
            "recent_totals": self.recent_totals,
            "undo_record": get_record_fields(self.undo_record, evicted_arm=arm_limits),
        }


@kernel
def apply_repeat_penalties(
    controller: UserDiversityController, window: Window, scores: Floats, user_key: Any
) -> None:
    user, penalty = find_slot(controller.seen_arms.users, user_key), controller.scale.value[0]
    if user >= 0 and window.is_moving[0]:
        decision_count = controller.decision_counts[user]
        penalize_recent_items(controller.recent_items, user, decision_count, scores, penalty)
    else:
        for index in range(*get_row(controller.seen_arms, user)):
            scores[controller.seen_arms.entries[index].arm] -= penalty


@kernel
def record_user_pull(
    controller: UserDiversityController,
    window: Window,
    user_key: Any,
    arm: int,
    decision_count: int,
) -> None:
    seen_arms = controller.seen_arms
    user, is_new = get_or_insert_user(seen_arms, user_key)
    if is_new:
        controller.decision_counts[user] = controller.visit_times[user] = 0
        controller.diversities[user] = 0.0
    is_moving, undo = window.is_moving[0], controller.undo_record[0]
    totals = controller.recent_totals if is_moving else controller.totals
    index, has_seen = search_arm(seen_arms, user, arm)
    undo.user_key, undo.is_moving, undo.is_new_arm = (
        user_key,
        is_moving,
        not (is_moving or has_seen),
    )
    undo.diversity_sum, undo.user_count = totals[0], totals[1]
    undo.user_diversity, undo.visit_time = (
        controller.diversities[user],
        controller.visit_times[user],
    )
    undo.evicted_arm = replace_item(
        controller.recent_items, user, controller.decision_counts[user], arm
    )
    controller.decision_counts[user] += 1
    if is_moving:
        item_count, distinct_count = count_recent_items(
            controller.recent_items, user, controller.decision_counts[user], window.is_counted
        )
        weight = _discount_users(controller, user, decision_count)
    else:
        if not has_seen:
            insert_entry(seen_arms, user, index, arm)
        item_count = controller.decision_counts[user]
        distinct_count, weight = seen_arms.blocks[user].length, 1.0 * (item_count > 1)
    diversity = distinct_count / min(item_count, window.arm_count[0])
    totals[0] += diversity - weight * controller.diversities[user]
    totals[1] += 1 - weight
    controller.diversities[user] = diversity
    count = min(decision_count, _USER_MEMORY) if is_moving else decision_count
    update_scale(controller.scale, controller.target - totals[0] / totals[1], count, is_moving)


@kernel
def _discount_users(controller: UserDiversityController, user: int, decision_count: int) -> float:
    """Discount `recent_totals` by a decision. Return the weight that `user` has in them."""
    for index in range(2):
        controller.recent_totals[index] *= math.exp(-1 / _USER_MEMORY)
    visit_time, controller.visit_times[user] = controller.visit_times[user], decision_count
    return math.exp(min(visit_time - decision_count, 0) / _USER_MEMORY) if visit_time else 0.0


@kernel
def undo_user_pull(controller: UserDiversityController, arm: int) -> None:
    undo = controller.undo_record[0]
    user = find_slot(controller.seen_arms.users, undo.user_key)
    index, has_seen = search_arm(controller.seen_arms, user, arm)
    if undo.is_new_arm and has_seen:
        remove_entry(controller.seen_arms, user, index)
    controller.decision_counts[user] -= 1
    replace_item(controller.recent_items, user, controller.decision_counts[user], undo.evicted_arm)
    totals = controller.recent_totals if undo.is_moving else controller.totals
    totals[0], totals[1] = undo.diversity_sum, undo.user_count
    controller.diversities[user], controller.visit_times[user] = (
        undo.user_diversity,
        undo.visit_time,
    )
    undo_scale_update(controller.scale)
