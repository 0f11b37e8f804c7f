"""Gorthaur-Wheel: a roulette wheel over the members' fitness."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from numpy.random import Generator

from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.weights import mix_with_uniform, sum_values
from gorthaur_agents.portfolio.gorthaur import Gorthaur
from gorthaur_agents.portfolio.member_statistics import MemberStatistics, update_statistics
from gorthaur_agents.portfolio.selector import Selector, forward_feedback, make_portfolio_rules
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import Flag, Probability
from gorthaur_gym.core.search_space import Range, SearchSpace

_MIN_TOTAL_FITNESS = 1e-12  # a smaller total is a rounding error


class WheelState(NamedTuple):
    selector: Selector
    statistics: MemberStatistics
    floor: float

    def get_parameters(self) -> Parameters:
        return {"selector": self.selector, "statistics": self.statistics}


@kernel
def learn(state: WheelState, round_input: Round, action: int, reward: float) -> None:
    member, _ = forward_feedback(state.selector, round_input, action, reward)
    if member < 0:
        return
    update_statistics(state.statistics, round_input, member, action, reward)
    fitness, probabilities = state.statistics.fitness, state.selector.probabilities
    if sum_values(fitness) > _MIN_TOTAL_FITNESS:
        mix_with_uniform(fitness, state.floor, probabilities)
    else:  # the only effect of the paper's ξ = 2⁻¹⁰⁷⁴
        for other in range(len(probabilities)):
            probabilities[other] = 1 / len(probabilities)


@dataclass(eq=False)
class GorthaurWheel(Gorthaur):
    """Samples a member with p = (1 − floor)·f/Σf + floor/|B|, for fitness f; see `Gorthaur`.

    Args:
        floor: The probability of a uniform sample, so that the worst member still plays.
        subtract_worst: False leaves the smallest projection in the fitness, which is the form
            that fits the paper's tables.

    >>> import gorthaur_gym as gg
    >>> result = gg.run("Control-v0", GorthaurWheel(["random", "linucb"]), horizon=5000)
    >>> result.members.share.round(1).tolist()
    [0.0, 1.0]

    Gutowski, Amghar, Camp and Chhel's Gorthaur-EXP3 paper, where it is the baseline.
    """

    floor: Probability = field(default=0.05, kw_only=True)
    subtract_worst: Flag = field(default=True, kw_only=True)

    kind = "gorthaur-wheel"
    search_space: ClassVar[SearchSpace] = {
        "floor": Range(0.003, 0.5, log=True),
        "theta": Range(0.0, math.pi / 2),
    }
    rules = make_portfolio_rules(learn)
    paper_settings: ClassVar[dict[str, Any]] = {"floor": 0.0, "subtract_worst": False}

    def new_state(self, problem: Problem, rng: Generator) -> WheelState:
        statistics = self._create_statistics(problem, bool(self.subtract_worst))
        return WheelState(self._create_selector(rng), statistics, float(self.floor))
