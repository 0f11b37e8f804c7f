"""The "auto" exploration coefficient, which follows the observed rewards.

α = √r·min(1.5, 0.65/‖x‖ + 0.1·s²), for the mean reward r and the root mean square ‖x‖ of the
contexts. √r bounds the standard deviation of a reward in [0, 1] with that mean.

- An unplayed arm scores α·‖x‖, so with the first term the agent stops trying new arms once a known
  one has a mean of 0.65·√r. That is best when there are too few rounds to estimate every arm.
- s = T/(8·k·p) is the data sufficiency, for T rounds, k arms and p coefficients per arm. Without a
  horizon, T is twice the count of observations, so exploration grows with the age of the agent,
  unless new arms keep arriving.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.agent import Problem

_ASSUMED_HORIZON = 50_000  # for settings that must be fixed at reset, if horizon=None
_SUFFICIENT_ROUNDS_PER_COEFFICIENT = 8
_UNPLAYED_SCORE, _SUFFICIENCY_WEIGHT, _MAX_MULTIPLIER = 0.65, 0.1, 1.5
# The prior of r counts as this many observations plus one for each initial arm, because the first
# rewards are those of arbitrary arms, and understate what the best ones give.
_MIN_PRIOR_COUNT, _PRIOR_MEAN = 100, 0.5
_UPDATE_PERIOD = 16  # in observations, which keeps the formula out of most rounds
_COUNT, _REWARD_SUM, _SQUARED_NORM_SUM = range(3)


def get_horizon(problem: Problem) -> int:
    return problem.decision_count or _ASSUMED_HORIZON


def compute_data_sufficiency(problem: Problem) -> float:
    """Return min(1, s) at reset."""
    return min(get_horizon(problem) / _count_sufficient_rounds(problem), 1.0)


def _count_sufficient_rounds(problem: Problem) -> int:
    return _SUFFICIENT_ROUNDS_PER_COEFFICIENT * problem.n_arms * (problem.n_features + 1)


class Exploration(NamedTuple):
    """The deviation's coefficient in a score; if adaptive, factor·min(α, max_alpha)^exponent."""

    coefficient: Floats  # one element
    is_adaptive: NDArray[np.bool_]  # one element
    prior_count: Floats  # one element; stored, so that added arms do not change it
    totals: Floats  # over the observations: their count, rewards and ‖x‖²
    horizon: int  # 0 if unknown
    sufficient_round_count: int
    max_alpha: float
    factor: float
    exponent: float

    @classmethod
    def create(
        cls,
        setting: float | str,
        problem: Problem,
        max_alpha: float = 1.0,
        factor: float = 1.0,
        exponent: float = 1.0,
    ) -> Exploration:
        """Return the coefficient for `setting`, which is "auto" or a constant."""
        is_adaptive = setting == "auto"
        exploration = cls(
            np.array([0.0 if is_adaptive else float(setting)]),
            np.array([is_adaptive]),
            np.array([_MIN_PRIOR_COUNT + problem.n_arms], float),
            np.zeros(3),
            problem.decision_count or 0,
            _count_sufficient_rounds(problem),
            max_alpha,
            factor,
            exponent,
        )
        add_observations(exploration, 0, 0.0, 0.0)
        return exploration

    def get_parameters(self) -> Parameters:
        return {
            "coefficient": Bounded(self.coefficient),
            "is_adaptive": self.is_adaptive,
            "prior_count": Bounded(self.prior_count, 1),
            "totals": Bounded(self.totals),
        }


@kernel
def add_observations(
    exploration: Exploration, count: int, reward_sum: float, squared_norm_sum: float
) -> None:
    """Add `count` observations to the totals, and update an adaptive coefficient when it is due."""
    totals = exploration.totals
    totals[_COUNT] += count
    totals[_REWARD_SUM] += reward_sum
    totals[_SQUARED_NORM_SUM] += squared_norm_sum
    if exploration.is_adaptive[0] and int(totals[_COUNT]) % _UPDATE_PERIOD < max(count, 1):
        alpha = min(_compute_alpha(exploration), exploration.max_alpha)
        exploration.coefficient[0] = exploration.factor * alpha**exploration.exponent


@kernel
def _compute_alpha(exploration: Exploration) -> float:
    totals, count = exploration.totals, exploration.totals[_COUNT]
    prior_count = exploration.prior_count[0]
    mean_reward = (totals[_REWARD_SUM] + prior_count * _PRIOR_MEAN) / (count + prior_count)
    norm = math.sqrt((totals[_SQUARED_NORM_SUM] + 1) / (count + 1))
    round_count = max(exploration.horizon, count) if exploration.horizon else 2 * count
    sufficiency = round_count / exploration.sufficient_round_count
    multiplier = _UNPLAYED_SCORE / norm + _SUFFICIENCY_WEIGHT * sufficiency**2
    return math.sqrt(mean_reward) * min(multiplier, _MAX_MULTIPLIER)
