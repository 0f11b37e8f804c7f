"""Online standardization of real-valued contexts whose features are badly scaled.

Well-scaled contexts pass through unchanged, so that an agent then follows its textbook rule.

Each feature's moments come from windows of its values, without each window's outliers. A value that
repeats the previous one is skipped, so that neither a sparse feature's zeros nor a stuck sensor can
fill a window. If a window differs grossly from the one before, the feature has changed its units,
and its estimation restarts.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.quantiles import select_median, select_rank
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled import allocate_padded, kernel
from gorthaur_gym.compiled.round import Floats, Ints, Round

# Contexts are badly scaled if their non-binary features violate one of these limits.
_MAX_MAGNITUDE = 10.0  # of a feature's root mean square
_MAX_OFFSET, _MIN_OFFSET_SAMPLES = 10.0, 6  # of a feature's mean, in standard deviations
_MAX_DEVIATION_RATIO = 30.0  # between the widest and the narrowest feature
_MIN_TOTAL_VARIANCE = 0.1  # over the features, so that unit-norm embeddings pass
_MIN_SAMPLE_COUNT = 16  # before the last two are tested

WINDOW_SIZE = 64
# After a feature's first window, it is sampled once in this many rounds, or else after this many
# consecutive clipped values. The period is a prime, so that few arrival cycles coincide with it.
_SAMPLING_PERIOD, _MIN_CLIPPED_RUN = 7, 4
# An outlier is further from the median than this multiple of the distances' upper quartile, which
# is 9 standard deviations of a normal distribution.
OUTLIER_DISTANCE = 8.0
_MIN_SHIFT = 10.0  # a ratio of standard deviations, or a difference of means in their units
# The clipping limits in standard deviations, before and after a feature first exceeds them. In a
# regression, a value at z standard deviations weighs as much as z² typical ones.
MAX_STANDARD_SCORE, _MAX_OUTLIER_SCORE = 10.0, 3.0


class FeatureScaler(NamedTuple):
    """The transform (clip(x, minimum, maximum) − offset)·factor. Arrays are by feature."""

    is_centered: bool
    sample_count: Ints  # one element
    is_active: NDArray[np.bool_]  # one element: whether the contexts have been badly scaled
    value_counts: Ints  # of the values that have entered the window since the last restart
    clipped_run_lengths: Ints
    is_binary: NDArray[np.bool_]
    has_outliers: NDArray[np.bool_]
    windows: Floats  # [feature, index]
    window_means: Floats  # of the last complete window
    window_deviations: Floats
    means: Floats
    variances: Floats
    offsets: Floats
    factors: Floats
    minima: Floats
    maxima: Floats
    scratch: Floats
    context: Floats  # output: the dense, scaled context, then the intercept's entry and padding

    @classmethod
    def create(cls, feature_count: int, is_centered: bool = True) -> FeatureScaler:
        return cls(
            is_centered,
            sample_count=np.zeros(1, np.int64),
            is_active=np.zeros(1, bool),
            value_counts=np.zeros(feature_count, np.int64),
            clipped_run_lengths=np.zeros(feature_count, np.int64),
            is_binary=np.ones(feature_count, bool),
            has_outliers=np.zeros(feature_count, bool),
            windows=np.zeros((feature_count, WINDOW_SIZE)),
            window_means=np.zeros(feature_count),
            window_deviations=np.zeros(feature_count),
            means=np.zeros(feature_count),
            variances=np.zeros(feature_count),
            offsets=np.zeros(feature_count),
            factors=np.ones(feature_count),
            minima=np.full(feature_count, -_MAX_MAGNITUDE),
            maxima=np.full(feature_count, _MAX_MAGNITUDE),
            scratch=np.zeros(WINDOW_SIZE),
            context=allocate_padded(feature_count + 1),
        )

    def get_parameters(self) -> Parameters:
        return {
            "sample_count": self.sample_count,
            "is_active": self.is_active,
            "value_counts": self.value_counts,
            "clipped_run_lengths": self.clipped_run_lengths,
            "is_binary": self.is_binary,
            "has_outliers": self.has_outliers,
            "windows": self.windows,
            "window_means": self.window_means,
            "window_deviations": self.window_deviations,
            "means": self.means,
            "variances": Bounded(self.variances, 0, 1e150),
            "offsets": self.offsets,
            "factors": self.factors,
            "minima": self.minima,
            "maxima": self.maxima,
        }


@kernel
def write_dense_context(round_input: Round, context: Floats) -> None:
    """Write the round's context and the intercept, followed by zeros."""
    for feature in range(len(context)):
        context[feature] = 0.0
    for index in range(len(round_input.features)):
        context[round_input.features[index]] = round_input.values[index]


@kernel
def scale_context(scaler: FeatureScaler, round_input: Round) -> None:
    """Write `scaler.context`."""
    context = scaler.context
    write_dense_context(round_input, context)
    for feature in range(len(scaler.factors)):
        value = min(max(context[feature], scaler.minima[feature]), scaler.maxima[feature])
        context[feature] = (value - scaler.offsets[feature]) * scaler.factors[feature]


