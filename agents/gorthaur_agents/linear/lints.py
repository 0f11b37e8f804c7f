"""LinTS: Thompson sampling over a linear model."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from gorthaur_agents.core.picking import TieRule
from gorthaur_agents.linear import base
from gorthaur_agents.linear.base import (
    MAX_WIDTH,
    LinearAgent,
    LinearState,
    RidgePenalty,
    pick_best_arm,
    write_score_means,
)
from gorthaur_agents.linear.exploration import Exploration
from gorthaur_agents.linear.ridge import load_context, write_means
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import PROBABILITY, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import Flag, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace

# The maximum of k samples grows with k, so v="auto" decreases faster than LinUCB's alpha.
_MAX_AUTO_V, _AUTO_V_EXPONENT = 0.35, 1.25


@kernel
def choose(state: LinearState, round_input: Round) -> int:
    """Return the arg max of θᵀx + v·z·√(xᵀA⁻¹x), with a standard normal z for each arm."""
    linear, v = state.linear, state.linear.exploration.coefficient[0]
    write_score_means(linear, round_input)
    for arm in range(len(linear.widths)):
        if round_input.offered[arm]:
            linear.widths[arm] = v * linear.picker.rng.standard_normal()
    arm = pick_best_arm(linear, round_input, linear.widths, False)
    round_input.decision_info[PROBABILITY] = np.nan
    return arm


@kernel
def score(state: LinearState, round_input: Round) -> None:
    load_context(state.linear.model, round_input)
    write_means(state.linear.model, round_input, round_input.scores)


@dataclass(eq=False)
class LinTS(LinearAgent):
    """Plays the highest sample from N(θᵀx, v²·xᵀA⁻¹x), over LinUCB's model.

    This has the distribution of sampling θ itself, and needs no Cholesky factor.

    Args:
        v: The scale of the samples. "auto" is 0.35·α^1.25, for the automatic α of `LinUCB`;
            "paper" is 0.01·√(9·d·ln(T/0.1)).

    >>> import gorthaur_gym as gg
    >>> gg.run("Control-v0", LinTS(), horizon=1000).accuracy > 0.95
    True

    Agrawal and Goyal, 2013.
    """

    v: Annotated[float | str, NumberRange(0, MAX_WIDTH, keywords=("auto", "paper"))] = "auto"
    ridge: RidgePenalty = 1.0
    intercept: Flag = True
    ties: TieRule = "random"

    kind = "lints"
    search_space: ClassVar[SearchSpace] = {
        "v": Range(0.003, 1.0, log=True),
        "ridge": Range(0.1, 100.0, log=True),
    }
    rules = Rules(choose, base.learn, score, predict=base.predict)

    def _create_exploration(self, problem: Problem) -> Exploration:
        v = self.v
        if v == "paper":
            if problem.decision_count is None:
                raise ValueError('v="paper" depends on the horizon, but problem.horizon is None')
            v = 0.01 * math.sqrt(9 * problem.n_features * math.log(problem.decision_count / 0.1))
        return Exploration.create(v, problem, factor=_MAX_AUTO_V, exponent=_AUTO_V_EXPONENT)
