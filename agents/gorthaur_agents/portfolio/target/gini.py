"""Penalties that hold the Gini index of the pull counts at or below a target.

The index is Σ|cᵢ − cⱼ| / (k·Σc) over the pairs of arms, so its gradient in an arm's count is the
arm's rank, Σⱼ sign(cᵢ − cⱼ). The penalty is that rank with the sign replaced by a linear ramp:
otherwise arms with equal counts would be played in rotation, whichever user arrives.
"""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_agents.portfolio.target.scale import ScaleController, undo_scale_update, update_scale
from gorthaur_agents.portfolio.target.window import Window
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem

_RAMP_WIDTH = 1.0  # in square roots of the final mean count
_MOVING_RAMP_WIDTH = 5  # in pulls
_PROJECTED_PASS_COUNT = 4  # through all arms, before the horizon


class GiniController(NamedTuple):
    is_enabled: bool
    target: float
    scale: ScaleController
    ramp_width: Ints
    pull_counts: Ints  # in a moving window: the discounted counts, rounded
    pull_sum: Ints  # cache
    ranks: Ints  # cache: Σⱼ clip(cᵢ − cⱼ, ±ramp_width)
    difference_sum: Ints  # cache: Σ|cᵢ − cⱼ| over all pairs, available or not
    prefix_sums: Ints  # scratch, by count

    @classmethod
    def create(cls, problem: Problem, window: Window, target: float | None) -> GiniController:
        arm_count = 0 if target is None else problem.n_arms
        mean_count = (problem.decision_count or 0) / problem.n_arms
        ramp_width = math.ceil(_RAMP_WIDTH * math.sqrt(mean_count)) or _MOVING_RAMP_WIDTH
        max_count = 0 if target is None else 2 * int(window.max_memory)  # a safe bound
        return cls(
            target is not None,
            float(target or 0),
            ScaleController.create(problem),
            ramp_width=np.full(1, ramp_width),
            pull_counts=np.zeros(arm_count, np.int64),
            pull_sum=np.zeros(1, np.int64),
            ranks=np.zeros(arm_count, np.int64),
            difference_sum=np.zeros(1, np.int64),
            prefix_sums=np.zeros(max_count + _MOVING_RAMP_WIDTH + 1, np.int64),
        )

    def get_parameters(self) -> Parameters:
        return {
            "scale": self.scale,
            "ramp_width": Bounded(self.ramp_width, 1),
            "pull_counts": self.pull_counts,
        }

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters(self.get_parameters(), stored)
        self.remove_arms(np.zeros(0, np.int64))

    def remove_arms(self, arms: Ints) -> None:
        """Set the counts of `arms` to 0, and recompute the caches."""
        self.pull_counts[arms] = 0
        self.pull_sum[0] = self.pull_counts.sum()
        counts, width, arm_count = self.pull_counts, self.ramp_width[0], len(self.pull_counts)
        sorted_counts = np.sort(counts)
        prefix_sums = np.append(0, sorted_counts.cumsum())
        low, high = np.searchsorted(sorted_counts, [counts - width, counts + width])
        within_ramp = (high - low) * counts - (prefix_sums[high] - prefix_sums[low])
        self.ranks[:] = within_ramp + width * (low - (arm_count - high))
        self.difference_sum[0] = sorted_counts @ np.arange(1 - arm_count, arm_count, 2)


@kernel
def apply_gini_penalties(gini: GiniController, window: Window, scores: Floats) -> None:
    width, arm_count = gini.ramp_width[0], max(window.arm_count[0], 1)
    weight, uncounted_count = gini.scale.value[0] / (width * arm_count), len(scores) - arm_count
    for arm in range(len(scores)):  # `ranks` includes the uncounted arms, whose counts are 0
        rank = gini.ranks[arm] - uncounted_count * min(gini.pull_counts[arm], width)
        scores[arm] -= weight * rank


