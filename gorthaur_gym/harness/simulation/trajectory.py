"""The inputs and outputs that all loops share."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.agent import Agent, get_label
from gorthaur_gym.core.fields import IntegerRange, Probability, validate_fields

MAX_DELAY = 50_000  # below the built-in agents' limit on pending decisions


class Trajectory(NamedTuple):
    """The outcome of each slot, in order. Without slates, a round has one slot."""

    actions: NDArray[np.int32]
    rewards: NDArray[np.float64]
    members: NDArray[np.int16]  # -1 where no member chose
    examined: NDArray[np.bool_] | None = None  # None without an interactive protocol
    episode_starts: NDArray[np.intp] | None = None  # the first round of each user's episode


@dataclass
class Feedback:
    """Rewards reach the agent `delay` rounds late, and a fraction `drop` never does."""

    delay: Annotated[int, IntegerRange(0, MAX_DELAY)]
    drop: Probability
    rng: np.random.Generator

    def __post_init__(self) -> None:
        validate_fields(self)
        self.delay = int(self.delay)  # a NumPy integer can overflow

    @property
    def is_immediate(self) -> bool:
        return not (self.delay or self.drop)

    def sample_deliveries(self, count: int) -> NDArray[np.bool_]:
        return self.rng.random(count) >= self.drop if self.drop else np.ones(count, bool)


def make_masked_arm_error(agent: Agent, action: Any, round_index: int) -> ValueError:
    return ValueError(f"{get_label(agent)} played the masked arm {action} in round {round_index}")
