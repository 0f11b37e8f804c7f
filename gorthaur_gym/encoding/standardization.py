"""Standard scores that extreme outliers do not compress."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

_TAIL_FRACTION = 0.01  # of the values at each end, which do not count towards the central range
_MIN_COUNT_WITH_TAILS = 20
_OUTLIER_DISTANCE = 20  # from the median, in multiples of the upper quartile of such distances
_MARGIN = 3  # between the central range and the clipping bounds, in multiples of its width


@dataclass(frozen=True)
class Standardization:
    """The transform (clip(x, minimum, maximum) − mean) / standard_deviation."""

    minimum: float
    maximum: float
    mean: float
    standard_deviation: float

    def __post_init__(self) -> None:
        is_finite = np.isfinite([self.mean, self.standard_deviation]).all()
        if not (is_finite and self.standard_deviation > 0 and self.minimum <= self.maximum):
            raise ValueError(f"{self} is invalid")

    @classmethod
    def fit(cls, values: NDArray[np.float64]) -> Self:
        """Return the transform that gives `values` mean 0 and variance 1, or 0 if constant."""
        values = np.sort(values)
        tail_count = max(int(_TAIL_FRACTION * len(values)), len(values) >= _MIN_COUNT_WITH_TAILS)
        inlier_range = _find_inlier_range(values)
        low, high = (
            values[[tail_count, -1 - tail_count]].clip(inlier_range[0], inlier_range[1]).tolist()
        )
        if low == high:  # the tails contain all of the variance
            low, high = inlier_range
        if low == high:
            return cls(low, high, low, 1.0)
        minimum, maximum = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
        magnitude = max(abs(low), abs(high))  # so that squares neither overflow nor underflow
        scaled = values.clip(minimum, maximum) / magnitude
        return cls(
            minimum, maximum, magnitude * scaled.mean().item(), magnitude * scaled.std().item()
        )

    def apply(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the standard scores of `values`, with 0 for NaN."""
        scores = (values.clip(self.minimum, self.maximum) - self.mean) / self.standard_deviation
        return np.where(np.isnan(scores), 0, scores)


def _find_inlier_range(values: NDArray[np.float64]) -> list[float]:
    """Return the extremes without outliers. A sentinel counts once, however frequent it is."""
    distinct = np.unique(values)
    distances = abs(distinct / 2 - np.median(distinct / 2))  # halved against overflow
    limit = np.quantile(distances, 0.75, method="lower")
    return distinct[distances / _OUTLIER_DISTANCE <= limit][[0, -1]].tolist()
