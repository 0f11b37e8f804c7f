"""A Gaussian factor model of rewards: conditioning on a history, and online learning.

A user with context x has factors z ~ N(Bᵀx, I). The user's expected reward for item i is
mᵢ + wᵢᵀz + a residual, and each observed reward adds noise. The residual and the noise are
independent, and each has variance `noise_variance`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.collaborative.cholesky import (
    add_scaled_vector,
    factorize_cholesky,
    solve_cholesky,
)
from gorthaur_agents.collaborative.warm_start import (
    compute_item_totals,
    fit_context_weights,
    fit_factors,
)
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.core.user_rows import UserRows, find_row
from gorthaur_agents.linear.dense import compute_dot_product
from gorthaur_gym.compiled import VECTOR_WIDTH, allocate_padded, simd
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.warm_start import WarmStartData

_INITIAL_LOADING_NORM = 0.05  # zero loadings have a zero gradient
# The weights of the priors, as counts of observations.
_MEAN_PRIOR_COUNT, _LOADING_PRIOR_COUNT, _CONTEXT_PRIOR_COUNT = 1.0, 15.0, 100.0
_CONTEXT_OFFSET_PRIOR_COUNT = 5.0


class FactorModel(NamedTuple):
    item_means: Floats  # m
    loadings: Floats  # w, by item
    item_counts: Floats  # the observations that each item's parameters were estimated from
    context_weights: Floats  # B, by feature; the last row is the intercept
    feature_counts: Floats  # likewise for each row of B
    feature_scales: Floats  # the largest absolute value of each feature so far
    noise_variance: float
    # Scratch buffers. `condition_on_history` writes the first two.
    user_factors: Floats  # the posterior mean of z
    precision_factor: Floats  # the Cholesky factor of the posterior precision of z
    conditioned_keys: NDArray[np.uint64]  # their history's key, or 0 once outdated, and context key
    gain: Floats  # the posterior covariance of z, times the rewarded item's loadings

    @classmethod
    def create(cls, problem: Problem, rank: int, noise_variance: float) -> FactorModel:
        item_count, feature_count = problem.n_arms, problem.n_features + 1
        # With a constant seed, `add_arms` is reproducible.
        rng = np.random.default_rng(0)
        loadings = allocate_padded(item_count, rank)
        loadings[:, :rank] = rng.normal(0, _INITIAL_LOADING_NORM / rank**0.5, (item_count, rank))
        loadings[:, 0] = _INITIAL_LOADING_NORM  # initially, the user's overall reward rate
        return cls(
            item_means=np.full(item_count, 0.5),
            loadings=loadings,
            item_counts=np.zeros(item_count),
            context_weights=allocate_padded(feature_count, rank),
            feature_counts=np.zeros(feature_count),
            feature_scales=np.zeros(feature_count),
            noise_variance=noise_variance,
            user_factors=allocate_padded(rank),
            precision_factor=allocate_padded(rank, rank),
            conditioned_keys=np.zeros(2, np.uint64),
            gain=allocate_padded(rank),
        )

    def get_parameters(self) -> Parameters:
        rank = len(self.precision_factor)
        return {
            "item_means": self.item_means,
            "loadings": self.loadings[:, :rank],
            "item_counts": Bounded(self.item_counts),
            "context_weights": self.context_weights[:, :rank],
            "feature_counts": Bounded(self.feature_counts),
            "feature_scales": self.feature_scales,
        }

    def fit_items(self, data: WarmStartData) -> Floats:
        """Replace the items' parameters with estimates from `data`. Return its rows' factors."""
        reward_sums, self.item_counts[:] = compute_item_totals(data)
        self.item_means[:] = (reward_sums + _MEAN_PRIOR_COUNT / 2) / (
            self.item_counts + _MEAN_PRIOR_COUNT
        )
        user_factors, loadings = fit_factors(data, len(self.precision_factor))
        self.loadings[:, : loadings.shape[1]] = loadings
        return user_factors

    def fit(self, data: WarmStartData) -> None:
        """Replace all parameters with estimates from `data`."""
        user_factors = self.fit_items(data)
        contexts = np.array(data.contexts, np.float64)
        scales = np.abs(contexts).max(axis=0)
        contexts /= np.where(scales > 0, scales, 1)
        self.feature_scales[:] = np.append(scales, 1)
        self.feature_counts[:] = np.append((contexts**2).sum(axis=0), len(contexts))
        weights = fit_context_weights(contexts, user_factors, _CONTEXT_PRIOR_COUNT)
        self.context_weights[:, : weights.shape[1]] = weights


@kernel
def _scale_feature(model: FactorModel, round_input: Round, index: int) -> float:
    """Return the value of the context's `index`-th non-zero feature, scaled to [−1, 1]."""
    feature, value = round_input.features[index], round_input.values[index]
    return value / max(model.feature_scales[feature], abs(value))


