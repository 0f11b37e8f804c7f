"""One ridge regression for each arm.

Each arm stores A⁻¹, for A = λI + Σxxᵀ, and θ = A⁻¹Σrx; an update is a Sherman–Morrison step. For a
binary context with m active features, a mean is a sum of m entries of θ, and a variance is a sum of
m² entries of A⁻¹. A real-valued context goes through `scaler` and the products of `dense`. Numba
resolves `scaler is None` at compile time, so each model contains the code for one context type.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.scaling import FeatureScaler, scale_context, update_scaler
from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_agents.linear import arm_major, dense, feature_major
from gorthaur_agents.linear.arm_major import PendingUpdates
from gorthaur_gym.compiled import (
    VECTOR_WIDTH,
    allocate_padded,
    is_c_contiguous,
    kernel,
    vector_kernel,
)
from gorthaur_gym.compiled.round import Features, Floats, Ints, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.validation import check_size


class Ridge(NamedTuple):
    inverse: Floats  # [arm, i, j]; in C order for `arm_major`, else for `feature_major`
    pending: PendingUpdates
    theta: Floats  # [feature, arm]
    has_intercept: bool
    update_count: Ints
    gain_vector: Floats  # scratch: A⁻¹x
    nonzero_indices: Features  # scratch
    scaler: FeatureScaler | None  # None for binary contexts

    @classmethod
    def create(
        cls, problem: Problem, penalty: float, has_intercept: bool, features_per_arm: float = 0.5
    ) -> Ridge:
        """Below `features_per_arm`, the layout favours scoring all arms over updating one."""
        d, k = problem.n_features + 1, problem.n_arms
        check_size(f"a linear model of {d - 1:,} features and {k:,} arms", 8 * k * d * (d + 1))
        is_real = problem.context_type == "real"
        if is_real:
            inverse, pending = allocate_padded(k, d, d), PendingUpdates.create(0, d)
        elif d < features_per_arm * k:
            inverse, pending = allocate_padded(d, d, k).T, PendingUpdates.create(0, d)
        else:
            inverse, pending = allocate_padded(k, d, d), PendingUpdates.create(k, d)
        inverse[:, range(d), range(d)] = 1 / penalty
        return cls(
            inverse,
            pending,
            theta=np.zeros((d, k)),
            has_intercept=bool(has_intercept),
            update_count=np.zeros(1, np.int64),
            gain_vector=allocate_padded(d),
            nonzero_indices=np.zeros(d, np.uint32),
            scaler=FeatureScaler.create(d - 1, bool(has_intercept)) if is_real else None,
        )

    def get_parameters(self) -> Parameters:
        """A⁻¹ is the matrix with the given upper triangle, less Σvvᵀ over the pending vectors."""
        d, k = self.theta.shape
        return {
            "theta": self.theta.T,
            "inverse_upper_triangles": self.inverse[:k, *np.triu_indices(d)],
            "pending_vectors": self.pending.by_feature,
            "pending_counts": Bounded(self.pending.counts, 0, VECTOR_WIDTH),
            "update_count": self.update_count,
        } | ({"scaler": self.scaler} if self.scaler else {})

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters({"theta": self.theta.T, "update_count": self.update_count}, stored)
        d, k, vectors = len(self.theta), len(stored["theta"]), stored["pending_vectors"]
        rows, columns = np.triu_indices(d)
        self.inverse[:k, rows, columns] = stored["inverse_upper_triangles"]
        if self.inverse.flags.c_contiguous:
            self.inverse[:k, columns, rows] = stored["inverse_upper_triangles"]
        if self.scaler:
            import_parameters(self.scaler, stored["scaler"])
        elif len(self.pending.counts):
            import_parameters(self.pending.counts, stored["pending_counts"])
            import_parameters(self.pending.by_feature, vectors)
            import_parameters(self.pending.vectors, vectors.mT)
        else:  # adding arms can change the layout to the one without a buffer
            self.inverse[: len(vectors)] -= vectors @ vectors.mT

    def find_played_arms(self, prior_variances: Floats) -> Any:
        """Return, for each arm, whether its A⁻¹ differs from the diagonal `prior_variances`."""
        variances = self.inverse[: self.theta.shape[1]].diagonal(axis1=1, axis2=2)
        is_played = (variances != prior_variances).any(axis=1)
        return is_played | (self.pending.counts > 0) if len(self.pending.counts) else is_played


@kernel
def count_model_features(model: Ridge, round_input: Round) -> int:
    """Return how many of the round's `features` the model uses. The last is the intercept."""
    return len(round_input.features) - (not model.has_intercept)


@kernel
def load_context(model: Ridge, round_input: Round) -> None:
    """Prepare the round's context for the predictions below."""
    _load_context(model, model.scaler, round_input)


@kernel
def write_means(model: Ridge, round_input: Round, means: Floats) -> None:
    """Write θᵀx for every arm."""
    _write_means(model, model.scaler, round_input, means)


@kernel
def compute_mean(model: Ridge, round_input: Round, arm: int) -> float:
    """Return θᵀx for one arm."""
    return _compute_product(model, model.scaler, round_input, model.theta[:, arm])


@kernel
def compute_squared_norm(model: Ridge, round_input: Round) -> float:
    """Return xᵀx."""
    return _compute_squared_norm(model, model.scaler, round_input)


@kernel
def compute_deviation(model: Ridge, round_input: Round, arm: int) -> float:
    """Return √(xᵀA⁻¹x) for one arm."""
    return math.sqrt(max(_compute_variance(model, model.scaler, round_input, arm), 0.0))


