"""Penalties on the arms' scores that hold diversity at a target.

A diversity floor confines the pull counts to a ball around the uniform counts. The optimal policy
in that ball penalizes each arm in proportion to its count's excess over the mean. A
proportional-integral controller adjusts the logarithm of the penalty's scale.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Bounded, Parameters, get_record_fields
from gorthaur_agents.portfolio.target.scale import (
    INITIAL_LOG_SCALE,
    SETPOINT_MARGIN,
    compute_band,
    integrate_error,
)
from gorthaur_agents.portfolio.target.window import Window, compute_memory, undo_offered_arms
from gorthaur_gym.compiled.jit import kernel, vector_kernel
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.metrics import compute_diversity_from_sums

kernel(compute_diversity_from_sums)

# Early counts are uneven through sampling noise, so the setpoint starts this many bands lower and
# rises over this fraction of the horizon.
_INITIAL_TOLERANCE, _RAMP_FRACTION = 3.0, 0.25
_MOVING_TOLERANCE = 0.2  # a band never narrows in a moving window, so the margin is reduced
_DISCOUNT_STEP = 63 / 64  # a discount passes over all arms, so it is applied in steps
_MIN_COUNT = 1e-6  # smaller counts become 0, before they become slow subnormal numbers
_UNDO_DTYPE = np.dtype(
    [
        ("arm", np.int64),
        ("decision_count", float),
        ("squared_pull_sum", float),
        ("integral", float),
        ("penalty_per_pull", float),
    ]
)


class DiversityController(NamedTuple):
    target: float
    window: Window
    pull_counts: Floats  # 0 for the arms that `window` does not count
    decision_count: Floats  # the sum of `pull_counts`
    squared_pull_sum: Floats
    integral: Floats
    penalty_per_pull: Floats  # for each pull above the mean
    undo_record: NDArray[Any]  # the last arm, and the four fields above before its pull

    @classmethod
    def create(cls, window: Window, target: float) -> DiversityController:
        return cls(
            target,
            window,
            pull_counts=np.zeros(len(window.is_counted)),
            decision_count=np.zeros(1),
            squared_pull_sum=np.zeros(1),
            integral=np.full(1, INITIAL_LOG_SCALE),
            penalty_per_pull=np.zeros(1),
            undo_record=np.zeros(1, _UNDO_DTYPE),
        )

    def get_parameters(self) -> Parameters:
        return {
            "window": self.window,
            "pull_counts": Bounded(self.pull_counts),
            "decision_count": Bounded(self.decision_count),
            "squared_pull_sum": self.squared_pull_sum,
            "integral": self.integral,
            "penalty_per_pull": Bounded(self.penalty_per_pull),
            "undo_record": get_record_fields(self.undo_record, arm=(0, len(self.pull_counts) - 1)),
        }

    def update_arms(self, retired_arms: Ints) -> None:
        """Stop counting `retired_arms`. After a decision, a change makes the window move."""
        window, counts = self.window, self.pull_counts
        window.is_moving[0] |= self.decision_count[0] > 0
        window.is_counted[retired_arms] = counts[retired_arms] = 0
        window.arm_count[0] = window.is_counted.sum()
        self.decision_count[0], self.squared_pull_sum[0] = counts.sum(), counts @ counts
        if len(retired_arms):
            undo = self.undo_record
            undo["decision_count"] = self.decision_count - 1
            undo["squared_pull_sum"] = self.squared_pull_sum - 2 * counts[undo["arm"]] + 1


@kernel
def get_penalty(controller: DiversityController, arm: Any) -> Any:
    """Return the penalty of an arm, or of each in a slice."""
    mean_count = controller.decision_count[0] / max(controller.window.arm_count[0], 1)
    return controller.penalty_per_pull[0] * (controller.pull_counts[arm] - mean_count)


@kernel
def write_penalized_scores(
    controller: DiversityController, member_scores: Floats, scores: Floats
) -> None:
    # Locals, because the compiler must assume that a write to `scores` changes the other arrays.
    counts, penalty_per_pull = controller.pull_counts, controller.penalty_per_pull[0]
    mean_count = controller.decision_count[0] / max(controller.window.arm_count[0], 1)
    for arm in range(len(scores)):
        scores[arm] = member_scores[arm] - penalty_per_pull * (counts[arm] - mean_count)


@kernel
def compute_discount(controller: DiversityController) -> float:
    """Return the factor that is due on the counts of a moving window. It is mostly 1."""
    discount = compute_memory(controller.window) / max(controller.decision_count[0], 1.0)
    return discount if discount <= _DISCOUNT_STEP else 1.0


@vector_kernel
def discount_pulls(controller: DiversityController, discount: float) -> None:
    """Multiply the counts by `discount`, keep the penalties, and recompute the sums."""
    counts, total, squared_sum = controller.pull_counts, 0.0, 0.0
    for arm in range(len(counts)):
        count = counts[arm] * discount if counts[arm] > _MIN_COUNT else 0.0
        counts[arm], total, squared_sum = count, total + count, squared_sum + count * count
    controller.decision_count[0], controller.squared_pull_sum[0] = total, squared_sum
    controller.penalty_per_pull[0] /= discount


@kernel
def record_pull(controller: DiversityController, arm: int) -> None:
    """Count a decision, and update the penalties."""
    undo = controller.undo_record[0]
    undo.arm, undo.integral = arm, controller.integral[0]
    undo.decision_count, undo.squared_pull_sum = (
        controller.decision_count[0],
        controller.squared_pull_sum[0],
    )
    undo.penalty_per_pull = controller.penalty_per_pull[0]
    controller.squared_pull_sum[0] += 2 * controller.pull_counts[arm] + 1
    controller.pull_counts[arm] += 1
    controller.decision_count[0] += 1
    if controller.target == 0:
        return
    count, squared_sum = controller.decision_count[0], controller.squared_pull_sum[0]
    window, band = controller.window, compute_band(count)
    arm_count = window.arm_count[0]
    diversity = compute_diversity_from_sums(count, squared_sum, arm_count)
    ramp_count = max(_RAMP_FRACTION * window.horizon, 1.0)
    tolerance = _INITIAL_TOLERANCE * max(1 - count / ramp_count, 0.0)
    if window.is_moving[0]:
        tolerance = _MOVING_TOLERANCE if count > window.min_memory / 2 else 0.0
    error = count * (controller.target - diversity) / band + SETPOINT_MARGIN - tolerance
    scale = integrate_error(controller.integral, error, band)
    radius = math.sqrt(max(squared_sum - count * count / arm_count, 1.0))
    controller.penalty_per_pull[0] = scale / radius


@kernel
def undo_pull(controller: DiversityController) -> None:
    """Revert the last `record_pull`."""
    undo = controller.undo_record[0]
    controller.integral[0], controller.penalty_per_pull[0] = undo.integral, undo.penalty_per_pull
    controller.decision_count[0], controller.squared_pull_sum[0] = (
        undo.decision_count,
        undo.squared_pull_sum,
    )
    controller.pull_counts[undo.arm] -= 1
    if not controller.window.is_moving[0]:
        undo_offered_arms(controller.window, undo.decision_count)
