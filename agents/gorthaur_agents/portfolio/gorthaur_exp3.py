"""Gorthaur-EXP3: EXP3 over the members, with fitness as the reward."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from numpy.random import Generator

from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.weights import Weights, mix_with_uniform, update_weight
from gorthaur_agents.portfolio.gorthaur import Gorthaur
from gorthaur_agents.portfolio.member_statistics import MemberStatistics, update_statistics
from gorthaur_agents.portfolio.selector import (
    ROUND_ROBIN,
    Selector,
    forward_feedback,
    make_portfolio_rules,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import PositiveProbability
from gorthaur_gym.core.search_space import Range, SearchSpace


class GorthaurEXP3State(NamedTuple):
    selector: Selector
    statistics: MemberStatistics
    weights: Weights
    eta: float

    def get_parameters(self) -> Parameters:
        return {"selector": self.selector, "statistics": self.statistics, "weights": self.weights}


@kernel
def update_exp3_weights(
    weights: Weights,
    eta: float,
    probabilities: Floats,
    member: int,
    probability: float,
    gain: float,
) -> None:
    """Apply one EXP3 step for a member that was sampled with `probability`."""
    if probability != ROUND_ROBIN:
        update_weight(weights, member, eta * gain / (probability * len(probabilities)))
        mix_with_uniform(weights.values, eta, probabilities)


@kernel
def learn(state: GorthaurEXP3State, round_input: Round, action: int, reward: float) -> None:
    member, probability = forward_feedback(state.selector, round_input, action, reward)
    if member >= 0:
        update_statistics(state.statistics, round_input, member, action, reward)
        fitness = state.statistics.fitness[member]
        update_exp3_weights(
            state.weights, state.eta, state.selector.probabilities, member, probability, fitness
        )


@dataclass(eq=False)
class GorthaurEXP3(Gorthaur):
    """Samples a member with p = (1 − η)·w/Σw + η/|B|; see `Gorthaur` for the fitness f.

    After the reward, the sampled member's weight is multiplied by exp(η·f / (p·|B|)).

    Args:
        eta: The probability of a uniform sample, which is also the learning rate.

    >>> import gorthaur_gym as gg
    >>> result = gg.run("Control-v0", GorthaurEXP3(["random", "linucb"]), horizon=5000)
    >>> result.members.share.idxmax()
    1

    Gutowski, Amghar, Camp and Chhel, "Gorthaur-EXP3", Information Sciences.
    """

    eta: PositiveProbability = field(default=0.025, kw_only=True)

    kind = "gorthaur-exp3"
    search_space: ClassVar[SearchSpace] = {
        "eta": Range(0.003, 0.5, log=True),
        "theta": Range(0.0, math.pi / 2),
    }
    rules = make_portfolio_rules(learn)

    def new_state(self, problem: Problem, rng: Generator) -> GorthaurEXP3State:
        member_count = len(self.members)
        return GorthaurEXP3State(
            self._create_selector(rng),
            self._create_statistics(problem),
            Weights.create(member_count),
            float(self.eta),
        )
