"""The uniform random policy."""

from dataclasses import dataclass
from typing import NamedTuple

from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.picking import pick_uniformly
from gorthaur_agents.core.state import Parameters
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.core.agent import Problem


class RandomState(NamedTuple):
    rng: Generator

    def get_parameters(self) -> Parameters:
        return {"rng": self.rng}


@kernel
def choose(state: RandomState, round_input: Round) -> int:
    return pick_uniformly(state.rng, round_input)


@kernel
def learn(state: RandomState, round_input: Round, action: int, reward: float) -> None:
    """Ignore the feedback."""


@kernel
def write_probabilities(state: RandomState, round_input: Round) -> None:
    for arm in range(len(round_input.scores)):
        round_input.scores[arm] = round_input.offered[arm] / max(round_input.n_offered, 1)


@dataclass(eq=False)
class RandomAgent(CompiledAgent):
    """Plays each available arm with the same probability.

    >>> import gorthaur_gym as gg
    >>> round(gg.run("Control-v0", RandomAgent()).accuracy, 2)
    0.25
    """

    kind = "random"
    rules = Rules(choose, learn, write_probabilities, write_probabilities)
    supports_spare_arms = True
    supports_real_contexts = True

    def new_state(self, problem: Problem, rng: Generator) -> RandomState:
        return RandomState(rng)
