"""MixedEffectsUCB: a Bayesian probit model with an effect for each item and each user."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.context_index import (
    ContextIndex,
    ContextTable,
    allocate_table,
    find_slot,
    get_or_insert_slot,
)
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.picking import Picker
from gorthaur_agents.core.sigmoid import compute_sigmoid
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.linear.hybrid_features import ArmVectors, get_arm_matrix
from gorthaur_gym.compiled import kernel, vector_kernel
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Floats, Ints, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import IntegerRange, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.validation import check_size
from gorthaur_gym.core.warm_start import WarmStartData

_MAX_COMPONENT_COUNT = 31
# The prior variances. Each pair is for an item feature, and for the constant that follows them.
_ITEM_VARIANCE, _CONTEXT_VARIANCE = 0.16, 0.01
_INTERCEPT_VARIANCES, _USER_VARIANCES = (0.05, 1.0), (0.1, 0.2)
_DECISION_SCALE, _ASSUMED_REMAINING_COUNT = 500, 20_000
_PROBIT_TO_LOGIT, _MAX_STANDARD_SCORE = 1.702, 5.0


class Gaussians(NamedTuple):
    """Independent posteriors."""

    means: Floats
    variances: Floats

    def get_parameters(self) -> Parameters:
        return {"means": self.means, "variances": Bounded(self.variances, 0, 1)}


class MixedEffectsState(NamedTuple):
    arms: ArmVectors  # z
    item_effects: Gaussians  # b
    context_weights: Gaussians  # W, by feature; the last row is the intercept
    feature_scales: Floats  # the largest absolute value of each feature so far
    users: ContextIndex
    user_weights: Gaussians  # u, by slot; the extra last row is the prior
    reward_count: Ints  # without the warm start
    picker: Picker
    slate_scores: SlateScores
    alpha: float
    horizon: int  # in decisions; -1 if it is unknown
    weights: Gaussians  # scratch: Wx + u
    shared_variances: Floats  # scratch: of Wx alone
    variances: Floats  # scratch, by arm

    def get_parameters(self) -> Parameters:
        return {
            "arm_transform": self.arms,
            "item_effects": self.item_effects,
            "context_weights": self.context_weights,
            "feature_scales": Bounded(self.feature_scales, 0, 1e150),
            "users": ContextTable(self.users, self.user_weights.get_parameters()),
            "reward_count": self.reward_count,
            "rng": self.picker.rng,
        }


@kernel
def _scale_feature(state: MixedEffectsState, round_input: Round, index: int) -> float:
    value = round_input.values[index]
    return value / max(state.feature_scales[round_input.features[index]], abs(value))


@kernel
def _find_user_slot(state: MixedEffectsState, round_input: Round) -> int:
    """Return the slot of the user, or for a new one of the context, or else -1 for the prior."""
    slot = find_slot(state.users, round_input.user_key)
    return slot if slot >= 0 else find_slot(state.users, round_input.key)


@kernel
def _write_weights(state: MixedEffectsState, round_input: Round) -> None:
    slot, weights = _find_user_slot(state, round_input), state.weights
    for j in range(len(weights.means)):
        weights.means[j], state.shared_variances[j] = state.user_weights.means[slot, j], 0.0
    for index in range(len(round_input.features)):
        feature, value = round_input.features[index], _scale_feature(state, round_input, index)
        for j in range(len(weights.means)):
            weights.means[j] += value * state.context_weights.means[feature, j]
            state.shared_variances[j] += value**2 * state.context_weights.variances[feature, j]
    for j in range(len(weights.means)):
        weights.variances[j] = state.shared_variances[j] + state.user_weights.variances[slot, j]


@kernel
def _predict_latent(state: MixedEffectsState, round_input: Round, arm: int) -> tuple[float, float]:
    """Return the mean of the probit's argument, and its variance with the unit noise."""
    _write_weights(state, round_input)
    mean, variance = state.item_effects.means[arm], 1 + state.item_effects.variances[arm]
    for j in range(len(state.weights.means)):
        mean += state.arms.vectors[arm, j] * state.weights.means[j]
        variance += state.arms.vectors[arm, j] ** 2 * state.weights.variances[j]
    return mean, variance


@kernel
def predict(state: MixedEffectsState, round_input: Round, arm: int) -> float:
    mean, variance = _predict_latent(state, round_input, arm)
    return compute_sigmoid(_PROBIT_TO_LOGIT * mean / math.sqrt(variance))


@vector_kernel
def score(state: MixedEffectsState, round_input: Round) -> None:
    _write_weights(state, round_input)
    scores, variances, vectors = round_input.scores, state.variances, state.arms.vectors
    means, shared_variances = state.weights.means, state.shared_variances
    for arm in range(len(scores)):
        mean, variance = state.item_effects.means[arm], state.item_effects.variances[arm]
        for j in range(len(means) - 1):
            mean += vectors[arm, j] * means[j]
            variance += vectors[arm, j] ** 2 * shared_variances[j]
        scores[arm], variances[arm] = mean, variance
    remaining_count = state.horizon - state.reward_count[0]
    remaining_count = remaining_count if remaining_count >= 0 else _ASSUMED_REMAINING_COUNT
    width = state.alpha * math.sqrt(math.log1p(remaining_count / _DECISION_SCALE))
    offset, factor = means[-1], _PROBIT_TO_LOGIT / math.sqrt(1 + state.weights.variances[-1])
    for arm in range(len(scores)):
        upper_bound = scores[arm] + offset + width * math.sqrt(variances[arm])
        scores[arm] = compute_sigmoid(factor * upper_bound)


