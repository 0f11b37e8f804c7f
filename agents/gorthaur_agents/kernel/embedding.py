"""The map from a context to the point at which the kernel is evaluated.

Each coordinate is factor·asinh((x − median)/scale): linear near the median and logarithmic in the
tails, so that neither the units of a feature nor its outliers dominate a distance.
"""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.quantiles import select_median
from gorthaur_agents.core.scaling import is_shifted
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Context, Floats

_BANDWIDTH = 0.7  # relative to the root mean square distance between two points
_SCALE_MULTIPLIER = 1.2  # of the median of the non-zero values of |x − median|
_MIN_SHIFT_COUNT = 8  # of values other than the median, so that no single outlier sets a scale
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
        median, scale, _ = _fit_location(contexts, feature, column)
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
def follow_shifts(embedding: Embedding, contexts: Context, scratch: Floats) -> None:
    """Refit the median and scale of each feature that has changed its units in `contexts`.

    Its coordinate then has the distribution that it had before, so the landmarks stay valid.
    """
    column = scratch[: len(contexts)]
    for feature in range(len(embedding.factors)):
        median, scale, count = _fit_location(contexts, feature, column)
        previous = embedding.medians[feature], embedding.scales[feature]
        if count >= _MIN_SHIFT_COUNT and is_shifted(median, scale, *previous):
            embedding.medians[feature], embedding.scales[feature] = median, scale


@kernel
def _compress_difference(difference: float, scale: float) -> float:
    if difference == 0:
        return 0.0
    return math.asinh(difference / (scale if scale > 0 else _SCALE_MULTIPLIER * abs(difference)))


@kernel
def _fit_location(contexts: Context, feature: int, column: Floats) -> tuple[float, float, int]:
    """Return a feature's median, its scale (0 if constant) and the count of its other values."""
    for row in range(len(column)):
        column[row] = contexts[row, feature]
    median, count = select_median(column), 0
    for value in column:
        if value != median:
            column[count] = abs(value - median)
            count += 1
    return median, _SCALE_MULTIPLIER * select_median(column[:count]) if count else 0.0, count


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
