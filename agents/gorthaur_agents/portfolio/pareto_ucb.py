"""Pareto UCB1: a uniform sample among the members whose upper bounds are not dominated."""

import math
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.weights import mix_with_uniform, sum_values
from gorthaur_agents.portfolio.member_statistics import (
    ACCURACY,
    DIVERSITY,
    FIRST_CUSTOM,
    MemberStatistics,
    update_statistics,
)
from gorthaur_agents.portfolio.multi_criteria import MultiCriteriaPortfolio
from gorthaur_agents.portfolio.selector import Selector, forward_feedback, make_portfolio_rules
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace

_CRITERION_COUNT = 2
_UNTRIED_RADIUS = 1e9  # exceeds every upper bound of a member with a reward


class ParetoUCBState(NamedTuple):
    selector: Selector
    statistics: MemberStatistics
    alpha: float
    accuracy_bounds: Floats  # scratch
    diversity_bounds: Floats  # scratch

    def get_parameters(self) -> Parameters:
        return {"selector": self.selector, "statistics": self.statistics}


@kernel
def learn(state: ParetoUCBState, round_input: Round, action: int, reward: float) -> None:
    chooser, _ = forward_feedback(state.selector, round_input, action, reward)
    if chooser < 0:
        return
    update_statistics(state.statistics, round_input, chooser, action, reward)
    _write_upper_bounds(state)
    probabilities = state.selector.probabilities
    for member in range(len(probabilities)):
        probabilities[member] = not _is_dominated(state, member)
    mix_with_uniform(probabilities, 0.0, probabilities)


@kernel
def _write_upper_bounds(state: ParetoUCBState) -> None:
    member_count, values = len(state.accuracy_bounds), state.statistics.values
    counts = state.statistics.round_counts[:member_count]
    log_term = 2 * math.log(sum_values(counts) * (_CRITERION_COUNT * member_count) ** 0.25)
    for member in range(member_count):
        count = counts[member]
        radius = state.alpha * math.sqrt(log_term / count) if count > 0 else _UNTRIED_RADIUS
        state.accuracy_bounds[member] = values[member, ACCURACY] + radius
        state.diversity_bounds[member] = values[member, DIVERSITY] + radius


@kernel
def _is_dominated(state: ParetoUCBState, member: int) -> bool:
    for other in range(len(state.accuracy_bounds)):
        accuracy_gap = state.accuracy_bounds[other] - state.accuracy_bounds[member]
        diversity_gap = state.diversity_bounds[other] - state.diversity_bounds[member]
        if min(accuracy_gap, diversity_gap) >= 0 and max(accuracy_gap, diversity_gap) > 0:
            return True
    return False


@dataclass(eq=False)
class ParetoUCB(MultiCriteriaPortfolio):
    """Samples uniformly among the members on the Pareto front of upper confidence bounds.

    A member's vector is its accuracy and its diversity over its n rewarded rounds, each plus
    α·√(2·ln(t·(2·|B|)^¼) / n), where t = Σn. Another vector dominates it if it is at least as high
    on both criteria and higher on one. Members without a reward are selected first.

    Args:
        alpha: The scale of the confidence radius; 1 in the paper.

    >>> import gorthaur_gym as gg
    >>> result = gg.run("Control-v0", ParetoUCB(["ucb1", "linucb"]), horizon=5000)
    >>> result.members.share.idxmax()
    1

    Drugan and Nowé, "Designing multi-objective multi-armed bandits algorithms: a study", 2013.
    """

    alpha: Annotated[float, NumberRange(0, 1000)] = field(default=1.0, kw_only=True)

    kind = "pareto-ucb"
    search_space: ClassVar[SearchSpace] = {"alpha": Range(0.01, 3.0, log=True)}
    rules = make_portfolio_rules(learn)

    def new_state(self, problem: Problem, rng: Generator) -> ParetoUCBState:
        member_count, weights = len(self.members), np.zeros(FIRST_CUSTOM)  # fitness is unused
        return ParetoUCBState(
            self._create_selector(rng),
            MemberStatistics.create(member_count, problem.n_arms, weights, False, False),
            float(self.alpha),
            accuracy_bounds=np.zeros(member_count),
            diversity_bounds=np.zeros(member_count),
        )
