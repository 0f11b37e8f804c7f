"""Thompson sampling with Beta posteriors."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.picking import Picker, pick_best_sample
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace

PriorCount = Annotated[float, NumberRange(1e-3, 1e9)]


class ThompsonState(NamedTuple):
    picker: Picker
    successes: Floats
    failures: Floats
    prior_successes: float
    prior_failures: float
    discount: float = 1.0  # of all counts in each round, in `ForgettingThompsonSampling`

    def get_parameters(self) -> Parameters:
        return {
            "rng": self.picker.rng,
            "successes": Bounded(self.successes),
            "failures": Bounded(self.failures),
        }


@kernel
def _sample_posterior(state: ThompsonState, arm: int) -> float:
    # Numba inlines its sampler only into a kernel without a loop, which makes it faster.
    return state.picker.rng.beta(
        state.prior_successes + state.successes[arm], state.prior_failures + state.failures[arm]
    )


@kernel
def choose(state: ThompsonState, round_input: Round) -> int:
    for arm in range(len(round_input.scores)):
        if round_input.offered[arm]:
            round_input.scores[arm] = _sample_posterior(state, arm)
    return pick_best_sample(state.picker, round_input)


@kernel
def learn(state: ThompsonState, round_input: Round, action: int, reward: float) -> None:
    state.successes[action] += reward
    state.failures[action] += 1 - reward


@kernel
def predict(state: ThompsonState, round_input: Round, arm: int) -> float:
    successes, failures = state.successes[arm], state.failures[arm]
    total = state.prior_successes + state.prior_failures + successes + failures
    return (state.prior_successes + successes) / total


@kernel
def score(state: ThompsonState, round_input: Round) -> None:
    for arm in range(len(round_input.scores)):
        round_input.scores[arm] = predict(state, round_input, arm)


@dataclass(eq=False)
class ThompsonSampling(CompiledAgent):
    """Plays the highest sample from Beta(a + successes, b + failures).

    Args:
        prior_successes: a. The textbook prior a = b = 1 is uniform.
        prior_failures: b. With many arms and low click rates, a prior whose mean a/(a + b) is near
            the typical rate explores much less.

    >>> import gorthaur_gym as gg
    >>> agent = ThompsonSampling()
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2), seed=0)
    >>> for _ in range(2):
    ...     agent.observe([1], action=0, reward=1)
    >>> agent.scores([1]).tolist()
    [0.75, 0.5]

    Thompson, 1933.
    """

    _: KW_ONLY
    prior_successes: PriorCount = 1.0
    prior_failures: PriorCount = 1.0

    kind = "thompson-sampling"
    search_space: ClassVar[SearchSpace] = {
        "prior_successes": Range(0.03, 10.0, log=True),
        "prior_failures": Range(0.3, 1000.0, log=True),
    }
    rules = Rules(choose, learn, score, predict=predict)
    supports_spare_arms = True
    supports_real_contexts = True

    def new_state(self, problem: Problem, rng: Generator) -> ThompsonState:
        counts = np.zeros(problem.n_arms), np.zeros(problem.n_arms)
        prior = float(self.prior_successes), float(self.prior_failures)
        return ThompsonState(Picker.new(rng), *counts, *prior)
