"""Hybrid LinUCB: upper confidence bounds over a linear model that arms share through features."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.picking import (
    Picker,
    TieRule,
)
from gorthaur_agents.core.slate_scores import (
    SlateScores,
    find_bounded_arm,
    pick_from_slate_scores,
    resume_slate,
    set_exact_score,
    summarize_scores,
)
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.linear.base import Alpha, RidgePenalty
from gorthaur_agents.linear.dense import compute_dot_product, compute_quadratic_form
from gorthaur_agents.linear.exploration import (
    Exploration,
    add_observations,
    compute_data_sufficiency,
)
from gorthaur_agents.linear.hybrid_features import ArmVectors, get_arm_matrix
from gorthaur_agents.linear.hybrid_ridge import (
    HybridRidge,
    compute_prior_variance,
    contract_context,
    predict_mean,
    update_hybrid_model,
    write_predictions,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Floats, Ints, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import IntegerRange, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.validation import check_size
from gorthaur_gym.core.warm_start import MAX_WARM_START_PAIRS

# An update is quadratic in the first count, and an arm's score in the second.
_MAX_AUTO_COEFFICIENT_COUNT, _MAX_AUTO_COMPONENT_COUNT = 1024, 31
# The "auto" penalties if arms have features and almost no samples of their own.
_MAX_ARM_RIDGE, _MAX_ARM_INTERCEPT_RIDGE = 1000.0, 50.0
# A check for shifted arm features reads all active arms, so it runs only this often per turnover.

ArmPenalty = Annotated[float | str, NumberRange(1e-6, keywords=("auto",))]
_WARM_START_OPERATION_COUNT = 12 * 10**9  # a few CPU seconds


class HybridLinUCBState(NamedTuple):
    model: HybridRidge
    picker: Picker
    exploration: Exploration
    slate_scores: SlateScores
    means: Floats  # scratch
    variances: Floats  # scratch: xᵀA⁻¹x of each arm

    def get_parameters(self) -> Parameters:
        return {"model": self.model, "exploration": self.exploration, "rng": self.picker.rng}


@kernel
def _predict_arms(state: HybridLinUCBState, round_input: Round) -> None:
    contract_context(state.model, round_input)
    write_predictions(state.model, round_input.offered, state.means, state.variances)


@kernel
def _compute_score(state: HybridLinUCBState, arm: int, prior_variance: float) -> float:
    model, variance = state.model, state.variances[arm]
    shared_variance = compute_quadratic_form(model.context_covariance, model.arms.vectors[arm])
    variance += min(variance / prior_variance, 1.0) ** 2 * max(shared_variance, 0.0)
    return state.means[arm] + state.exploration.coefficient[0] * math.sqrt(variance)


@kernel
def score(state: HybridLinUCBState, round_input: Round) -> None:
    """Score the available arms."""
    _predict_arms(state, round_input)
    prior_variance = compute_prior_variance(state.model)
    for arm in range(len(round_input.scores)):
        is_offered = round_input.offered[arm]
        round_input.scores[arm] = _compute_score(state, arm, prior_variance) if is_offered else 0.0


@kernel
def _write_upper_bounds(state: HybridLinUCBState, round_input: Round) -> None:
    covariance, slate_scores = state.model.context_covariance, state.slate_scores
    squared_norm = 0.0  # the Frobenius norm bounds the eigenvalues of C
    for row in range(len(covariance)):
        squared_norm += compute_dot_product(covariance[row], covariance[row])
    max_eigenvalue, squared_norms = math.sqrt(squared_norm), state.model.arms.squared_norms
    alpha = state.exploration.coefficient[0]
    for arm in range(len(state.means)):
        max_variance = state.variances[arm] + max_eigenvalue * squared_norms[arm]
        slate_scores.scores[arm] = state.means[arm] + alpha * math.sqrt(max_variance)
    for block in range(len(slate_scores.bound_bits)):
        slate_scores.bound_bits[block] = ~np.uint64(0)
    summarize_scores(slate_scores, round_input)


@kernel
def choose(state: HybridLinUCBState, round_input: Round) -> int:
    """Return the arg max of `score`, without computing zᵀCz for arms that cannot win."""
    if not resume_slate(state.slate_scores, round_input):
        _predict_arms(state, round_input)
        _write_upper_bounds(state, round_input)
    prior_variance = compute_prior_variance(state.model)
    while True:
        arm = find_bounded_arm(state.slate_scores)
        if arm < 0:
            return pick_from_slate_scores(state.picker, state.slate_scores, round_input)
        set_exact_score(state.slate_scores, arm, _compute_score(state, arm, prior_variance))


_, write_probabilities = make_greedy_kernels(score)


@kernel
def learn(state: HybridLinUCBState, round_input: Round, action: int, reward: float) -> None:
    update_hybrid_model(state.model, round_input, action, reward)
    add_observations(state.exploration, 1, reward, compute_prior_variance(state.model))


@kernel
def predict(state: HybridLinUCBState, round_input: Round, arm: int) -> float:
    return predict_mean(state.model, round_input, arm)


@dataclass(eq=False)
class HybridLinUCB(CompiledAgent):
    """Plays the highest zᵀWx + θᵀx + α·√(xᵀA⁻¹x + ρ²·zᵀCz), for the arm's features z.

    All arms share W, each has its own θ, and both solve one ridge regression exactly. A is the
    arm's penalized Σxxᵀ, C is the covariance of Wx, and ρ is the ratio of xᵀA⁻¹x to its initial
    value. The square root is the paper's for an unplayed arm. For a played arm it approximates the
    paper's, whose cost is quadratic in the size of W. z is a constant 1 and the problem's
    `arm_features`, or else its `arm_categories`, if it has either.

    Args:
        alpha: α, the exploration coefficient. "auto" is that of `LinUCB`, with ‖x‖² as the initial
            xᵀA⁻¹x, and at most (1 + s)/2 with features.
        ridge: The L2 penalty of W.
        arm_ridge: The L2 penalty of θ's context coefficients. "auto" is 1 without features, or
            else 1000^(1 − s), for s = min(1, T/(8·k·p)), T rounds, k arms and p entries of θ.
        arm_intercept_ridge: That of θ's intercept. "auto" is likewise 1 or 50^(1 − s).
        component_count: The maximum count of arm features; more are projected onto this many
            principal components. None is at most 31, and keeps W within 1,024 coefficients.
        ties: "random", or "first" for the lowest arm index.

    >>> import gorthaur_gym as gg
    >>> agent = HybridLinUCB(alpha=0)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2, arm_features=[[1, 0], [0, 1]]), seed=0)
    >>> _ = agent.fit([[1]] * 200, actions=[0, 1] * 100, rewards=[1, 0] * 100)
    >>> agent.add_arms(2, arm_features=[[0, 1], [1, 0]])
    >>> agent.act([1], mask=[0, 0, 1, 1])
    3

    Li, Chu, Langford and Schapire, 2010, Algorithm 2.
    """

    alpha: Alpha = "auto"
    ridge: RidgePenalty = 20.0
    arm_ridge: ArmPenalty = "auto"
    arm_intercept_ridge: ArmPenalty = "auto"
    component_count: Annotated[int | None, IntegerRange(0, optional=True)] = None
    ties: TieRule = "random"

    kind = "hybrid-linucb"
    search_space: ClassVar[SearchSpace] = {
        "alpha": Range(0.01, 4.0, log=True),
        "ridge": Range(1.0, 300.0, log=True),
        "arm_ridge": Range(0.3, 300.0, log=True),
    }
    rules = Rules(choose, learn, score, write_probabilities, predict=predict)
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True
    uses_arm_features = True
    """A stack keeps a weight for this agent, so that its ranking of new arms counts."""

    @property
    def max_warm_start_pairs(self) -> int:  # type: ignore[override]
        """The sample size of a warm start, given that an update is quadratic in the size of W."""
        problem = self.problem
        available_count = get_arm_matrix(problem).shape[1]
        component_count = min(self._get_max_component_count(problem), available_count)
        coefficient_count = (problem.n_features + 1) * (component_count + 1)
        return min(_WARM_START_OPERATION_COUNT // coefficient_count**2, MAX_WARM_START_PAIRS)

    def new_state(self, problem: Problem, rng: Generator) -> HybridLinUCBState:
        source = get_arm_matrix(problem)
        component_count = min(self._get_max_component_count(problem), source.shape[1])
        check_size(
            f"a shared model of {problem.n_features:,} features and "
            f"component_count={component_count:,}",
            8 * ((problem.n_features + 1) * (component_count + 1)) ** 2,
        )
        # With arm features each reward informs all arms, so scarce rounds need less exploration.
        max_alpha = (1 + compute_data_sufficiency(problem)) / 2 if component_count else 1.0
        arms = ArmVectors.create(source, component_count)
        penalties = self._resolve_arm_penalties(problem, has_features=component_count > 0)
        return HybridLinUCBState(
            HybridRidge.create(problem, arms, self.ridge, penalties),
            Picker.new(rng, self.ties),
            Exploration.create(self.alpha, problem, max_alpha),
            SlateScores.create(problem.n_arms),
            means=np.zeros(problem.n_arms),
            variances=np.zeros(problem.n_arms),
        )

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        active_mask = self.runtime.buffers.active_mask
        self.state.model.arms.update_arms(self.problem, active_mask, added_arms, retired_arms)

    def _get_max_component_count(self, problem: Problem) -> int:
        if self.component_count is not None:
            return int(self.component_count)
        vector_size = max(_MAX_AUTO_COEFFICIENT_COUNT // (problem.n_features + 1), 1)
        return min(vector_size - 1, _MAX_AUTO_COMPONENT_COUNT)

    def _resolve_arm_penalties(self, problem: Problem, has_features: bool) -> Floats:
        """Return the penalty of each entry of θ. Arms with few samples rely on W instead."""
        exponent = 1 - compute_data_sufficiency(problem) if has_features else 0

        def resolve_penalty(setting: float | str, maximum: float) -> float:
            return maximum**exponent if setting == "auto" else float(setting)

        return np.append(
            np.full(problem.n_features, resolve_penalty(self.arm_ridge, _MAX_ARM_RIDGE)),
            resolve_penalty(self.arm_intercept_ridge, _MAX_ARM_INTERCEPT_RIDGE),
        )
