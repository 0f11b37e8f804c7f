"""LEE: EXP3 over the members, on the raw reward."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from numpy.random import Generator

from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.weights import Weights
from gorthaur_agents.portfolio.base import Portfolio
from gorthaur_agents.portfolio.gorthaur_exp3 import update_exp3_weights
from gorthaur_agents.portfolio.selector import Selector, forward_feedback, make_portfolio_rules
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import PositiveProbability
from gorthaur_gym.core.search_space import Range, SearchSpace


class LEEState(NamedTuple):
    selector: Selector
    weights: Weights
    eta: float

    def get_parameters(self) -> Parameters:
        return {"selector": self.selector, "weights": self.weights}


@kernel
def learn(state: LEEState, round_input: Round, action: int, reward: float) -> None:
    member, probability = forward_feedback(state.selector, round_input, action, reward)
    if member >= 0:
        update_exp3_weights(
            state.weights, state.eta, state.selector.probabilities, member, probability, reward
        )


@dataclass(eq=False)
class LEE(Portfolio):
    """Learns, explores and exploits at once: samples a member with p = (1 − η)·w/Σw + η/|B|.

    After the reward r, the sampled member's weight is multiplied by exp(η·r / (p·|B|)). This is
    Gorthaur-EXP3 with the reward in place of the fitness, so diversity does not count.

    Args:
        eta: The probability of a uniform sample, which is also the learning rate.

    >>> import gorthaur_gym as gg
    >>> result = gg.run("Control-v0", LEE(["random", "linucb"]), horizon=5000)
    >>> result.members.share.idxmax()
    1

    Follows the outline in Gutowski, Amghar, Camp and Chhel, "Gorthaur-EXP3".
    """

    eta: PositiveProbability = field(default=0.025, kw_only=True)

    kind = "lee"
    search_space: ClassVar[SearchSpace] = {"eta": Range(0.003, 0.5, log=True)}
    rules = make_portfolio_rules(learn)

    def new_state(self, problem: Problem, rng: Generator) -> LEEState:
        member_count = len(self.members)
        return LEEState(self._create_selector(rng), Weights.create(member_count), float(self.eta))
