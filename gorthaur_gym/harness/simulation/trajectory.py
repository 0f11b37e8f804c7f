"""The inputs and outputs that both loops share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.events import Events, get_event_observer
from gorthaur_gym.core.fields import IntegerRange, Probability, validate_fields

MAX_DELAY = 50_000  # below the built-in agents' limit on pending decisions


class Trajectory(NamedTuple):
    """The outcome of a run, with a row for each round and, but for the last, a column per slot."""

    actions: NDArray[np.int32]
    rewards: NDArray[np.float64]
    members: NDArray[np.int16]  # -1 where no member chose
    examined: NDArray[np.bool_]
    starts_episode: NDArray[np.bool_]  # meaningful only with an `episode_length`

    @classmethod
    def allocate(cls, round_count: int, slate_size: int) -> Self:
        dtypes = np.int32, np.float64, np.int16, np.bool_
        columns: Any = [np.empty((round_count, slate_size), dtype) for dtype in dtypes]
        return cls._make([*columns, np.zeros(round_count, bool)])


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

    def check_slate_size(self, slate_size: int) -> None:
        if self.delay * slate_size > MAX_DELAY:
            raise ValueError(
                f"delay={self.delay} with slate_size={slate_size} exceeds the limit of "
                f"{MAX_DELAY:,} pending decisions"
            )

    def sample_deliveries(self, count: int) -> NDArray[np.bool_]:
        return self.rng.random(count) >= self.drop if self.drop else np.ones(count, bool)


def get_organic_observer(agent: Any) -> Callable[[Events], None] | None:
    """Return the method that receives the events between rounds, unless `agent` is frozen."""
    return None if get_capabilities(agent).is_frozen else get_event_observer(agent)


def get_slot_rewards(reward: float, info: dict[str, Any]) -> list[float]:
    """Return the rewards of a slate's slots, which sum to the `reward` of its step.

    Gymnasium's reward wrappers do not update `info`, so their change is spread over the clicked
    slots, or without a click over the examined ones.
    """
    slot_rewards = np.asarray(info["slot_rewards"], float)
    if not math.isclose(reward, click_count := slot_rewards.sum()):
        shares = slot_rewards if click_count else info["examined"]
        slot_rewards = reward * shares / shares.sum()
    return slot_rewards.tolist()