@vector_kernel
def write_deviations(model: Ridge, round_input: Round, deviations: Floats) -> None:
    """Write √(xᵀA⁻¹x) for every arm, into an array from `allocate_padded`."""
    if is_c_contiguous(model.inverse):
        for arm in range(len(model.inverse)):
            deviations[arm] = compute_deviation(model, round_input, arm)
        return
    x = round_input.features[: count_model_features(model, round_input)]
    feature_major.write_variances(model.inverse, x, deviations)
    for arm in range(len(deviations)):
        deviations[arm] = math.sqrt(max(deviations[arm], 0.0))


@kernel
def observe_context(model: Ridge, round_input: Round) -> bool:
    """Update the scaling, then `load_context`. Return whether the scaling has changed."""
    has_changed = _update_scaling(model.scaler, round_input)
    load_context(model, round_input)
    return has_changed


@vector_kernel
def update_model(model: Ridge, round_input: Round, arm: int, target: float, weight: float) -> None:
    """Add a weighted sample: subtract uuᵀ/(1/weight + xᵀu) from A⁻¹, for u = A⁻¹x."""
    u = model.gain_vector
    _write_gain_vector(model, model.scaler, round_input, arm)
    denominator = 1 / weight + max(_compute_product(model, model.scaler, round_input, u), 0.0)
    step = (target - compute_mean(model, round_input, arm)) / denominator
    for j in range(len(model.theta)):
        model.theta[j, arm] += u[j] * step
    _subtract_outer_product(model, model.scaler, arm, 1 / math.sqrt(denominator))
    model.update_count[0] += 1


@kernel
def inflate_covariance(
    model: Ridge, fraction: float, variance: float, intercept_variance: float
) -> None:
    """Move every A⁻¹ by `fraction` towards a diagonal prior, so that new samples count more."""
    inverse, (d, k) = model.inverse, model.theta.shape
    if is_c_contiguous(inverse):
        arm_major.scale_inverse(inverse, model.pending, 1 - fraction)
    else:
        feature_major.scale_inverse(inverse, 1 - fraction)
    for j in range(d):
        for arm in range(k):
            inverse[arm, j, j] += fraction * (intercept_variance if j == d - 1 else variance)


# These take the model's scaler as an argument, which lets Numba prune one of their branches.


@kernel
def _load_context(model: Ridge, scaler: Any, round_input: Round) -> None:
    if scaler is not None:
        scale_context(scaler, round_input)
        scaler.context[len(model.theta) - 1] = model.has_intercept


@kernel
def _update_scaling(scaler: Any, round_input: Round) -> bool:
    if scaler is None:
        return False
    return update_scaler(scaler, round_input)


@kernel
def _write_means(model: Ridge, scaler: Any, round_input: Round, means: Floats) -> None:
    theta = model.theta
    if scaler is not None:
        for arm in range(len(means)):
            means[arm] = 0.0
        for j in range(len(theta)):
            row, value = theta[j], scaler.context[j]
            for arm in range(len(means) if value != 0 else 0):
                means[arm] += value * row[arm]
        return
    x = round_input.features[: count_model_features(model, round_input)]
    # The first pass takes up to three rows, with a weight of 0 for each missing one.
    head_count = len(x) % 4
    a = x[0] if head_count > 0 else np.uint32(0)
    b, c = x[1] if head_count > 1 else a, x[2] if head_count > 2 else a
    u, v, w = 1.0 * (head_count > 0), 1.0 * (head_count > 1), 1.0 * (head_count > 2)
    for arm in range(len(means)):
        means[arm] = u * theta[a, arm] + v * theta[b, arm] + w * theta[c, arm]
    for index in range(head_count, len(x), 4):
        a, b, c, d = x[index], x[index + 1], x[index + 2], x[index + 3]
        for arm in range(len(means)):
            means[arm] += (theta[a, arm] + theta[b, arm]) + (theta[c, arm] + theta[d, arm])


@kernel
def _compute_product(model: Ridge, scaler: Any, round_input: Round, vector: Floats) -> float:
    """Return xᵀ·vector."""
    if scaler is not None:
        return dense.compute_dot_product(vector, scaler.context)
    total = 0.0
    for index in range(count_model_features(model, round_input)):
        total += vector[round_input.features[index]]
    return total


@kernel
def _compute_squared_norm(model: Ridge, scaler: Any, round_input: Round) -> float:
    if scaler is not None:
        return dense.compute_dot_product(scaler.context, scaler.context)
    return float(count_model_features(model, round_input))


@kernel
def _compute_variance(model: Ridge, scaler: Any, round_input: Round, arm: int) -> float:
    if scaler is not None:
        return dense.compute_quadratic_form(model.inverse[arm], scaler.context)
    x = round_input.features[: count_model_features(model, round_input)]
    if is_c_contiguous(model.inverse):
        return arm_major.compute_variance(model.inverse, model.pending, x, arm)
    return feature_major.compute_quadratic_form(model.inverse, x, arm)


@kernel
def _write_gain_vector(model: Ridge, scaler: Any, round_input: Round, arm: int) -> None:
    if scaler is not None:
        dense.write_product(model.inverse[arm], scaler.context, model.gain_vector)
        return
    x = round_input.features[: count_model_features(model, round_input)]
    if is_c_contiguous(model.inverse):
        arm_major.write_gain_vector(model.inverse, model.pending, x, arm, model.gain_vector)
    else:
        feature_major.write_gain_vector(model.inverse, x, arm, model.gain_vector)


@kernel
def _subtract_outer_product(model: Ridge, scaler: Any, arm: int, scale: float) -> None:
    inverse, u = model.inverse, model.gain_vector
    if scaler is not None:
        dense.subtract_outer_product(inverse[arm], u, scale)
    elif is_c_contiguous(inverse):
        arm_major.subtract_outer_product(inverse, model.pending, arm, u, scale)
    else:
        feature_major.subtract_outer_product(inverse, arm, u, scale, model.nonzero_indices)
