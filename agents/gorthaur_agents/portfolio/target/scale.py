"""The proportional-integral controller of the scale of a metric's penalties."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Parameters, get_record_fields
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.agent import Problem

_PROPORTIONAL_BAND = 0.5  # a shortfall of this many √decisions multiplies the scale by e
_MAX_RELATIVE_BAND = 0.002  # of the run's decisions, so that short runs also end within 0.01
_MAX_MOVING_BAND = 0.006  # of the decisions in a moving window
SETPOINT_MARGIN = 0.5  # beyond the target, in bands
_INTEGRAL_TIME_CONSTANT = 40.0  # in bands
INITIAL_LOG_SCALE, _MIN_LOG_SCALE, _MAX_LOG_SCALE = math.log(0.4), -4.0, 8.0
_UNDO_DTYPE = np.dtype([("integral", float), ("value", float)])


class ScaleController(NamedTuple):
    total_decision_count: float  # 0 without a horizon
    integral: Floats
    value: Floats
    undo_record: NDArray[Any]  # the values before the last update

    @classmethod
    def create(cls, problem: Problem) -> ScaleController:
        integral = np.full(1, INITIAL_LOG_SCALE)
        return cls(
            float(problem.decision_count or 0), integral, np.zeros(1), np.zeros(1, _UNDO_DTYPE)
        )

    def get_parameters(self) -> Parameters:
        return {
            "integral": self.integral,
            "value": self.value,
            "undo_record": get_record_fields(self.undo_record),
        }


@kernel
def compute_band(decision_count: float) -> float:
    return _PROPORTIONAL_BAND * math.sqrt(decision_count + 100)


@kernel
def integrate_error(integral: Floats, error: float, band: float) -> float:
    """Add `error`, in bands, to the integral term of the log scale, and return the scale."""
    total = integral[0] + min(max(error, -3.0), 3.0) / (_INTEGRAL_TIME_CONSTANT * band)
    integral[0] = min(max(total, _MIN_LOG_SCALE), _MAX_LOG_SCALE)
    return math.exp(min(integral[0] + error, _MAX_LOG_SCALE))


@kernel
def update_scale(
    scale: ScaleController, shortfall: float, decision_count: float, is_moving: bool
) -> None:
    """Adjust the scale to `shortfall`, which is positive while the metric violates its target."""
    undo = scale.undo_record[0]
    undo.integral, undo.value = scale.integral[0], scale.value[0]
    max_band = _MAX_RELATIVE_BAND * max(scale.total_decision_count, decision_count)
    if is_moving:
        max_band = _MAX_MOVING_BAND * decision_count
    band = min(compute_band(decision_count), max(max_band, 1.0))
    error = decision_count * shortfall / band + SETPOINT_MARGIN
    scale.value[0] = integrate_error(scale.integral, error, band)


@kernel
def undo_scale_update(scale: ScaleController) -> None:
    scale.integral[0], scale.value[0] = scale.undo_record[0].integral, scale.undo_record[0].value
