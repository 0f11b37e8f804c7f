"""UCB1: upper confidence bounds on the mean rewards."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.picking import (
    Picker,
    TieRule,
)
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_agents.core.tournament import (
    Tournament,
    can_use_tree,
    find_nth_best_arm,
    get_best_score,
    prepare_tournament,
    set_line,
)
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.compiled.picking import draw_tie_index
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace

_UNPLAYED_MEAN = 2.0  # finite, and above any arm that has been played


class UCB1State(NamedTuple):
    picker: Picker
    alpha: float
    round_count: Ints
    pull_counts: Floats
    means: Floats
    widths: Floats  # caches 1/√pull_counts
    slate_scores: SlateScores
    tournament: Tournament

    def get_parameters(self) -> Parameters:
        counts = {"round_count": self.round_count, "pull_counts": Bounded(self.pull_counts)}
        return {"rng": self.picker.rng, "means": self.means, **counts}

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters(self.get_parameters(), stored)
        self.widths[:] = 1 / np.sqrt(np.maximum(self.pull_counts, 1))


@kernel
def _compute_coefficient(state: UCB1State) -> float:
    return state.alpha * math.sqrt(2 * math.log(max(state.round_count[0], 1)))


@kernel
def score(state: UCB1State, round_input: Round) -> None:
    coefficient = _compute_coefficient(state)
    for arm in range(len(round_input.scores)):
        round_input.scores[arm] = state.means[arm] + coefficient * state.widths[arm]


_choose_by_scan, write_probabilities = make_greedy_kernels(score)


@kernel
def choose(state: UCB1State, round_input: Round) -> int:
    tournament = state.tournament
    if can_use_tree(tournament.nodes, round_input):
        coefficient = _compute_coefficient(state)
        prepare_tournament(tournament, round_input, state.means, state.widths, coefficient)
        n = draw_tie_index(state.picker, round_input, get_best_score(tournament)[1])
        return find_nth_best_arm(tournament, n)
    return _choose_by_scan(state, round_input)


@kernel
def learn(state: UCB1State, round_input: Round, action: int, reward: float) -> None:
    state.round_count[0] += 1
    state.pull_counts[action] += 1
    state.means[action] += (reward - state.means[action]) / state.pull_counts[action]
    state.widths[action] = 1 / math.sqrt(state.pull_counts[action])
    set_line(state.tournament, action, state.means[action], state.widths[action])


@dataclass(eq=False)
class UCB1(CompiledAgent):
    """Plays each arm once, then the highest mean + α·√(2 ln t / n).

    Args:
        ties: "random", or "first" for the lowest arm index.
        alpha: α, the exploration coefficient. The textbook 1 suits rewards that vary over all of
            [0, 1]; low click rates need much less.

    >>> import gorthaur_gym as gg
    >>> agent = UCB1(ties="first")
    >>> gg.run("Control-v0", agent, horizon=4).actions.tolist()
    [0, 1, 2, 3]

    Auer, Cesa-Bianchi and Fischer, 2002.
    """

    ties: TieRule = "random"
    alpha: Annotated[float, NumberRange(0, 1e6)] = 1.0

    kind = "ucb1"
    search_space: ClassVar[SearchSpace] = {"alpha": Range(0.003, 2.0, log=True)}
    rules = Rules(choose, learn, score, write_probabilities)
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True

    def new_state(self, problem: Problem, rng: Generator) -> UCB1State:
        k = problem.n_arms
        return UCB1State(
            Picker.new(rng, self.ties),
            float(self.alpha),
            round_count=np.zeros(1, np.int64),
            pull_counts=np.zeros(k),
            means=np.full(k, _UNPLAYED_MEAN),
            widths=np.ones(k),
            slate_scores=SlateScores.create(k),
            tournament=Tournament.create(k),
        )

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        self.state.tournament.is_built[0] = False