@kernel
def _update_gaussian(
    gaussians: Gaussians, index: Any, value: float, step: tuple[float, float]
) -> None:
    """Condition a coefficient of `value` on the reward, given `step` from `learn`."""
    variance = gaussians.variances[index]
    gaussians.means[index] += variance * value * step[0]
    gaussians.variances[index] = variance * (1 - variance * value**2 * step[1])


@kernel
def learn(state: MixedEffectsState, round_input: Round, action: int, reward: float) -> None:
    mean, variance = _predict_latent(state, round_input, action)
    t = min(max(mean / math.sqrt(variance), -_MAX_STANDARD_SCORE), _MAX_STANDARD_SCORE)
    density, probability = math.exp(-t * t / 2) / math.sqrt(math.tau), math.erfc(-t / 2**0.5) / 2
    success, failure = density / probability, density / (1 - probability)
    # The log-likelihood's first and negated second derivative in the latent mean.
    step = (
        (reward * success - (1 - reward) * failure) / math.sqrt(variance),
        (reward * success * (success + t) + (1 - reward) * failure * (failure - t)) / variance,
    )
    _update_gaussian(state.item_effects, action, 1.0, step)
    source_slot = _find_user_slot(state, round_input)
    slot, is_new = get_or_insert_slot(state.users, round_input.user_key)
    vector, user_weights = state.arms.vectors[action], state.user_weights
    for j in range(len(state.weights.means)):
        if is_new:
            user_weights.means[slot, j] = user_weights.means[source_slot, j]
            user_weights.variances[slot, j] = user_weights.variances[-1, j]
        _update_gaussian(user_weights, (slot, j), vector[j], step)
    for index in range(len(round_input.features)):
        feature, value = round_input.features[index], _scale_feature(state, round_input, index)
        for j in range(len(state.weights.means)):
            _update_gaussian(state.context_weights, (feature, j), value * vector[j], step)
        magnitude = abs(round_input.values[index])
        state.feature_scales[feature] = max(state.feature_scales[feature], magnitude)
    state.reward_count[0] += 1


choose, write_probabilities = make_greedy_kernels(score)


@dataclass(eq=False)
class MixedEffectsUCB(CompiledAgent):
    """Finds the popular items of a large catalogue, from few rewards for each.

    An item's reward probability is Φ(b + zᵀ(Wx + u)), for its own effect b, its features z with a
    constant, the context x, the shared weights W and the user's weights u. So a new item starts
    from similar ones, and a click of a user who rarely clicks counts for more. Each parameter has a
    Gaussian posterior. A user is identified by `user_id`, or else by the context.

    Args:
        alpha: With n decisions until the horizon, the agent adds alpha·√ln(1 + n/500) standard
            deviations of b + zᵀWx. Without a horizon, n is 20,000.
        max_users: The number of users stored; the least recently used one is evicted.

    >>> import gorthaur_gym as gg
    >>> agent = MixedEffectsUCB()
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2, arm_features=[[1, 0], [0, 1]]), seed=0)
    >>> _ = agent.fit([[1]] * 200, actions=[0, 1] * 100, rewards=[1, 0] * 100)
    >>> agent.add_arms(2, arm_features=[[0, 1], [1, 0]])
    >>> agent.act([1], mask=[0, 0, 1, 1])
    3

    The updates are those of Graepel, Candela, Borchert and Herbrich, 2010.
    """

    alpha: Annotated[float, NumberRange(0, 100)] = 1.35
    max_users: Annotated[int, IntegerRange(1, 10**9)] = 2**16

    kind = "mixed-effects-ucb"
    search_space: ClassVar[SearchSpace] = {"alpha": Range(0.3, 4.0, log=True)}
    rules = Rules(choose, learn, score, write_probabilities, predict=predict)
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True
    uses_arm_features = True
    """A stack keeps a weight for this agent, so that its ranking of new arms counts."""

    def new_state(self, problem: Problem, rng: Generator) -> MixedEffectsState:
        source, arm_count = get_arm_matrix(problem), problem.n_arms
        size, max_users = min(source.shape[1], _MAX_COMPONENT_COUNT) + 1, int(self.max_users)
        check_size(
            f"{self.name} with {problem.n_features:,} features, {arm_count:,} arms and "
            f"max_users={max_users:,}",
            16 * (size + 4) * (problem.n_features + arm_count + max_users),
        )
        context_weights = Gaussians(*np.zeros((2, problem.n_features + 1, size)))
        context_weights.variances[:] = _CONTEXT_VARIANCE
        context_weights.variances[-1] = np.repeat(_INTERCEPT_VARIANCES, (size - 1, 1))
        user_weights = Gaussians(*allocate_table((2, max_users + 1, size), float))
        user_weights.variances[-1] = np.repeat(_USER_VARIANCES, (size - 1, 1))
        return MixedEffectsState(
            ArmVectors.create(source, size - 1),
            Gaussians(np.zeros(arm_count), np.full(arm_count, _ITEM_VARIANCE)),
            context_weights,
            np.zeros(problem.n_features + 1),
            ContextIndex.create(max_users),
            user_weights,
            np.zeros(1, np.int64),
            Picker.new(rng),
            SlateScores.create(arm_count),
            float(self.alpha),
            horizon=problem.decision_count or -1,
            weights=Gaussians(*np.zeros((2, size))),
            shared_variances=np.zeros(size),
            variances=np.zeros(arm_count),
        )

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        active_mask = self.runtime.buffers.active_mask
        self.state.arms.update_arms(self.problem, active_mask, added_arms, retired_arms)

    def _learn_warm_start(self, data: WarmStartData) -> None:
        super()._learn_warm_start(data)
        self.state.reward_count[:] = 0
