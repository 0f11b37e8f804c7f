"""Drift schedules: an interval, a gradual transition, or evenly spaced change points."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gorthaur_gym.core.fields import IntegerRange, NumberRange
from gorthaur_gym.envs.drifts.base import ValidatedDrift

MAX_STEPS = 1000  # each step builds a `World`


class _HorizonFraction(NumberRange):
    """A `NumberRange` whose error states the unit, as a round index is a likely mistake."""

    def check(self, name: str, value: Any) -> None:
        super().check(f"{name} (a fraction of the horizon)", value)


@dataclass(frozen=True)
class IntervalDrift(ValidatedDrift):
    """A drift that is active from `at` to `until`, or to the end if `until` is None.

    Args:
        at: The start, as a fraction of the horizon.
        until: The end, as a fraction of the horizon, or None.

    Raises:
        ValueError: If a setting is outside its range.
    """

    at: Annotated[float, _HorizonFraction(0, 1)] = 0.5
    until: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.until is not None:
            _HorizonFraction(self.at, 1, above=True).check("until", self.until)

    def changes(self) -> Sequence[float]:
        return self.marks()

    def marks(self) -> Sequence[float]:
        return [self.at] if self.until is None else [self.at, self.until]

    def is_active(self, time: float) -> bool:
        """Return whether `time` is at least `at`, and before any `until`. @private"""
        return self.at <= time and (self.until is None or time < self.until)


@dataclass(frozen=True)
class TransitionDrift(IntervalDrift):
    """A permanent change: abrupt at `at`, or in `steps` equal steps from `at` to `until`.

    Args:
        until: The end of a gradual change, as a fraction of the horizon; None for an abrupt one.
        steps: The number of equal steps of a gradual change, at most 1,000.
    """

    steps: Annotated[int, IntegerRange(2, MAX_STEPS)] = 20

    def changes(self) -> Sequence[float]:
        if self.until is None:
            return [self.at]
        return np.linspace(self.at, self.until, self.steps).tolist()

    def get_progress(self, time: float) -> float:
        """Return the completed fraction of the transition at `time`. @private"""
        change_points = self.changes()
        return bisect_right(change_points, time) / len(change_points)


def space_change_points(count: int) -> list[float]:
    """Return `count` times that divide the horizon into equal phases."""
    return [index / (count + 1) for index in range(1, count + 1)]
