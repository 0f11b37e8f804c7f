"""The map from a context to the point at which the kernel is evaluated.

Each coordinate is factor·asinh((x − median)/scale): linear near the median and logarithmic in the
tails, so that neither the units of a feature nor its outliers dominate a distance.
"""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Context, Floats

_BANDWIDTH = 0.7  # relative to the root mean square distance between two points
_SCALE_MULTIPLIER = 1.2  # of the median of the non-zero values of |x − median|
_MAX_VARIANCE_TERM = 6.0  # larger asinh values are clipped when the variance is estimated
# The standard deviation of a balanced two-valued feature. It is used for all two-valued features,
# because standardization would give the rarest ones the largest distances.
_INDICATOR_DEVIATION = math.asinh(1 / _SCALE_MULTIPLIER) / 2


class Embedding(NamedTuple):
    medians: Floats
    scales: Floats  # 0 while a feature has been constant
    relevances: Floats  # the weight of each standardized feature in a squared distance
    factors: Floats

    @classmethod
    def create(cls, feature_count: int) -> Embedding:
        return cls(*np.zeros((2, feature_count)), *np.ones((2, feature_count)))


@kernel
def write_point(embedding: Embedding, context: Context, point: Floats) -> None:
    for feature in range(len(point)):
        difference = context[feature] - embedding.medians[feature]
        point[feature] = embedding.factors[feature] * _compress_difference(
            difference, embedding.scales[feature]
        )


@kernel
def initialize_scales(embedding: Embedding, context: Context) -> None:
    """Set the scale of each feature that varies for the first time. No earlier point moves."""
    for feature in range(len(context)):
        if embedding.scales[feature] == 0:
            difference = context[feature] - embedding.medians[feature]
            embedding.scales[feature] = _SCALE_MULTIPLIER * abs(difference)


@kernel
def fit_embedding(embedding: Embedding, contexts: Context, scratch: Floats) -> None:
    """Fit the medians, scales and factors to the rows of `contexts`, given the relevances."""
    column, total_variance = scratch[: len(contexts)], 0.0
    for feature in range(len(embedding.factors)):
        for row in range(len(column)):
            column[row] = contexts[row, feature]
        median = select_median(column)
        scale = _compute_scale(column, median)
        for row in range(len(column)):
            column[row] = contexts[row, feature] - median
        variance = _compute_compressed_variance(column, scale)
        divisor = _INDICATOR_DEVIATION**2 if _is_two_valued(column) else variance
        weight = embedding.relevances[feature] / divisor
        embedding.medians[feature], embedding.scales[feature] = median, scale
        embedding.factors[feature] = math.sqrt(weight)
        total_variance += weight * variance
    if total_variance > 0:
        for feature in range(len(embedding.factors)):
            embedding.factors[feature] /= _BANDWIDTH * math.sqrt(2 * total_variance)


@kernel
def select_median(values: Floats) -> float:
    """Return the lower median by quickselect, which reorders `values`."""
    middle, low, high = (len(values) - 1) // 2, 0, len(values) - 1
    while low < high:
        pivot, left, right = values[middle], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low = left if right < middle else low
        high = right if middle < left else high
    return values[middle]


@kernel
def _compress_difference(difference: float, scale: float) -> float:
    if difference == 0:
        return 0.0
    return math.asinh(difference / (scale if scale > 0 else _SCALE_MULTIPLIER * abs(difference)))


@kernel
def _compute_scale(values: Floats, median: float) -> float:
    """Return the scale of a feature, or 0 if it is constant. Overwrites `values`."""
    count = 0
    for value in values:
        if value != median:
            values[count] = abs(value - median)
            count += 1
    return _SCALE_MULTIPLIER * select_median(values[:count]) if count else 0.0


@kernel
def _compute_compressed_variance(differences: Floats, scale: float) -> float:
    total = square_total = 0.0
    for difference in differences:
        value = _compress_difference(difference, scale)
        value = min(max(value, -_MAX_VARIANCE_TERM), _MAX_VARIANCE_TERM)
        total, square_total = total + value, square_total + value * value
    return square_total / len(differences) - (total / len(differences)) ** 2


@kernel
def _is_two_valued(differences: Floats) -> bool:
    """Return whether `differences` has at most one distinct non-zero value."""
    previous = 0.0
    for difference in differences:
        if difference != 0:
            if previous != 0 and difference != previous:
                return False
            previous = difference
    return True