@kernel
def _compute_entry_precision(model: FactorModel, reward_count: float) -> float:
    """Return the precision of the mean of `reward_count` rewards, given the user's factors."""
    return reward_count / ((reward_count + 1) * model.noise_variance)


@kernel
def _predict_from_factors(model: FactorModel, factors: Floats, item: int) -> float:
    loadings, total = model.loadings[item], simd.broadcast(0.0)
    for start in range(0, len(factors), VECTOR_WIDTH):
        total = simd.multiply_add(total, simd.load(loadings, start), simd.load(factors, start))
    return model.item_means[item] + simd.sum_lanes(total)


@kernel
def _write_prior_factors(model: FactorModel, round_input: Round, factors: Floats) -> None:
    """Write Bᵀx to `factors`."""
    for start in range(0, len(factors), VECTOR_WIDTH):
        simd.store(factors, start, simd.broadcast(0.0))
    for index in range(len(round_input.features)):
        weights = model.context_weights[round_input.features[index]]
        add_scaled_vector(factors, _scale_feature(model, round_input, index), weights, 0)


@kernel
def condition_on_history(
    model: FactorModel, histories: UserRows, round_input: Round, history_key: Any
) -> None:
    """Write the posterior of the user's factors: P = I + Σpwwᵀ and z = P⁻¹(Bᵀx + Σp(r − m)w)."""
    keys, factors, precision = model.conditioned_keys, model.user_factors, model.precision_factor
    if keys[0] == history_key and keys[1] == round_input.key:
        return
    keys[0], keys[1] = history_key, round_input.key
    for i in range(len(precision)):
        for start in range(0, len(factors), VECTOR_WIDTH):
            simd.store(precision[i], start, simd.broadcast(0.0))
    for i in range(len(precision)):
        precision[i, i] = 1.0
    _write_prior_factors(model, round_input, factors)
    for index in range(*find_row(histories, history_key)):
        entry = histories.entries[index]
        weight, loadings = _compute_entry_precision(model, entry.count), model.loadings[entry.arm]
        deviation = entry.mean_reward - model.item_means[entry.arm]
        add_scaled_vector(factors, weight * deviation, loadings, 0)
        for i in range(len(precision)):
            add_scaled_vector(precision[i], weight * loadings[i], loadings, i)
    factorize_cholesky(precision)
    solve_cholesky(precision, factors)


@kernel
def write_expected_rewards(
    model: FactorModel, histories: UserRows, round_input: Round, history_key: Any, items: Any
) -> None:
    """Write the posterior means given the history of `history_key` to the scores.

    Only those in the range `items`, a start and a stop, are valid afterwards.
    """
    condition_on_history(model, histories, round_input, history_key)
    scores, factors = round_input.scores, model.user_factors
    for item in range(*items):
        scores[item] = _predict_from_factors(model, factors, item)
    if history_key != round_input.key:
        _add_context_offsets(model, histories, round_input)
    for index in range(*find_row(histories, history_key)):  # other items' residuals have mean 0
        entry = histories.entries[index]
        scores[entry.arm] += (
            (entry.mean_reward - scores[entry.arm]) * entry.count / (entry.count + 1.0)
        )


@kernel
def _add_context_offsets(model: FactorModel, histories: UserRows, round_input: Round) -> None:
    """Add the evidence of the repeats in the context's history, which the model has not learned."""
    start, stop = find_row(histories, round_input.key)
    if stop > start:
        _write_prior_factors(model, round_input, model.gain)
    for index in range(start, stop):
        entry = histories.entries[index]
        weight = (entry.count - 1) / (entry.count - 1 + _CONTEXT_OFFSET_PRIOR_COUNT)
        offset = entry.mean_reward - _predict_from_factors(model, model.gain, entry.arm)
        round_input.scores[entry.arm] += weight * offset


