"""LTEE: the members learn, then successive elimination leaves one."""

import math
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.core.weights import mix_with_uniform
from gorthaur_agents.portfolio.base import Portfolio
from gorthaur_agents.portfolio.selector import (
    ROUND_ROBIN,
    Selector,
    forward_feedback,
    make_portfolio_rules,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import IntegerRange, PositiveProbability, Probability
from gorthaur_gym.core.search_space import Range, SearchSpace


class LTEEState(NamedTuple):
    selector: Selector
    delta: float
    tolerance: float
    is_active: Floats  # 1, or 0 once a member is eliminated
    round_counts: Floats
    means: Floats
    radii: Floats

    def get_parameters(self) -> Parameters:
        return {
            "selector": self.selector,
            "is_active": Bounded(self.is_active, 0, 1),
            "round_counts": Bounded(self.round_counts),
            "means": self.means,
            "radii": self.radii,
        }


@kernel
def learn(state: LTEEState, round_input: Round, action: int, reward: float) -> None:
    member, probability = forward_feedback(state.selector, round_input, action, reward)
    if member < 0 or probability == ROUND_ROBIN:  # elimination starts after the learning phase
        return
    state.round_counts[member] += 1
    n, member_count = state.round_counts[member], len(state.selector.handles)
    state.means[member] += (reward - state.means[member]) / n
    state.radii[member] = math.sqrt(math.log(4 * member_count * n * n / state.delta) / (2 * n))
    _eliminate_members(state)


@kernel
def _eliminate_members(state: LTEEState) -> None:
    leader, max_lower_bound = -1, -np.inf
    for member in range(len(state.selector.handles)):
        lower_bound = state.means[member] - state.radii[member]
        if state.is_active[member] and lower_bound > max_lower_bound:
            leader, max_lower_bound = member, lower_bound
    for member in range(len(state.selector.handles)):
        upper_bound = state.means[member] + state.radii[member]
        if member != leader and upper_bound < max_lower_bound + state.tolerance:
            state.is_active[member] = 0.0
    mix_with_uniform(state.is_active, 0.0, state.selector.probabilities)


@dataclass(eq=False)
class LTEE(Portfolio):
    """Learns, then explores and exploits: the members play round robin, then are eliminated.

    Each round then samples uniformly among the active members. After n such rounds, a member's mean
    reward has the Hoeffding bounds ±√(ln(4·|B|·n²/δ) / 2n). It is eliminated once its upper
    bound is below another's lower bound plus `tolerance`.

    Args:
        warmup: How many rounds each member plays to learn. Elimination ignores them.
        delta: δ, the probability that any bound ever fails, for members that no longer change.
        tolerance: A lead too small to matter. At 0, equally good members all stay active.

    >>> import gorthaur_gym as gg
    >>> agent = LTEE(["random", "linucb"])
    >>> result = gg.run("Control-v0", agent, horizon=2000)
    >>> agent.member_probabilities.tolist()
    [0.0, 1.0]

    Follows the outline in Gutowski, Amghar, Camp and Chhel, "Gorthaur-EXP3".
    """

    warmup: Annotated[int, IntegerRange(0, 10**9)] = field(default=500, kw_only=True)
    delta: PositiveProbability = field(default=0.05, kw_only=True)
    tolerance: Probability = field(default=0.05, kw_only=True)

    kind = "ltee"
    search_space: ClassVar[SearchSpace] = {
        "warmup": Range(20, 2000, log=True, integer=True),
        "tolerance": Range(0.005, 0.3, log=True),
    }
    rules = make_portfolio_rules(learn)

    def new_state(self, problem: Problem, rng: Generator) -> LTEEState:
        member_count = len(self.members)
        return LTEEState(
            self._create_selector(rng),
            float(self.delta),
            float(self.tolerance),
            is_active=np.ones(member_count),
            round_counts=np.zeros(member_count),
            means=np.zeros(member_count),
            radii=np.full(member_count, 2.0),  # wider than any difference of mean rewards
        )