@kernel
def record_gini_pull(gini: GiniController, window: Window, arm: int) -> None:
    _change_count(gini, arm, 1)
    is_moving, decision_count = window.is_moving[0], gini.pull_sum[0]
    arm_count = window.arm_count[0]
    # An arm that is not available differs from the others by `decision_count` in total.
    difference_sum = gini.difference_sum[0] - (len(gini.ranks) - arm_count) * decision_count
    remaining_count = 0 if is_moving else window.horizon - decision_count
    increase = 0.0
    if 0 < remaining_count < _PROJECTED_PASS_COUNT * arm_count:
        increase = max(_project_excess_change(gini, window, remaining_count), 0.0)
    index = (difference_sum + increase) / (arm_count * decision_count)
    update_scale(gini.scale, index - gini.target, decision_count, is_moving)


@kernel
def assign_gini_counts(gini: GiniController, discounted_counts: Floats) -> None:
    """Replace the counts with those of a moving window, and recompute the caches without a sort.

    With N(v) arms of at most v pulls, Σ|cᵢ − cⱼ| = Σ N(v)·(k − N(v)), and the rank of the count c
    is the sum of N(v) over c − width ≤ v < c + width, less k·width.
    """
    counts, sums, width = gini.pull_counts, gini.prefix_sums, _MOVING_RAMP_WIDTH
    max_count = pull_sum = 0
    for arm in range(len(counts)):
        counts[arm] = min(int(discounted_counts[arm] + 0.5), len(sums) - width - 1)
        max_count, pull_sum = max(max_count, counts[arm]), pull_sum + counts[arm]
    for count in range(max_count + width + 1):
        sums[count] = 0
    for arm in range(len(counts)):
        sums[counts[arm] + 1] += 1
    at_most_count = difference_sum = 0
    for count in range(max_count + width):  # sums[c] becomes the sum of N(v) over v < c
        at_most_count += sums[count + 1]
        sums[count + 1] = sums[count] + at_most_count
        difference_sum += at_most_count * (len(counts) - at_most_count)
    for arm in range(len(counts)):
        ramp_sum = sums[counts[arm] + width] - sums[max(counts[arm] - width, 0)]
        gini.ranks[arm] = ramp_sum - width * len(counts)
    gini.ramp_width[0], gini.pull_sum[0], gini.difference_sum[0] = width, pull_sum, difference_sum


@kernel
def _project_excess_change(gini: GiniController, window: Window, remaining_count: int) -> float:
    """Return the change of Σ|cᵢ − cⱼ| − target·k·Σc if only the least pulled arms are played.

    It can be positive, because each pass through many tied arms first raises the index.
    """
    counts, is_counted, min_count = gini.pull_counts, window.is_counted, 2**62
    for arm in range(len(counts)):
        min_count = min(min_count, counts[arm] if is_counted[arm] else min_count)
    pass_size = next_pass_size = 0
    for arm in range(len(counts)):
        pass_size += (is_counted[arm] > 0) & (counts[arm] == min_count)
        next_pass_size += (is_counted[arm] > 0) & (counts[arm] <= min_count + 1)
    offset, change = window.arm_count[0] * (1 + gini.target), 0.0
    for _ in range(_PROJECTED_PASS_COUNT + 1):
        pull_count = min(remaining_count, pass_size)
        change += pull_count * (2 * pass_size - pull_count - offset)
        remaining_count, pass_size = remaining_count - pull_count, next_pass_size
    return change


@kernel
def undo_gini_pull(gini: GiniController, arm: int) -> None:
    _change_count(gini, arm, -1)
    undo_scale_update(gini.scale)


@kernel
def _change_count(gini: GiniController, arm: int, change: int) -> None:
    """Add `change`, which is 1 or -1, to the count of `arm`, and update the caches."""
    counts, ranks, width = gini.pull_counts, gini.ranks, gini.ramp_width[0]
    counts[arm] += min(change, 0)
    lower_count, within_count, at_most_count = counts[arm], 0, 0
    for other in range(len(counts)):  # includes `arm`, whose terms cancel below
        difference = counts[other] - lower_count
        is_within = (-width < difference) & (difference <= width)
        ranks[other] -= change * is_within
        within_count += is_within
        at_most_count += difference <= 0
    counts[arm] += max(change, 0)
    ranks[arm] += change * within_count
    gini.pull_sum[0] += change
    gini.difference_sum[0] += change * (2 * at_most_count - 1 - len(counts))
