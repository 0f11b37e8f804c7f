"""Online standardization of real-valued contexts whose features are badly scaled.

Well-scaled contexts pass through unchanged, so that an agent then follows its textbook rule.
"""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.state import Parameters
from gorthaur_gym.compiled._numba.simd import allocate_padded
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Round

# Contexts are badly scaled if their non-binary features violate one of these limits.
_MAX_MAGNITUDE = 10.0  # of a feature's root mean square
_MAX_OFFSET, _MIN_OFFSET_SAMPLES = 10.0, 6  # of a feature's mean, in standard deviations
_MAX_DEVIATION_RATIO = 30.0  # between the widest and the narrowest feature
_MIN_TOTAL_VARIANCE = 0.1  # over the features, so that unit-norm embeddings pass
_MIN_SAMPLE_COUNT = 16  # before the last two are tested
_LAST_UPDATE = 2**12  # after this many samples, only features that were constant are rescaled
_MAX_STANDARD_SCORE, _MAX_VALUE = 10.0, 1e4  # keep an outlier from dominating a model


class FeatureScaler(NamedTuple):
    """The transform (x − offset)·factor, which is updated when the sample count doubles."""

    is_centered: bool
    sample_count: Floats
    means: Floats
    squared_deviations: Floats  # sums
    is_binary: Floats  # 1 while a feature has only been 0 or 1
    is_active: Floats  # 1 once the contexts have been found to be badly scaled
    offsets: Floats
    factors: Floats
    context: Floats  # output: the dense, scaled context, then the intercept's entry and padding

    @classmethod
    def create(cls, feature_count: int, is_centered: bool = True) -> FeatureScaler:
        return cls(
            is_centered,
            sample_count=np.zeros(1),
            means=np.zeros(feature_count),
            squared_deviations=np.zeros(feature_count),
            is_binary=np.ones(feature_count),
            is_active=np.zeros(1),
            offsets=np.zeros(feature_count),
            factors=np.ones(feature_count),
            context=allocate_padded(feature_count + 1),
        )

    def get_parameters(self) -> Parameters:
        return {
            "sample_count": self.sample_count,
            "means": self.means,
            "squared_deviations": self.squared_deviations,
            "is_binary": self.is_binary,
            "is_active": self.is_active,
            "offsets": self.offsets,
            "factors": self.factors,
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
    context, limit = scaler.context, _MAX_STANDARD_SCORE if scaler.is_active[0] else _MAX_VALUE
    write_dense_context(round_input, context)
    for feature in range(len(scaler.factors)):
        value = (context[feature] - scaler.offsets[feature]) * scaler.factors[feature]
        context[feature] = min(max(value, -limit), limit)


@kernel
def update_scaler(scaler: FeatureScaler, round_input: Round) -> bool:
    """Add the round's context to the statistics. Return whether the transform has changed."""
    write_dense_context(round_input, scaler.context)
    scaler.sample_count[0] += 1
    count, has_new_feature = int(scaler.sample_count[0]), False
    for feature in range(len(scaler.means)):
        value, was_constant = scaler.context[feature], scaler.squared_deviations[feature] == 0
        difference = value - scaler.means[feature]
        scaler.means[feature] += difference / count
        scaler.squared_deviations[feature] += difference * (value - scaler.means[feature])
        scaler.is_binary[feature] *= value == 0 or value == 1
        has_new_feature |= was_constant and difference != 0 and not scaler.is_binary[feature]
    is_due = count <= _LAST_UPDATE and (count <= _MIN_SAMPLE_COUNT or count & (count - 1) == 0)
    if not (is_due or has_new_feature):
        return False
    is_first = not scaler.is_active[0]
    if is_first and not _is_badly_scaled(scaler):
        return False
    scaler.is_active[0] = 1.0
    for feature in range(len(scaler.means)):
        if not scaler.is_binary[feature] and (is_due or is_first or _is_unscaled(scaler, feature)):
            mean, variance = scaler.means[feature], scaler.squared_deviations[feature] / count
            variance += 0.0 if scaler.is_centered else mean * mean
            scaler.offsets[feature] = mean * scaler.is_centered
            scaler.factors[feature] = 1 / math.sqrt(variance) if variance > 0 else 1.0
    return True


@kernel
def _is_unscaled(scaler: FeatureScaler, feature: int) -> bool:
    return scaler.factors[feature] == 1


@kernel
def _is_badly_scaled(scaler: FeatureScaler) -> bool:
    count, min_deviation, max_deviation, total_variance = scaler.sample_count[0], np.inf, 0.0, 0.0
    for feature in range(len(scaler.means)):
        mean = abs(scaler.means[feature])
        deviation = math.sqrt(scaler.squared_deviations[feature] / count)
        if math.hypot(mean, deviation) > _MAX_MAGNITUDE:
            return True
        if deviation > 0 and not scaler.is_binary[feature]:
            if count >= _MIN_OFFSET_SAMPLES and mean > _MAX_OFFSET * deviation:
                return True
            min_deviation = min(min_deviation, deviation)
            max_deviation = max(max_deviation, deviation)
            total_variance += deviation**2
    is_uneven = max_deviation > _MAX_DEVIATION_RATIO * min_deviation
    return count >= _MIN_SAMPLE_COUNT and (is_uneven or 0 < total_variance < _MIN_TOTAL_VARIANCE)
