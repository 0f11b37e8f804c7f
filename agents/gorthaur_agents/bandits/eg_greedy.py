"""EG-greedy: ε-greedy that learns its ε by exponentiated gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.bandits.epsilon import EpsilonAgent
from gorthaur_agents.core.picking import sample_index
from gorthaur_agents.core.propensities import PropensityBuffer, get_propensity, store_propensity
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.core.weights import Weights, mix_with_uniform, update_weight
from gorthaur_agents.situations.cases import Cases, record_impression, write_click_rates
from gorthaur_agents.situations.exploration import pick_uniform_or_best, write_epsilon_probabilities
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import PositiveProbability, Probability
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.validation import check_number


class EGGreedyState(NamedTuple):
    rng: Generator
    cases: Cases
    epsilons: Floats
    probabilities: Floats
    weights: Weights
    rate: float
    floor: float
    propensities: PropensityBuffer

    def get_parameters(self) -> Parameters:
        return {
            "rng": self.rng,
            "cases": self.cases.get_table(),
            "probabilities": Bounded(self.probabilities),
            "weights": self.weights,
            "propensities": self.propensities,
        }


@kernel
def compute_mean_epsilon(state: EGGreedyState) -> float:
    mean = 0.0
    for candidate in range(len(state.epsilons)):
        mean += state.probabilities[candidate] * state.epsilons[candidate]
    return min(mean, 1.0)


@kernel
def choose(state: EGGreedyState, round_input: Round) -> int:
    candidate = sample_index(state.rng, state.probabilities)
    store_propensity(state.propensities, round_input, candidate, state.probabilities[candidate])
    write_click_rates(state, round_input)
    is_exploring = state.rng.random() < state.epsilons[candidate]
    return pick_uniform_or_best(state.rng, round_input, is_exploring, compute_mean_epsilon(state))


@kernel
def learn(state: EGGreedyState, round_input: Round, action: int, reward: float) -> None:
    record_impression(state.cases, round_input, action, reward)
    candidate, probability = get_propensity(state.propensities, round_input)
    if candidate >= 0 and reward > 0:
        update_weight(state.weights, candidate, state.rate * reward / probability)
        mix_with_uniform(state.weights.values, state.floor, state.probabilities)


@kernel
def write_probabilities(state: EGGreedyState, round_input: Round) -> None:
    write_click_rates(state, round_input)
    write_epsilon_probabilities(round_input, compute_mean_epsilon(state))


@dataclass(eq=False)
class EGGreedy(EpsilonAgent):
    """Each round samples ε from a list, with p = (1 − floor)·w/Σw + floor/n, and plays ε-greedy.

    The sampled value's weight is multiplied by exp(rate·r/p). A round that another agent played
    updates the counts, but not the weights.

    Args:
        epsilons: The n candidate values.
        rate: The learning rate.
        floor: The probability of a uniform sample among the candidates.

    >>> import gorthaur_gym as gg
    >>> agent = EGGreedy(epsilons=[0, 1], per_situation=True)
    >>> gg.run("Control-v0", agent, horizon=5000).accuracy > 0.9
    True

    After Li, Wang, Zhang, Cui, Mao and Jin, KDD 2010.
    """

    epsilons: Sequence[float] = (0.01, 0.03, 0.1, 0.3, 0.5)
    rate: Probability = 0.01
    floor: PositiveProbability = 0.05

    kind = "eg-greedy"
    search_space: ClassVar[SearchSpace] = {
        "rate": Range(0.001, 0.3, log=True),
        "floor": Range(0.005, 0.5, log=True),
        "per_situation": (False, True),
    }
    rules = Rules(choose, learn, write_click_rates, write_probabilities)

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.ndim(self.epsilons) != 1 or not len(self.epsilons):
            raise ValueError(f"epsilons must be a list of numbers, not {self.epsilons!r}")
        for epsilon in self.epsilons:
            check_number("each of epsilons", epsilon, 0, 1)
        self.epsilons = tuple(map(float, self.epsilons))

    def new_state(self, problem: Problem, rng: Generator) -> EGGreedyState:
        cases, n = self.create_cases(problem, self.per_situation), len(self.epsilons)
        candidates = np.array(self.epsilons), np.full(n, 1 / n), Weights.create(n)
        rate, floor = float(self.rate), float(self.floor)
        return EGGreedyState(rng, cases, *candidates, rate, floor, PropensityBuffer.create(n))
