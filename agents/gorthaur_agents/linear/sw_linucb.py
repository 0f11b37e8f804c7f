"""SW-LinUCB: LinUCB with a penalty on recently played arms."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.picking import (
    TieRule,
    write_greedy_probabilities,
)
from gorthaur_agents.core.slate_scores import resume_slate
from gorthaur_agents.core.state import Parameters, check_range, import_parameters
from gorthaur_agents.linear import base
from gorthaur_agents.linear.base import (
    Alpha,
    LinearAgent,
    LinearScorer,
    RidgePenalty,
    pick_best_arm,
    write_all_scores,
    write_score_means,
)
from gorthaur_agents.linear.linucb import LinUCB
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Floats, Ints, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import Flag, IntegerRange
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.warm_start import WarmStartData


class SWLinUCBState(NamedTuple):
    linear: LinearScorer
    window: Ints  # a ring buffer of the last observed arms; -1 where it is not yet filled
    next_index: Ints
    occurrences: Floats  # of each arm in the window

    def get_parameters(self) -> Parameters:
        arms = np.roll(self.window, -self.next_index[0])
        return {"linear": self.linear, "recent_arms": arms[arms >= 0]}

    def set_parameters(self, stored: Parameters) -> None:
        arms = stored["recent_arms"]
        check_range("recent_arms", arms, 0, len(self.occurrences) - 1)
        import_parameters({"linear": self.linear, "recent_arms": self.window}, stored)
        self.next_index[0] = len(arms) % len(self.window)
        self.occurrences[:] = np.bincount(arms, minlength=len(self.occurrences))


@kernel
def _write_discounted_terms(state: SWLinUCBState, round_input: Round) -> None:
    write_score_means(state.linear, round_input)
    alpha, inverse_window = state.linear.exploration.coefficient[0], 1 / len(state.window)
    for arm in range(len(state.occurrences)):
        discount = 1 - state.occurrences[arm] * inverse_window
        state.linear.means[arm] *= discount
        state.linear.widths[arm] = alpha * discount


@kernel
def choose(state: SWLinUCBState, round_input: Round) -> int:
    is_resumed = resume_slate(state.linear.slate_scores, round_input)
    if not is_resumed:
        _write_discounted_terms(state, round_input)
    return pick_best_arm(state.linear, round_input, state.linear.widths, is_resumed)


@kernel
def learn(state: SWLinUCBState, round_input: Round, action: int, reward: float) -> None:
    base.learn(state, round_input, action, reward)
    index = state.next_index[0]
    if state.window[index] >= 0:
        state.occurrences[state.window[index]] -= 1
    state.window[index] = action
    state.occurrences[action] += 1
    state.next_index[0] = (index + 1) % len(state.window)


@kernel
def score(state: SWLinUCBState, round_input: Round) -> None:
    _write_discounted_terms(state, round_input)
    write_all_scores(state.linear, round_input, state.linear.widths)


@kernel
def write_probabilities(state: SWLinUCBState, round_input: Round) -> None:
    score(state, round_input)
    write_greedy_probabilities(state.linear.picker, round_input)


@kernel
def predict(state: SWLinUCBState, round_input: Round, arm: int) -> float:
    return base.predict(state, round_input, arm) * (1 - state.occurrences[arm] / len(state.window))


@dataclass(eq=False)
class SWLinUCB(LinearAgent):
    """Plays the highest LinUCB score times (1 − occ/w).

    occ counts the arm's pulls in the last w rounds that the agent observed. This diversifies the
    actions and forgets nothing: it is not Cheung et al.'s algorithm of the same name.

    Args:
        window: w. Default: the number of arms.
        alpha: α. "auto" is that of `LinUCB`, capped at 0.75.

    >>> import gorthaur_gym as gg
    >>> windowed, baseline = (gg.run("sim/RSASM-v0", agent) for agent in (SWLinUCB(), "linucb"))
    >>> windowed.diversity > baseline.diversity
    True

    A member of the portfolio in Gutowski, Amghar, Camp and Chhel's Gorthaur-EXP3 paper.
    """

    alpha: Alpha = "auto"
    ridge: RidgePenalty = 1.0
    intercept: Flag = True
    ties: TieRule = "random"
    window: Annotated[int | None, IntegerRange(1, 10_000_000, optional=True)] = None

    kind = "sw-linucb"
    search_space: ClassVar[SearchSpace] = {
        **LinUCB.search_space,
        "window": Range(10, 10_000, log=True, integer=True),
    }
    rules = Rules(choose, learn, score, write_probabilities, predict=predict)
    plays_best_score = True
    _max_auto_alpha = 0.75

    def new_state(self, problem: Problem, rng: Generator) -> SWLinUCBState:
        return SWLinUCBState(
            self._create_scorer(problem, rng),
            window=np.full(self.window or problem.n_arms, -1),
            next_index=np.zeros(1, np.int64),
            occurrences=np.zeros(problem.n_arms),
        )

    def _learn_warm_start(self, data: WarmStartData) -> None:
        super()._learn_warm_start(data)
        state = self.state  # the window counts only arms that were shown
        state.window[:], state.next_index[:], state.occurrences[:] = -1, 0, 0
