"""LinUCB for non-stationary rewards."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from numpy.random import Generator

from gorthaur_agents.core.context_index import clear_index
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.linear import base, linucb
from gorthaur_agents.linear.base import LinearScorer
from gorthaur_agents.linear.ridge import inflate_covariance
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import Probability
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.warm_start import WarmStartData

# Forgetting touches the whole model, so it is applied once in this many rounds.
PERIOD = 1000


class ForgettingLinUCBState(NamedTuple):
    linear: LinearScorer
    prior_variance: float  # 1/λ
    forgetting_rate: float  # per period

    def get_parameters(self) -> Parameters:
        return {"linear": self.linear}


@kernel
def learn(state: ForgettingLinUCBState, round_input: Round, action: int, reward: float) -> None:
    base.learn(state, round_input, action, reward)
    model = state.linear.model
    if state.forgetting_rate > 0 and model.update_count[0] % PERIOD == 0:
        inflate_covariance(model, state.forgetting_rate, state.prior_variance, state.prior_variance)
        shrinkage = math.sqrt(1 - state.forgetting_rate)
        for feature in range(len(model.theta)):
            for arm in range(model.theta.shape[1]):
                model.theta[feature, arm] *= shrinkage
        clear_index(state.linear.bounds.contexts)  # the deviations now exceed their bounds


@dataclass(eq=False)
class ForgettingLinUCB(linucb.LinUCB):
    """LinUCB for drifting coefficients: the Kalman filter of a mean-reverting random walk.

    Every 1,000 observed rounds, A⁻¹ moves by a fraction s towards I/λ, and θ shrinks by
    √(1 − s).

    Args:
        fading: The forgetting rate s.
        alpha: α. "auto" is that of `LinUCB`, capped at 0.5.

    >>> import gorthaur_gym as gg
    >>> import gymnasium as gym
    >>> env = gym.make("Control-v0", drifts=[gg.drifts.RewardShift(0.5)])
    >>> gg.run(env, ForgettingLinUCB()).accuracy > gg.run(env, "linucb").accuracy
    True
    """

    fading: Probability = 0.003

    kind = "forgetting-linucb"
    search_space: ClassVar[SearchSpace] = {
        **linucb.LinUCB.search_space,
        "fading": Range(1e-4, 0.1, log=True),
    }
    rules = Rules(
        linucb.choose, learn, linucb.score, linucb.write_probabilities, predict=base.predict
    )
    _max_auto_alpha = 0.5

    def new_state(self, problem: Problem, rng: Generator) -> Any:
        linear = self._create_scorer(problem, rng)
        return ForgettingLinUCBState(linear, 1 / self.ridge, float(self.fading))

    def _share_model(self, shared_models: dict[Any, Any]) -> None:
        pass  # forgetting would affect the other agents

    def _learn_warm_start(self, data: WarmStartData) -> None:
        with self._override_constants(forgetting_rate=0.0):  # the pairs have no order in time
            super()._learn_warm_start(data)
