"""The joint ridge regression r ≈ zᵀWx + θᵀx, with one W and a θ for each arm.

Eliminating θ leaves two recursive least-squares problems. Each arm has a ridge model that ignores
W, with A = D + Σxxᵀ for the diagonal penalty D, and the solution θ₀. The joint prediction is
θ₀ᵀx + zᵀWx̃, where x̃ = DA⁻¹x is the part of x that the arm's own samples leave undetermined.
W is a regression on z ⊗ x̃ with the sample weight 1/(1 + xᵀA⁻¹x). An unplayed arm has x̃ = x.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_agents.linear import dense
from gorthaur_agents.linear.hybrid_features import ArmVectors
from gorthaur_agents.linear.ridge import Ridge, load_context, observe_context, update_model
from gorthaur_gym.compiled import VECTOR_WIDTH, allocate_padded, kernel, simd
from gorthaur_gym.compiled.round import Bits, Floats, Round
from gorthaur_gym.core.agent import Problem


class HybridRidge(NamedTuple):
    arms: ArmVectors
    disjoint: Ridge
    penalties: Floats  # the diagonal of D
    is_played: Bits
    weights: Floats  # W, as [component, feature]
    covariance: Floats  # Σ, of W flattened
    context: Floats  # x: the output buffer of the scaler of `disjoint`
    context_weights: Floats  # scratch: Wx
    context_covariance: Floats  # scratch: C, the covariance of Wx
    regressor: Floats  # scratch: z ⊗ x̃
    gain_vector: Floats  # scratch: a product with Σ

    @classmethod
    def create(
        cls, problem: Problem, arms: ArmVectors, shared_penalty: float, penalties: Floats
    ) -> HybridRidge:
        d, m = problem.n_features + 1, arms.projection.shape[1] + 1
        # The layout for real contexts has dense rows of A⁻¹, and passes binary features through.
        disjoint: Any = Ridge.create(
            Problem(problem.n_features, problem.n_arms, context_type="real"), 1.0, True
        )
        model = cls(
            arms,
            disjoint,
            penalties=allocate_padded(d),
            is_played=np.zeros(problem.n_arms, np.int8),
            weights=allocate_padded(m, d),
            covariance=allocate_padded(m * d, m * d),
            context=disjoint.scaler.context,
            context_weights=allocate_padded(m),
            context_covariance=allocate_padded(m, m),
            regressor=allocate_padded(m * d),
            gain_vector=allocate_padded(m * d),
        )
        model.covariance[range(m * d), range(m * d)] = 1 / shared_penalty
        model.set_penalties(penalties)
        return model

    def set_penalties(self, penalties: Floats) -> None:
        """Set D in an untrained model."""
        d = len(self.disjoint.theta)
        self.penalties[:d] = penalties
        self.disjoint.inverse[:, range(d), range(d)] = 1 / self.penalties[:d]

    def get_parameters(self) -> Parameters:
        d, m = len(self.disjoint.theta), len(self.weights)
        return {
            "arm_transform": self.arms,
            "disjoint": self.disjoint,
            "penalties": Bounded(self.penalties[:d], 1e-6, np.inf),
            "is_played": Bounded(self.is_played, 0, 1),
            "weights": self.weights[:, :d],
            "covariance": self.covariance[:, : m * d],
        }

    def set_parameters(self, stored: Parameters) -> None:
        self.set_penalties(stored["penalties"])  # added arms get the D of the existing ones
        import_parameters(self.get_parameters(), stored)


@kernel
def contract_context(model: HybridRidge, round_input: Round) -> None:
    """Load x, and write Wx and C, after which an unplayed arm's cost is independent of x."""
    load_context(model.disjoint, round_input)
    x, row, d, m = model.context, model.gain_vector, len(model.disjoint.theta), len(model.weights)
    for i in range(m):
        model.context_weights[i] = dense.compute_dot_product(model.weights[i], x)
        dense.write_product(model.covariance[i * d : (i + 1) * d], x, row)
        for j in range(i + 1):
            entry = dense.compute_dot_product(row[j * d : (j + 1) * d], x)
            model.context_covariance[i, j] = model.context_covariance[j, i] = entry