@kernel
def update_scaler(scaler: FeatureScaler, round_input: Round) -> bool:
    """Add the round's context to the statistics. Return whether the transform may have changed."""
    write_dense_context(round_input, scaler.context)
    scaler.sample_count[0] += 1
    is_sampled, has_changed = scaler.sample_count[0] % _SAMPLING_PERIOD == 0, False
    run_lengths = scaler.clipped_run_lengths
    for feature in range(len(run_lengths)):
        is_first_window = scaler.value_counts[feature] < WINDOW_SIZE
        if is_sampled or is_first_window or run_lengths[feature] >= _MIN_CLIPPED_RUN:
            has_changed |= _add_value(scaler, feature)
    if has_changed:
        scaler.is_active[0] = scaler.is_active[0] or _is_badly_scaled(scaler)
        for feature in range(len(run_lengths)):
            _update_transform(scaler, feature)
    for feature in range(len(run_lengths)):
        is_clipped = not scaler.minima[feature] <= scaler.context[feature] <= scaler.maxima[feature]
        run_lengths[feature] = (run_lengths[feature] + 1) * is_clipped
        if is_clipped and not scaler.has_outliers[feature]:
            scaler.has_outliers[feature] = has_changed = True
            _update_transform(scaler, feature)
    return has_changed


@kernel
def is_shifted(mean: float, deviation: float, other_mean: float, other_deviation: float) -> bool:
    """Return whether a transform for one distribution would saturate or flatten the other."""
    narrow, wide = min(deviation, other_deviation), max(deviation, other_deviation)
    return wide > _MIN_SHIFT * narrow or abs(mean - other_mean) > _MIN_SHIFT * wide


@kernel
def _add_value(scaler: FeatureScaler, feature: int) -> bool:
    """Add the feature's value to its window. Return whether the transform is due for an update."""
    value, window, count = (
        scaler.context[feature],
        scaler.windows[feature],
        scaler.value_counts[feature],
    )
    if count > 0 and value == window[(count - 1) % WINDOW_SIZE]:
        return False
    window[count % WINDOW_SIZE] = value
    scaler.value_counts[feature] = count = count + 1
    is_due = count <= _MIN_SAMPLE_COUNT or count & (count - 1) == 0
    if is_due or count % WINDOW_SIZE == 0:
        _merge_window(scaler, feature, count)
    return is_due


@kernel
def _merge_window(scaler: FeatureScaler, feature: int, count: int) -> None:
    """Update the moments from the window, or restart their estimation after a shift."""
    mean, variance, is_binary = _summarize_inliers(scaler.windows[feature][:count], scaler.scratch)
    deviation, weight = math.sqrt(variance), WINDOW_SIZE / count
    if count <= WINDOW_SIZE:
        scaler.means[feature], scaler.variances[feature] = mean, variance
        scaler.is_binary[feature], scaler.has_outliers[feature] = is_binary, False
    elif is_shifted(
        mean, deviation, scaler.window_means[feature], scaler.window_deviations[feature]
    ):
        scaler.value_counts[feature] = 0
    else:
        difference = mean - scaler.means[feature]
        variance += (1 - weight) * difference**2
        scaler.means[feature] += weight * difference
        scaler.variances[feature] += weight * (variance - scaler.variances[feature])
        scaler.is_binary[feature] &= is_binary
    scaler.window_means[feature], scaler.window_deviations[feature] = mean, deviation


@kernel
def _summarize_inliers(values: Floats, scratch: Floats) -> tuple[float, float, bool]:
    """Return the mean and variance of `values` without outliers, and whether those are 0 or 1."""
    scratch = scratch[: len(values)]
    for index in range(len(values)):
        scratch[index] = values[index]
    median = select_median(scratch)
    for index in range(len(values)):
        scratch[index] = abs(values[index] - median)
    max_distance = OUTLIER_DISTANCE * select_rank(scratch, 3 * len(values) // 4)
    # A few values can be close together by chance, so they make no ordinary value an outlier.
    inlier_magnitude = _MAX_MAGNITUDE if len(values) < _MIN_SAMPLE_COUNT else -1.0
    count, total, squared_total, is_binary = 0, 0.0, 0.0, True
    for value in values:
        if abs(value - median) <= max_distance or abs(value) <= inlier_magnitude:
            count, total = count + 1, total + (value - median)
            squared_total += (value - median) ** 2
            is_binary &= value == 0 or value == 1
    return median + total / count, max(squared_total / count - (total / count) ** 2, 0.0), is_binary


@kernel
def _update_transform(scaler: FeatureScaler, feature: int) -> None:
    mean, deviation = scaler.means[feature], math.sqrt(scaler.variances[feature])
    offset, scale = 0.0, 1.0
    if scaler.is_active[0] and not scaler.is_binary[feature]:
        offset = mean * scaler.is_centered
        scale = math.hypot(mean - offset, deviation) or 1.0
    scaler.offsets[feature], scaler.factors[feature] = offset, 1 / scale
    center = offset
    radius = max(_MAX_MAGNITUDE * scale, abs(mean - offset) + MAX_STANDARD_SCORE * deviation)
    if scaler.has_outliers[feature]:
        center, radius = mean, _MAX_OUTLIER_SCORE * deviation
    scaler.minima[feature], scaler.maxima[feature] = center - radius, center + radius


@kernel
def _is_badly_scaled(scaler: FeatureScaler) -> bool:
    min_deviation, max_deviation, total_variance = np.inf, 0.0, 0.0
    for feature in range(len(scaler.means)):
        mean, deviation = abs(scaler.means[feature]), math.sqrt(scaler.variances[feature])
        if math.hypot(mean, deviation) > _MAX_MAGNITUDE:
            return True
        if deviation > 0 and not scaler.is_binary[feature]:
            count = scaler.value_counts[feature]
            if count >= _MIN_OFFSET_SAMPLES and mean > _MAX_OFFSET * deviation:
                return True
            min_deviation = min(min_deviation, deviation)
            max_deviation = max(max_deviation, deviation)
            total_variance += deviation**2
    is_uneven = max_deviation > _MAX_DEVIATION_RATIO * min_deviation
    is_narrow = 0 < total_variance < _MIN_TOTAL_VARIANCE
    return scaler.sample_count[0] >= _MIN_SAMPLE_COUNT and (is_uneven or is_narrow)
