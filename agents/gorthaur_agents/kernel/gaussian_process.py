"""A sparse online Gaussian process for each arm (Csató and Opper, 2002).

The kernel is k(x, z) = KERNEL_OFFSET + 1/(1 + ‖x − z‖²). With k the kernel values of a point at an
arm's landmarks, the posterior mean is prior mean + wᵀk, and the variance is k(x, x) + kᵀCk. An
observation either becomes a landmark, which is exact, or is projected onto the landmarks.
"""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_agents.linear.dense import (
    compute_dot_product,
    compute_quadratic_form,
    subtract_outer_product,
    write_product,
)
from gorthaur_gym.compiled import (
    VECTOR_WIDTH,
    allocate_padded,
    fast_max,
    kernel,
    simd,
    vector_kernel,
)
from gorthaur_gym.compiled.round import Floats, Ints

_INITIAL_PRIOR_MEAN = 0.3
KERNEL_OFFSET = 0.3  # the prior variance of an arm's context-free mean
PRIOR_VARIANCE = 1 + KERNEL_OFFSET
MIN_NOISE_SETTING = 1e-3
_MIN_NOVELTY = 1e-4  # keeps the kernel matrix invertible
_ADMISSION_THRESHOLD, _MIN_SQUARED_ERROR = 0.001, 0.003


class GaussianProcesses(NamedTuple):
    max_landmarks: int
    prior_mean: Floats  # one element
    noise: Floats  # one element: the noise variance λ, in the units of the kernel
    landmark_counts: Ints
    landmarks: Floats  # [arm, feature, landmark]
    squared_norms: Floats  # [arm, landmark]
    weights: Floats  # w
    corrections: Floats  # C
    negative_inverses: Floats  # −K⁻¹, for the kernel matrix K of the landmarks
    # Scratch:
    point: Floats  # the input of all functions below
    nonzero_indices: Ints  # of `point`
    kernel_values: Floats  # [arm, landmark]
    gain: Floats
    projection: Floats

    @classmethod
    def create(
        cls, feature_count: int, arm_count: int, max_landmarks: int, noise: float
    ) -> GaussianProcesses:
        return cls(
            max_landmarks,
            prior_mean=np.array([_INITIAL_PRIOR_MEAN]),
            noise=np.array([noise], float),
            landmark_counts=np.zeros(arm_count, np.int64),
            landmarks=allocate_padded(arm_count, feature_count, max_landmarks),
            squared_norms=allocate_padded(arm_count, max_landmarks),
            weights=allocate_padded(arm_count, max_landmarks),
            corrections=allocate_padded(arm_count, max_landmarks, max_landmarks),
            negative_inverses=allocate_padded(arm_count, max_landmarks, max_landmarks),
            point=np.zeros(feature_count),
            nonzero_indices=np.zeros(feature_count, np.int64),
            kernel_values=allocate_padded(arm_count, max_landmarks),
            gain=allocate_padded(max_landmarks),
            projection=allocate_padded(max_landmarks),
        )

    @staticmethod
    def count_bytes(feature_count: int, arm_count: int, max_landmarks: int) -> int:
        return 8 * arm_count * _pad_count(max_landmarks) * (feature_count + 2 * max_landmarks + 3)

    def get_parameters(self) -> Parameters:
        return self._get_views(self.landmark_counts.max())

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters(self._get_views(self.max_landmarks), stored)

    def _get_views(self, count: int | np.int64) -> Parameters:
        """Return the parameters of each arm's first `count` landmarks."""
        return {
            "prior_mean": self.prior_mean,
            "noise": Bounded(self.noise, MIN_NOISE_SETTING, np.inf),
            "landmark_counts": Bounded(self.landmark_counts, 0, self.max_landmarks),
            "landmarks": self.landmarks[:, :, :count],
            "squared_norms": self.squared_norms[:, :count],
            "weights": self.weights[:, :count],
            "corrections": self.corrections[:, :count, :count],
            "negative_inverses": self.negative_inverses[:, :count, :count],
        }


@kernel
def index_point(model: GaussianProcesses) -> tuple[int, float]:
    """Write `nonzero_indices`. Return their count and the squared norm of the point."""
    nonzero_count, squared_norm = 0, 0.0
    for feature in range(len(model.point)):
        model.nonzero_indices[nonzero_count] = feature
        nonzero_count += model.point[feature] != 0
        squared_norm += model.point[feature] ** 2
    return nonzero_count, squared_norm


