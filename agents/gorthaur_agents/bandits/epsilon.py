"""ε-greedy, ε-beginning and ε-decreasing: one rule, with three exploration schedules."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.tournament import Tournament, can_use_tree, set_line
from gorthaur_agents.situations.cases import CaseAgent, Cases, record_impression, write_click_rates
from gorthaur_agents.situations.exploration import (
    pick_epsilon_greedy,
    pick_from_tournament,
    write_epsilon_probabilities,
)
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.compiled.round import Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import Flag, IntegerRange, NonNegative, Probability
from gorthaur_gym.core.search_space import Range, SearchSpace


class Schedule(NamedTuple):
    """In round t, ε is 1 up to `until`, and then min(1, constant + decaying/t)."""

    constant: float = 0.0
    decaying: float = 0.0
    until: float = 0.0


class EpsilonState(NamedTuple):
    rng: Generator
    cases: Cases
    schedule: Schedule
    round_count: Ints
    tournament: Tournament  # of the click rates, unless they are kept per situation

    def get_parameters(self) -> Parameters:
        return {"rng": self.rng, "cases": self.cases.get_table(), "round_count": self.round_count}


@kernel
def compute_epsilon(state: EpsilonState) -> float:
    schedule, t = state.schedule, state.round_count[0] + 1
    return 1.0 if t <= schedule.until else min(1.0, schedule.constant + schedule.decaying / t)


@kernel
def choose(state: EpsilonState, round_input: Round) -> int:
    epsilon = compute_epsilon(state)
    if can_use_tree(state.tournament.nodes, round_input):
        click_rates = state.cases.click_rates[0]
        return pick_from_tournament(state.rng, round_input, epsilon, state.tournament, click_rates)
    write_click_rates(state, round_input)
    return pick_epsilon_greedy(state.rng, round_input, epsilon)


@kernel
def learn(state: EpsilonState, round_input: Round, action: int, reward: float) -> None:
    record_impression(state.cases, round_input, action, reward)
    set_line(state.tournament, action, state.cases.click_rates[0, action], 0.0)
    state.round_count[0] += 1


@kernel
def write_probabilities(state: EpsilonState, round_input: Round) -> None:
    write_click_rates(state, round_input)
    write_epsilon_probabilities(round_input, compute_epsilon(state))


@dataclass(eq=False)
class EpsilonAgent(CaseAgent):
    """Plays a uniform arm or the highest mean, which is 0 for an unplayed arm.

    Args:
        per_situation: Keep the counts for each situation, as `LinearizedEpsilonGreedy` does.
            The settings of `CaseAgent` apply only then.
    """

    _: KW_ONLY
    per_situation: Flag = False

    rules = Rules(choose, learn, write_click_rates, write_probabilities)

    def _create_scheduled_state(
        self, problem: Problem, rng: Generator, schedule: Schedule
    ) -> EpsilonState:
        cases = self.create_cases(problem, self.per_situation)
        tournament = Tournament.create(0 if self.per_situation else problem.n_arms)
        return EpsilonState(rng, cases, schedule, np.zeros(1, np.int64), tournament)

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        if isinstance(self.state, EpsilonState):  # EG-greedy has its own state
            self.state.tournament.is_built[0] = False


@dataclass(eq=False)
class EpsilonGreedy(EpsilonAgent):
    """Plays a uniform arm with probability ε, else the highest mean.

    Args:
        epsilon: ε, the probability of a uniform arm.

    >>> import gorthaur_gym as gg
    >>> agent = EpsilonGreedy(epsilon=0.2)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2), seed=0)
    >>> agent.observe([1], action=0, reward=1)
    >>> agent.probabilities([1]).round(3).tolist()
    [0.9, 0.1]
    """

    epsilon: Probability = 0.1

    kind = "epsilon-greedy"
    search_space: ClassVar[SearchSpace] = {
        "epsilon": Range(0.002, 0.5, log=True),
        "per_situation": (False, True),
    }

    def new_state(self, problem: Problem, rng: Generator) -> EpsilonState:
        return self._create_scheduled_state(problem, rng, Schedule(constant=float(self.epsilon)))


@dataclass(eq=False)
class EpsilonBeginning(EpsilonAgent):
    """Plays uniformly until it has observed εT rounds, then the highest mean.

    The pairs of a warm start are uniform too, so they count as observed rounds.

    Args:
        epsilon: The fraction of the horizon that is spent exploring.
        assumed_horizon: T, for a problem with horizon=None.

    >>> import gorthaur_gym as gg
    >>> agent = EpsilonBeginning(epsilon=0.1)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2, horizon=20), seed=0)
    >>> for _ in range(2):
    ...     agent.observe([1], action=0, reward=1)
    ...     print(agent.probabilities([1]))
    [0.5 0.5]
    [1. 0.]
    """

    epsilon: Probability = 0.1
    assumed_horizon: Annotated[int, IntegerRange()] = 10_000

    kind = "epsilon-beginning"
    search_space: ClassVar[SearchSpace] = {
        "epsilon": Range(0.002, 0.5, log=True),
        "per_situation": (False, True),
    }

    def new_state(self, problem: Problem, rng: Generator) -> EpsilonState:
        round_count = round(self.epsilon * (problem.decision_count or self.assumed_horizon))
        return self._create_scheduled_state(problem, rng, Schedule(until=float(round_count)))


@dataclass(eq=False)
class EpsilonDecreasing(EpsilonAgent):
    """ε-greedy with ε = min(1, ε₀/t), where t − 1 rounds have been observed.

    Args:
        epsilon0: ε₀, which is also the count of initial rounds with a uniform arm.

    >>> import gorthaur_gym as gg
    >>> agent = EpsilonDecreasing(epsilon0=1)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2), seed=0)
    >>> agent.observe([1], action=0, reward=1)
    >>> agent.probabilities([1]).tolist()
    [0.75, 0.25]
    """

    epsilon0: NonNegative = 300.0

    kind = "epsilon-decreasing"
    search_space: ClassVar[SearchSpace] = {
        "epsilon0": Range(3.0, 1e4, log=True),
        "per_situation": (False, True),
    }

    def new_state(self, problem: Problem, rng: Generator) -> EpsilonState:
        return self._create_scheduled_state(problem, rng, Schedule(decaying=float(self.epsilon0)))
