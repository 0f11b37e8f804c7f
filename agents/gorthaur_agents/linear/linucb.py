"""LinUCB: upper confidence bounds over a linear model."""

from dataclasses import dataclass
from typing import ClassVar

from gorthaur_agents.core.picking import TieRule, write_greedy_probabilities
from gorthaur_agents.core.slate_scores import resume_slate
from gorthaur_agents.linear.base import (
    Alpha,
    LinearAgent,
    LinearState,
    RidgePenalty,
    learn,
    pick_best_arm,
    predict,
    write_all_scores,
    write_score_means,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Round
from gorthaur_gym.core.fields import Flag
from gorthaur_gym.core.search_space import Range, SearchSpace


@kernel
def score(state: LinearState, round_input: Round) -> None:
    write_score_means(state.linear, round_input)  # θᵀx
    write_all_scores(state.linear, round_input, state.linear.exploration.coefficient[0])


@kernel
def choose(state: LinearState, round_input: Round) -> int:
    """Return the arg max of `score`, without computing the deviation of arms that cannot win."""
    is_resumed = resume_slate(state.linear.slate_scores, round_input)
    if not is_resumed:
        write_score_means(state.linear, round_input)
    alpha = state.linear.exploration.coefficient[0]
    return pick_best_arm(state.linear, round_input, alpha, is_resumed)


@kernel
def write_probabilities(state: LinearState, round_input: Round) -> None:
    score(state, round_input)
    write_greedy_probabilities(state.linear.picker, round_input)


@dataclass(eq=False)
class LinUCB(LinearAgent):
    """Plays the highest θᵀx + α·√(xᵀA⁻¹x), where each arm has A = λI + Σxxᵀ and θ = A⁻¹Σrx.

    Args:
        alpha: α, the exploration coefficient. "auto" follows the observed mean reward r, up to 1:
            √r·min(1.5, 0.65/‖x‖ + 0.1·s²), where s = T/(8·k·p) for T rounds, k arms and p
            coefficients per arm. Without a horizon, T is twice the count of observations.

    >>> import gorthaur_gym as gg
    >>> agent = LinUCB(alpha=1, intercept=False)
    >>> agent.reset(gg.Problem(n_features=2, n_arms=2), seed=0)
    >>> agent.observe([1, 0], action=0, reward=1)
    >>> agent.scores([1, 0]).round(3).tolist()
    [1.207, 1.0]

    Li, Chu, Langford and Schapire, 2010.
    """

    alpha: Alpha = "auto"
    ridge: RidgePenalty = 1.0
    intercept: Flag = True
    ties: TieRule = "random"

    kind = "linucb"
    search_space: ClassVar[SearchSpace] = {
        "alpha": Range(0.01, 4.0, log=True),
        "ridge": Range(0.1, 100.0, log=True),
    }
    rules = Rules(choose, learn, score, write_probabilities, predict=predict)
    plays_best_score = True