@kernel
def update_model(
    model: FactorModel, histories: UserRows, round_input: Round, item: int, reward: float
) -> None:
    """Take a gradient step on the predictive log-likelihood of a user's first reward for `item`.

    Each parameter's step size is the inverse of its observation count, including its prior's.
    """
    condition_on_history(model, histories, round_input, round_input.user_key)
    factors, gain, loadings = model.user_factors, model.gain, model.loadings[item]
    for i in range(len(gain)):
        gain[i] = loadings[i]
    solve_cholesky(model.precision_factor, gain)
    step = _compute_loading_step(model, item)
    squared_gain = compute_dot_product(gain, gain)
    # The last two terms are the parameters' uncertainty, which keeps the steps from overshooting.
    variance = (
        2 * model.noise_variance
        + compute_dot_product(gain, loadings)
        + step * compute_dot_product(factors, factors)
        + squared_gain * _compute_context_variance(model, round_input)
    )
    mean_gradient = (reward - _predict_from_factors(model, factors, item)) / variance
    variance_gradient = mean_gradient**2 - 1 / variance  # twice the derivative

    _update_history_items(model, histories, round_input, mean_gradient, variance_gradient)
    _update_context_weights(model, round_input, mean_gradient, squared_gain / variance)
    add_scaled_vector(loadings, step * mean_gradient, factors, 0)
    add_scaled_vector(loadings, step * variance_gradient, gain, 0)
    model.item_counts[item] += 1
    mean_step = 2 * model.noise_variance / (model.item_counts[item] + _MEAN_PRIOR_COUNT)
    model.item_means[item] += mean_step * mean_gradient


@kernel
def _compute_loading_step(model: FactorModel, item: int) -> float:
    return 2 * model.noise_variance / (model.item_counts[item] + _LOADING_PRIOR_COUNT)


@kernel
def _compute_context_variance(model: FactorModel, round_input: Round) -> float:
    """Return the variance of each entry of Bᵀx that is due to the uncertainty of B."""
    variance = 0.0
    for index in range(len(round_input.features)):
        count = model.feature_counts[round_input.features[index]] + _CONTEXT_PRIOR_COUNT
        variance += _scale_feature(model, round_input, index) ** 2 / count
    return variance


@kernel
def _update_history_items(
    model: FactorModel,
    histories: UserRows,
    round_input: Round,
    mean_gradient: float,
    variance_gradient: float,
) -> None:
    """Update the user's earlier items, which affect the prediction through the posterior of z."""
    for index in range(*find_row(histories, round_input.user_key)):
        entry = histories.entries[index]
        item, weight = entry.arm, _compute_entry_precision(model, entry.count)
        loadings, step = model.loadings[item], _compute_loading_step(model, item)
        residual = entry.mean_reward - _predict_from_factors(model, model.user_factors, item)
        # The derivative of the prediction with respect to this entry's mean reward.
        influence = weight * compute_dot_product(loadings, model.gain)
        gain_coefficient = mean_gradient * weight * residual - variance_gradient * influence
        add_scaled_vector(loadings, step * gain_coefficient, model.gain, 0)
        add_scaled_vector(loadings, -step * mean_gradient * influence, model.user_factors, 0)
        model.item_means[item] -= step * mean_gradient * influence


@kernel
def _update_context_weights(
    model: FactorModel, round_input: Round, mean_gradient: float, information: float
) -> None:
    """Update B. `information` is the reward's Fisher information about Bᵀx."""
    for index in range(len(round_input.features)):
        feature, value = round_input.features[index], _scale_feature(model, round_input, index)
        magnitude = abs(round_input.values[index])
        model.feature_scales[feature] = max(model.feature_scales[feature], magnitude)
        step = 1 / (model.feature_counts[feature] + _CONTEXT_PRIOR_COUNT)
        add_scaled_vector(
            model.context_weights[feature], step * value * mean_gradient, model.gain, 0
        )
        model.feature_counts[feature] += value**2 * information
