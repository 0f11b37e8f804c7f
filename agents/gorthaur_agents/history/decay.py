"""Sums with exponential decay, on a clock whose unit is the time span of the data."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Floats, Ints

_ORIGIN_QUANTILE = 0.01  # so that a few placeholder dates, such as 1970, do not stretch the span
_MAX_TIMESTAMP = 1e100
_MAX_EXPONENT = 50.0


class Clock(NamedTuple):
    """An interval advances `now` by its share of the time from the first event to its own end.

    A reward has no timestamp, and advances it by its share of all events and rewards.
    """

    now: Floats
    time_range: Floats  # the first and the last timestamp
    has_timestamps: NDArray[np.bool_]
    observation_count: Ints

    @classmethod
    def create(cls) -> Clock:
        return cls(np.zeros(1), np.zeros(2), np.zeros(1, bool), np.zeros(1, np.int64))

    def advance(self, timestamps: Floats) -> Floats:
        """Move to the last of the ascending `timestamps`, and return the time of each."""
        timestamps = timestamps.clip(-_MAX_TIMESTAMP, _MAX_TIMESTAMP)
        if not self.has_timestamps[0]:
            self.time_range[:] = timestamps[int(_ORIGIN_QUANTILE * len(timestamps))]
        origin, last = self.time_range
        spans = np.maximum(np.append(last, timestamps), last) - origin
        steps = (spans[1:] - spans[:-1]) / np.maximum(spans[1:], 1 / _MAX_TIMESTAMP)
        times = self.now[0] + steps.cumsum()
        self.now[0], self.time_range[1] = times[-1], max(last, timestamps[-1])
        self.has_timestamps[0] = True
        self.observation_count[0] += len(times)
        return times


@kernel
def advance_by_reward(clock: Clock) -> float:
    clock.observation_count[0] += 1
    clock.now[0] += 1 / clock.observation_count[0]
    return clock.now[0]


def compute_decay_rate(half_life: float | None) -> float:
    return 0.0 if half_life is None else math.log(2) / half_life


class DecayedSums(NamedTuple):
    """Each row has its own decay rate, and sums either the rewards or their count by arm.

    An old sum stays as it is, and new terms grow instead, so an update takes constant time.
    """

    values: Floats  # [row, arm], as of the row's reference time
    reference_times: Floats
    rates: Floats
    is_count: NDArray[np.bool_]

    @classmethod
    def create(cls, rates: ArrayLike, is_count: ArrayLike, arm_count: int) -> DecayedSums:
        rates, is_count = np.array(rates, float), np.array(is_count, bool)
        return cls(np.zeros((len(rates), arm_count)), np.zeros(len(rates)), rates, is_count)

    def get_parameters(self) -> Parameters:
        values = Bounded(self.values.T, 0, 1e100)
        return {"values": values, "reference_times": self.reference_times}


@kernel
def get_decay_factor(sums: DecayedSums, row: int, time: float) -> float:
    """Return the factor that converts `values[row]` to the sums at `time`."""
    return math.exp(-sums.rates[row] * max(time - sums.reference_times[row], 0.0))


@kernel
def add_reward(sums: DecayedSums, arm: int, reward: float, time: float) -> None:
    for row in range(len(sums.rates)):
        factor = get_decay_factor(sums, row, time)
        if factor < math.exp(-_MAX_EXPONENT):
            for other in range(sums.values.shape[1]):
                sums.values[row, other] *= factor
            sums.reference_times[row], factor = time, 1.0
        sums.values[row, arm] += (1.0 if sums.is_count[row] else reward) / factor


@kernel
def add_rewards(sums: DecayedSums, arms: Ints, rewards: Floats, times: Floats) -> None:
    for index in range(len(arms)):
        add_reward(sums, arms[index], rewards[index], times[index])
