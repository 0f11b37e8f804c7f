"""Discounted Thompson sampling, for non-stationary rewards."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from numpy.random import Generator

from gorthaur_agents.bandits import thompson
from gorthaur_agents.bandits.thompson import ThompsonSampling, ThompsonState
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.warm_start import WarmStartData

_MIN_COUNT = 1e-12  # smaller counts are set to 0, because subnormal numbers are slow


@kernel
def learn(state: ThompsonState, round_input: Round, action: int, reward: float) -> None:
    for counts in (state.successes, state.failures):
        for arm in range(len(counts)):
            counts[arm] *= state.discount if counts[arm] > _MIN_COUNT else 0.0
    thompson.learn(state, round_input, action, reward)


@dataclass(eq=False)
class ForgettingThompsonSampling(ThompsonSampling):
    """Thompson sampling in which all counts decay with each observed round.

    Args:
        half_life: The number of rounds after which a round counts half.

    >>> import gorthaur_gym as gg
    >>> agent = ForgettingThompsonSampling(half_life=1)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2), seed=0)
    >>> agent.fit([[1], [1]], actions=[0, 1], rewards=[1, 1]).scores([1]).round(3).tolist()
    [0.6, 0.667]

    Known as discounted Thompson sampling.
    """

    half_life: Annotated[float, NumberRange(1)] = 10_000

    kind = "forgetting-thompson-sampling"
    search_space: ClassVar[SearchSpace] = {
        "half_life": Range(100.0, 1e6, log=True),
        **ThompsonSampling.search_space,
    }
    rules = Rules(thompson.choose, learn, thompson.score, predict=thompson.predict)

    def new_state(self, problem: Problem, rng: Generator) -> ThompsonState:
        return super().new_state(problem, rng)._replace(discount=0.5 ** (1 / self.half_life))

    def _learn_warm_start(self, data: WarmStartData) -> None:
        with self._override_constants(discount=1.0):  # the pairs have no order in time
            super()._learn_warm_start(data)