@kernel
def compute_prior_variance(model: HybridRidge) -> float:
    """Return xᵀD⁻¹x, which is xᵀA⁻¹x for an unplayed arm."""
    variance = 0.0
    for j in range(len(model.disjoint.theta)):
        variance += model.context[j] ** 2 / model.penalties[j]
    return variance


@kernel
def write_predictions(model: HybridRidge, mask: Bits, means: Floats, variances: Floats) -> None:
    """Write the mean and xᵀA⁻¹x of each arm in `mask`, after `contract_context`."""
    prior_variance, vectors = compute_prior_variance(model), model.arms.vectors
    for arm in range(len(mask)):
        if not mask[arm]:
            continue
        if model.is_played[arm]:
            means[arm], variances[arm] = _predict_arm(model, arm)
            continue
        mean = simd.broadcast(0.0)
        for start in range(0, vectors.shape[1], VECTOR_WIDTH):
            weights = simd.load(model.context_weights, start)
            mean = simd.multiply_add(mean, simd.load(vectors[arm], start), weights)
        means[arm], variances[arm] = simd.sum_lanes(mean), prior_variance


@kernel
def predict_mean(model: HybridRidge, round_input: Round, arm: int) -> float:
    load_context(model.disjoint, round_input)
    return _predict_arm(model, arm)[0]


@kernel
def update_hybrid_model(model: HybridRidge, round_input: Round, arm: int, reward: float) -> None:
    observe_context(model.disjoint, round_input)
    mean, variance = _predict_arm(model, arm)
    update_gain, d, m = model.gain_vector, len(model.disjoint.theta), len(model.weights)
    arm_gain, z = model.disjoint.gain_vector, model.arms.vectors[arm]
    dense.write_product(model.disjoint.inverse[arm], model.context, arm_gain)
    for i in range(m):
        for j in range(d):
            model.regressor[i * d + j] = z[i] * model.penalties[j] * arm_gain[j]
    dense.write_product(model.covariance, model.regressor, update_gain)
    denominator = 1 + variance + max(dense.compute_dot_product(model.regressor, update_gain), 0.0)
    step = (reward - mean) / denominator
    for i in range(m):
        for j in range(d):
            model.weights[i, j] += step * update_gain[i * d + j]
    dense.subtract_outer_product(model.covariance, update_gain, 1 / math.sqrt(denominator))
    update_model(model.disjoint, round_input, arm, reward, 1.0)
    model.is_played[arm] = 1


@kernel
def _predict_arm(model: HybridRidge, arm: int) -> tuple[float, float]:
    """Return θ₀ᵀx + zᵀWx̃ and xᵀA⁻¹x."""
    x, z, zeros = model.context, model.arms.vectors[arm], simd.broadcast(0.0)
    inverse, theta, mean, variance = model.disjoint.inverse[arm], model.disjoint.theta, zeros, zeros
    for start in range(0, len(x), VECTOR_WIDTH):
        gain = _multiply_columns(inverse, x, start)
        undetermined = simd.multiply_add(zeros, gain, simd.load(model.penalties, start))
        mean = simd.multiply_add(mean, undetermined, _multiply_columns(model.weights, z, start))
        variance = simd.multiply_add(variance, gain, simd.load(x, start))
    total = simd.sum_lanes(mean)
    for j in range(len(theta)):
        if x[j] != 0:
            total += x[j] * theta[j, arm]
    return total, max(simd.sum_lanes(variance), 0.0)


@kernel
def _multiply_columns(matrix: Floats, vector: Floats, start: int) -> Any:
    """Return vectorᵀ·matrix[:, start : start + VECTOR_WIDTH]."""
    total = simd.broadcast(0.0)
    for j in range(len(matrix)):
        if vector[j] != 0:
            total = simd.multiply_add(total, simd.load(matrix[j], start), simd.broadcast(vector[j]))
    return total
