"""A Bayesian logistic regression of the slots' rewards, around the logits from the events."""

import math
from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.history.features import ARM_FEATURE_COUNT, USER_FEATURE_COUNT, Features
from gorthaur_agents.history.network import add_weighted_rows
from gorthaur_gym.compiled import kernel, vector_kernel
from gorthaur_gym.compiled.round import Floats

# The inputs are the arm's features, the user's, the logit, and the arm's vector.
_INTERCEPT, _LOGIT = ARM_FEATURE_COUNT, ARM_FEATURE_COUNT + USER_FEATURE_COUNT
_FEATURE_VARIANCE, _INTERCEPT_VARIANCE, _VECTOR_VARIANCE, _ARM_VARIANCE = 0.01, 25.0, 0.25, 0.1
_VARIANCE_DRIFT = 0.01  # the share of its prior variance that an arm regains with each reward
_ITERATION_COUNT = 8


class Correction(NamedTuple):
    weights: Floats
    covariance: Floats
    arm_offsets: Floats
    arm_variances: Floats
    inputs: Floats  # scratch
    gain: Floats  # scratch

    @classmethod
    def create(cls, arm_count: int, component_count: int) -> Correction:
        variances = np.repeat([_FEATURE_VARIANCE, _VECTOR_VARIANCE], [_LOGIT, 1 + component_count])
        weights, inputs, gain = np.zeros((3, len(variances)))
        weights[_LOGIT], variances[_INTERCEPT] = 1, _INTERCEPT_VARIANCE
        arm_variances = np.full(arm_count, _ARM_VARIANCE)
        return cls(weights, np.diag(variances), np.zeros(arm_count), arm_variances, inputs, gain)

    def get_parameters(self) -> Parameters:
        return {
            "weights": Bounded(self.weights, -1e9, 1e9),
            "covariance": Bounded(self.covariance, -100, 100),
            "arm_offsets": Bounded(self.arm_offsets, -1e9, 1e9),
            "arm_variances": Bounded(self.arm_variances, 0, 100),
        }


@vector_kernel
def correct_logits(
    correction: Correction,
    features: Features,
    vectors: Floats,
    logits: Any,
    start: int,
    output: Floats,
) -> None:
    """Write the corrected logits of the `len(output)` arms from `start`."""
    weights, vector_weights, bias = correction.weights, correction.weights[_LOGIT + 1 :], 0.0
    for index in range(USER_FEATURE_COUNT):
        bias += weights[_INTERCEPT + index] * features.of_user[index]
    for index in range(len(output)):
        arm = start + index
        total = bias + weights[_LOGIT] * logits[arm] + correction.arm_offsets[arm]
        for column in range(len(vector_weights)):
            total += vector_weights[column] * vectors[arm, column]
        output[index] = total
    add_weighted_rows(features, weights, start, output)


@kernel
def update_correction(
    correction: Correction,
    features: Features,
    vectors: Floats,
    logits: Any,
    arm: int,
    reward: float,
) -> None:
    """Replace the posterior with its Laplace approximation after one reward."""
    inputs, gain, covariance = correction.inputs, correction.gain, correction.covariance
    for row in range(ARM_FEATURE_COUNT):
        inputs[row] = features.by_arm[row, arm]
    for index in range(USER_FEATURE_COUNT):
        inputs[_INTERCEPT + index] = features.of_user[index]
    inputs[_LOGIT] = logits[arm]
    for column in range(len(inputs) - _LOGIT - 1):
        inputs[_LOGIT + 1 + column] = vectors[arm, column]
    mean, arm_variance = correction.arm_offsets[arm], correction.arm_variances[arm]
    variance = arm_variance
    for i in range(len(inputs)):
        gain[i] = 0.0
        for j in range(len(inputs)):
            gain[i] += covariance[i, j] * inputs[j]
        mean, variance = mean + correction.weights[i] * inputs[i], variance + gain[i] * inputs[i]
    # The logit's mode is mean + variance·step. Bounding the curvature by 1/4 prevents overshooting.
    step, probability, variance = 0.0, 0.0, abs(variance)
    for _ in range(_ITERATION_COUNT):
        probability = 1 / (1 + math.exp(-mean - variance * step))
        step += (reward - probability - step) / (1 + variance / 4)
    information = probability * (1 - probability)
    information /= 1 + information * variance
    for i in range(len(inputs)):
        correction.weights[i] += gain[i] * step
        for j in range(len(inputs)):
            covariance[i, j] -= gain[i] * gain[j] * information
    correction.arm_offsets[arm] += arm_variance * step
    arm_variance -= arm_variance**2 * information
    correction.arm_variances[arm] = arm_variance + _VARIANCE_DRIFT * (_ARM_VARIANCE - arm_variance)
