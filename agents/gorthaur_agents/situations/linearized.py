"""Linearized-ε-greedy: each situation computes its ε from its click rates."""

from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from gorthaur_agents.core.context_index import allocate_table
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.situations.calibration import Calibration
from gorthaur_agents.situations.cases import (
    CaseAgent,
    Cases,
    look_up_case,
    record_impression,
    write_click_rates,
)
from gorthaur_agents.situations.densities import Calibrator, calibrate_case
from gorthaur_agents.situations.exploration import pick_epsilon_greedy, write_epsilon_probabilities
from gorthaur_agents.situations.history import History, append_value
from gorthaur_agents.situations.similarity import compute_criticality
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import IntegerRange, NonNegative, OneOf
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.search_space import Range, SearchSpace

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LinearizedState(NamedTuple):
    rng: Generator
    cases: Cases
    calibrator: Calibrator
    period: int
    rounds_until_calibration: Ints  # by case
    epsilons: Floats  # by case: the probability of exploiting
    history: History

    def get_parameters(self) -> Parameters:
        cases = self.cases.get_table(
            rounds_until_calibration=self.rounds_until_calibration,
            epsilons=Bounded(self.epsilons, 0, 1 + 1e-9),
        )
        return {"rng": self.rng, "cases": cases, "history": self.history}


@kernel
def _compute_exploration_rate(state: LinearizedState, round_input: Round) -> float:
    """Return the probability of a uniform arm, and write the click rates as the scores."""
    case = look_up_case(state.cases, round_input)
    return (1 - state.epsilons[case]) * (1 - compute_criticality(state.cases.situations))


@kernel
def choose(state: LinearizedState, round_input: Round) -> int:
    # If no available document was ever clicked, they all tie at 0 and the choice is uniform.
    exploration_rate = _compute_exploration_rate(state, round_input)
    return pick_epsilon_greedy(state.rng, round_input, exploration_rate)


@kernel
def learn(state: LinearizedState, round_input: Round, action: int, reward: float) -> None:
    cases = state.cases
    case, is_new = record_impression(cases, round_input, action, reward)
    state.rounds_until_calibration[case] -= 1
    if is_new or state.rounds_until_calibration[case] <= 0:
        counts, rates = cases.impression_counts[case], cases.click_rates[case]
        state.epsilons[case] = calibrate_case(state.calibrator, counts, rates)[2]
        state.rounds_until_calibration[case] = state.period
    append_value(state.history, state.epsilons[case])


@kernel
def write_probabilities(state: LinearizedState, round_input: Round) -> None:
    write_epsilon_probabilities(round_input, _compute_exploration_rate(state, round_input))


@dataclass(eq=False)
class LinearizedEpsilonGreedy(CaseAgent):
    """With probability ε, the best document of the most similar past situation; else a uniform one.

    A case's clicked and not clicked documents give two piecewise linear densities of click rates.
    The threshold o maximises P(X > o)·(a·P(X > o | clicked) − b·P(X > o | not clicked)), and
    ε = P(X > o | clicked). In a situation of criticality c, exploration is scaled by 1 − c.

    The range of the click rates is split into one bin per two shown documents. The segments of a
    density are joined, clipped at 0 and normalized. Where the paper is silent or ambiguous:

    - ε is the probability of exploiting, as in its Algorithm 2 and unlike its prose.
    - The distance to a line is divided by √(slope² + 1); the paper prints the intercept there.
    - The utility has the minus of equation 11. The plus of equation 16 always gives the lowest
      threshold. Among thresholds of equal utility, the lowest wins.
    - Points are bin centres, and a density is constant beyond the outer ones. An empty
      distribution is uniform.
    - ε is 0 until there are two bins, and while all click rates are equal.
    - Feedback in a new situation creates a case from the nearest; ties go to the most impressions.
    - A situation has the maximum criticality of its concepts.
    - A reward between 0 and 1 is a fractional click.

    Args:
        weighting: What the densities count: "impressions", which was more accurate on the tuning
            seeds, or "documents". A document counts once as clicked if it has a click, and once as
            not clicked if it has an impression without one.
        period: A case is calibrated when it is created, and then once in this many of its rewards.
        tolerance: The summed squared distance that a segment's points may have from its line.
        a: The utility's weight of the clicked documents.
        b: Its weight of the others.

    >>> import gorthaur_gym as gg
    >>> agent = LinearizedEpsilonGreedy(period=1)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=4), seed=0)
    >>> for document, click in enumerate([0, 0, 0, 1]):
    ...     agent.observe([1], document, click)
    >>> agent.calibration([1]).threshold, agent.calibration([1]).epsilon
    (0.5, 0.875)

    Bouneffouf, "Optimizing an utility function for exploration/exploitation trade-off in
    context-aware recommender system".
    """

    weighting: Annotated[str, OneOf(("documents", "impressions"))] = "impressions"
    period: Annotated[int, IntegerRange(1, 10**9)] = 30
    tolerance: NonNegative = 1e-4
    a: NonNegative = 1.0
    b: NonNegative = 1.0

    kind = "linearized-epsilon-greedy"
    search_space: ClassVar[SearchSpace] = {
        "weighting": ("impressions", "documents"),
        "borrow": Range(0.0, 1.0),
        "period": Range(5, 500, log=True, integer=True),
        "b": Range(0.1, 10.0, log=True),
    }
    rules = Rules(choose, learn, write_click_rates, write_probabilities)

    def new_state(self, problem: Problem, rng: Generator) -> LinearizedState:
        cases, by_impressions = self.create_cases(problem), self.weighting == "impressions"
        calibrator = Calibrator.create(
            problem.n_arms, by_impressions, self.tolerance, self.a, self.b
        )
        return LinearizedState(
            rng,
            cases,
            calibrator,
            int(self.period),
            rounds_until_calibration=allocate_table((len(cases.click_rates),), np.int64),
            epsilons=allocate_table((len(cases.click_rates),), float),
            history=History.create(),
        )

    @synchronized
    def calibration(self, context: ArrayLike) -> Calibration:
        """Calibrate the context's nearest case, from its current counts.

        The agent itself uses the ε of the case's last scheduled calibration.

        Args:
            context: The feature vector.

        Returns:
            The densities, the threshold and ε.
        """
        rates, cases = self.scores(context), self.state.cases
        counts = cases.impression_counts[cases.last_case[0], : len(rates)]
        return Calibration.from_counts(deepcopy(self.state.calibrator), counts, rates)

    @synchronized
    def epsilon_history(self) -> tuple[Ints, Floats]:
        """Summarize ε over time, in at most 256 bins.

        Returns:
            Reward counts, and the mean ε of the cases rewarded since the previous count.
        """
        return self.state.history.compute_means()

    def plot(self, context: ArrayLike) -> Figure:
        """Plot the densities and the threshold of the context's nearest case, and ε over time.

        Args:
            context: The feature vector.

        Returns:
            The figure.
        """
        from gorthaur_agents.situations.plot import plot_calibration

        return plot_calibration(self.calibration(context), *self.epsilon_history())
