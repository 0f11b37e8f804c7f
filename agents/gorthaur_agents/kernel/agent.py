"""KernelUCB: upper confidence bounds over a Gaussian process for each arm."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.picking import (
    TIE_TOLERANCE,
    Picker,
    TieRule,
    pick_best,
)
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.kernel.gaussian_process import (
    MIN_NOISE_SETTING,
    bound_deviation,
    index_point,
    predict_deviation,
    predict_mean,
)
from gorthaur_agents.kernel.regression import KernelRegression, load_context, update_model
from gorthaur_agents.linear.base import Alpha
from gorthaur_agents.linear.exploration import Exploration, add_observations
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import IntegerRange, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace

_MAX_AUTO_ALPHA = 0.6
_COUNT_OFFSET = 0.1  # keeps the score of an unplayed arm finite


class KernelUCBState(NamedTuple):
    model: KernelRegression
    picker: Picker
    exploration: Exploration

    def get_parameters(self) -> Parameters:
        return {"model": self.model, "exploration": self.exploration, "rng": self.picker.rng}


@kernel
def _write_base_scores(state: KernelUCBState, round_input: Round) -> tuple[int, float]:
    """Write the scores without their σ term. Return the greedy arm and the coefficient of σ."""
    load_context(state.model, round_input)
    processes, scores = state.model.processes, round_input.scores
    summary, greedy_arm, best_mean = index_point(processes), 0, -np.inf
    for arm in range(len(scores)):
        scores[arm] = predict_mean(processes, arm, summary)
        if round_input.offered[arm] and scores[arm] > best_mean:
            greedy_arm, best_mean = arm, scores[arm]
    alpha = state.exploration.coefficient[0]
    width = alpha * state.model.amplitude[0] * (1 - min(max(best_mean, 0.0), 1.0))
    log_count = math.log(state.model.observation_count[0] + 1)
    for arm in range(len(scores)):
        count_term = math.sqrt(log_count / (state.model.pull_counts[arm] + _COUNT_OFFSET))
        scores[arm] += width * count_term
    return greedy_arm, width


@kernel
def score(state: KernelUCBState, round_input: Round) -> None:
    _, width = _write_base_scores(state, round_input)
    for arm in range(len(round_input.scores)):
        round_input.scores[arm] += width * predict_deviation(state.model.processes, arm)


@kernel
def choose(state: KernelUCBState, round_input: Round) -> int:
    """Return the arg max of `score`, without computing the deviation of arms that cannot win."""
    greedy_arm, width = _write_base_scores(state, round_input)
    processes, scores = state.model.processes, round_input.scores
    best_score, is_greedy_exact = scores[greedy_arm], False
    for arm in range(len(scores)):
        if arm == greedy_arm or not round_input.offered[arm]:
            continue
        upper_bound = scores[arm] + width * bound_deviation(processes, arm) + 2 * TIE_TOLERANCE
        if upper_bound >= best_score and not is_greedy_exact:
            scores[greedy_arm] += width * predict_deviation(processes, greedy_arm)
            best_score, is_greedy_exact = scores[greedy_arm], True
        if upper_bound >= best_score:
            scores[arm] += width * predict_deviation(processes, arm)
            best_score = max(best_score, scores[arm])
    return pick_best(state.picker, round_input)


@kernel
def learn(state: KernelUCBState, round_input: Round, action: int, reward: float) -> None:
    update_model(state.model, round_input, action, reward)
    add_observations(state.exploration, 1, reward, 1.0)


_, write_probabilities = make_greedy_kernels(score)


@kernel
def predict(state: KernelUCBState, round_input: Round, arm: int) -> float:
    load_context(state.model, round_input)
    return predict_mean(state.model.processes, arm, index_point(state.model.processes))


@dataclass(eq=False)
class KernelUCB(CompiledAgent):
    """Learns non-linear rewards with a sparse Gaussian process for each arm.

    It plays the highest μ + α·s·(1 − μ*)·(σ + √(ln(t + 1)/(n + 0.1))). μ and σ are the arm's
    posterior mean and standard deviation, n is its count of the t observations, and s ≤ 1 is the
    fitted amplitude of the rewards. μ* is the highest available mean, clipped to [0, 1], so that
    1 − μ* is the most that exploration can gain.

    Args:
        alpha: α, the exploration coefficient. "auto" is that of `LinUCB` for ‖x‖ = 1, up to 0.6.
        landmarks: The maximum count of contexts that represent each arm's posterior.
        noise: The noise variance relative to the kernel, or "auto" for maximum likelihood.
        ties: "random", or "first" for the lowest arm index.

    >>> import gorthaur_gym as gg
    >>> agent = KernelUCB()
    >>> agent.reset(gg.Problem(n_features=2, n_arms=2), seed=0)
    >>> contexts = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> for context in contexts * 10:
    ...     action = agent.act(context)
    ...     agent.observe(context, action, reward=action == context[0] ^ context[1])
    >>> [agent.act(context) for context in contexts]
    [0, 1, 1, 0]

    After Valko, Korda, Munos, Flaounas and Cristianini, 2013, and Csató and Opper, 2002.
    """

    alpha: Alpha = "auto"
    landmarks: Annotated[int, IntegerRange()] = 128
    noise: Annotated[float | str, NumberRange(MIN_NOISE_SETTING, keywords=("auto",))] = "auto"
    ties: TieRule = "random"

    kind = "kernel-ucb"
    search_space: ClassVar[SearchSpace] = {"alpha": Range(0.01, 3.0, log=True)}
    rules = Rules(choose, learn, score, write_probabilities, predict=predict)
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True
    max_warm_start_pairs = 400_000

    def new_state(self, problem: Problem, rng: Generator) -> KernelUCBState:
        return KernelUCBState(
            KernelRegression.create(problem, int(self.landmarks), self.noise),
            Picker.new(rng, self.ties),
            Exploration.create(self.alpha, problem, _MAX_AUTO_ALPHA),
        )