@kernel
def predict_mean(model: GaussianProcesses, arm: int, summary: tuple[int, float]) -> float:
    """Return the posterior mean and write the arm's kernel values, after `index_point`."""
    nonzero_count, squared_norm = summary
    count, landmarks = model.landmark_counts[arm], model.landmarks[arm]
    values = model.kernel_values[arm][: _pad_count(count)]
    for start in range(0, count, VECTOR_WIDTH):
        products = simd.broadcast(0.0)
        for index in range(nonzero_count):
            feature = np.uint64(model.nonzero_indices[index])
            coordinate = simd.broadcast(model.point[feature])
            products = simd.multiply_add(products, coordinate, simd.load(landmarks[feature], start))
        simd.store(values, start, products)
    squared_norms = model.squared_norms[arm]
    for index in range(len(values)):
        value = KERNEL_OFFSET + 1 / (1 + squared_norm + squared_norms[index] - 2 * values[index])
        values[index] = value if index < count else 0.0
    return model.prior_mean[0] + compute_dot_product(values, model.weights[arm])


@kernel
def predict_deviation(model: GaussianProcesses, arm: int) -> float:
    """Return the posterior standard deviation. Call `predict_mean` first."""
    corrections = model.corrections[arm][: model.landmark_counts[arm]]
    variance = PRIOR_VARIANCE + compute_quadratic_form(corrections, model.kernel_values[arm])
    return math.sqrt(max(variance, 0.0))


@vector_kernel
def bound_deviation(model: GaussianProcesses, arm: int) -> float:
    """Return the deviation given only the nearest landmark, which bounds `predict_deviation`."""
    values, largest = model.kernel_values[arm], 0.0
    for index in range(_pad_count(model.landmark_counts[arm])):
        largest = fast_max(largest, values[index])
    return math.sqrt(PRIOR_VARIANCE - largest**2 / (PRIOR_VARIANCE + model.noise[0]))


@kernel
def update_posterior(model: GaussianProcesses, arm: int, reward: float) -> tuple[float, float]:
    """Condition on `reward` at the point. Return its prediction error and predictive variance."""
    summary, count = index_point(model), model.landmark_counts[arm]
    error = reward - predict_mean(model, arm, summary)
    length = _pad_count(min(count + 1, model.max_landmarks))
    gain, projection = model.gain[:length], model.projection[:length]
    values = model.kernel_values[arm][:count]
    write_product(model.corrections[arm][:count], values, gain)  # Ck
    write_product(model.negative_inverses[arm][:count], values, projection)  # −K⁻¹k
    variance = max(PRIOR_VARIANCE + compute_dot_product(values, gain), 0.0) + model.noise[0]
    novelty = PRIOR_VARIANCE + compute_dot_product(values, projection)
    if _should_add_landmark(novelty, error, count, model.max_landmarks):
        for feature in range(len(model.point)):
            model.landmarks[arm, feature, count] = model.point[feature]
        model.squared_norms[arm, count] = summary[1]
        gain[count] = projection[count] = 1.0
        count = model.landmark_counts[arm] = count + 1
        subtract_outer_product(model.negative_inverses[arm][:count], projection, novelty**-0.5)
    else:
        for index in range(count):
            gain[index] -= projection[index]
    weights, step = model.weights[arm], error / variance
    for index in range(count):
        weights[index] += step * gain[index]
    subtract_outer_product(model.corrections[arm][:count], gain, variance**-0.5)
    return error, variance


@kernel
def add_squared_gradient(model: GaussianProcesses, arm: int, totals: Floats) -> None:
    """Add the squared partial derivatives of the arm's mean at the point to `totals`."""
    predict_mean(model, arm, index_point(model))
    coefficients, coefficient_sum = model.gain[: model.landmark_counts[arm]], 0.0
    for index in range(len(coefficients)):
        similarity = model.kernel_values[arm, index] - KERNEL_OFFSET
        coefficients[index] = 2 * model.weights[arm, index] * similarity**2
        coefficient_sum += coefficients[index]
    for feature in range(len(totals)):
        weighted_sum = compute_dot_product(coefficients, model.landmarks[arm, feature])
        totals[feature] += (weighted_sum - coefficient_sum * model.point[feature]) ** 2


@kernel
def clear_posteriors(model: GaussianProcesses) -> None:
    for arm in range(len(model.landmark_counts)):
        count, model.landmark_counts[arm] = model.landmark_counts[arm], 0
        for row in range(count):
            model.weights[arm, row] = 0.0
            for column in range(count):
                model.corrections[arm, row, column] = 0.0
                model.negative_inverses[arm, row, column] = 0.0


@kernel
def _should_add_landmark(novelty: float, error: float, count: int, max_count: int) -> bool:
    """Admit a point that is both novel and mispredicted; the threshold rises with `count`."""
    priority = novelty * (_MIN_SQUARED_ERROR + error**2)
    return novelty > _MIN_NOVELTY and priority * (max_count - count) > _ADMISSION_THRESHOLD * count


@kernel
def _pad_count(count: int) -> int:
    return (count + VECTOR_WIDTH - 1) // VECTOR_WIDTH * VECTOR_WIDTH
