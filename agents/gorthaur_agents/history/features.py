"""The inputs of `HistoryRanker`: a row for each signal, with a column for each arm."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.history.decay import DecayedSums, compute_decay_rate, get_decay_factor
from gorthaur_agents.history.event_log import EventLog, History, get_entry, read_history
from gorthaur_agents.history.neighbors import Neighbors, find_neighbors, sum_neighbor_rewards
from gorthaur_agents.linear.hybrid_features import ArmVectors
from gorthaur_gym.compiled import kernel, vector_kernel
from gorthaur_gym.compiled.round import Floats

# Times are fractions of the time span. In a log of a year, these range from 2 hours to 5 weeks.
_REWARD_HALF_LIVES, _COUNT_HALF_LIVES = (2e-4, 1e-3, 4e-3, 0.02, 0.1, None), (0.02, None)
_COOCCURRENCE_RATE = compute_decay_rate(0.03)
# The rows. The first eight are those of `create_trends`, and co-occurrence has two.
WEEKLY_REWARDS, TOTAL_REWARDS, TOTAL_COUNT, _REWARD_SHARE = 3, 5, 7, 8
COOCCURRENCE, USER_CONTENT, POPULAR_CONTENT, _AGE = 9, 11, 12, 13
ARM_FEATURE_COUNT, USER_FEATURE_COUNT = 14, 4
_NEIGHBOR_COUNT, _QUERY_LENGTH = 1000, 128
_MIN_EVENT_WEIGHT = 0.3  # an event without a reward still shows an interest
_PROFILE_EVENT_COUNT, _PROFILE_PRIOR_COUNT = 512, 3.0


def create_trends(arm_count: int) -> DecayedSums:
    rates = list(map(compute_decay_rate, _REWARD_HALF_LIVES + _COUNT_HALF_LIVES))
    return DecayedSums.create(rates, np.arange(len(rates)) > TOTAL_REWARDS, arm_count)


class Features(NamedTuple):
    """Scratch. `by_arm`, `of_user` and `history` are the results of `compute_features`."""

    by_arm: NDArray[np.float32]
    of_user: Floats
    history: History
    neighbors: Neighbors
    profiles: Floats  # the mean vector of recent events, and the user's deviation from it

    @classmethod
    def create(cls, log: EventLog, arms: ArmVectors) -> Features:
        return cls(
            np.zeros((ARM_FEATURE_COUNT, len(log.arm_totals)), np.float32),
            np.ones(USER_FEATURE_COUNT),
            History.create(),
            Neighbors.create(log, _NEIGHBOR_COUNT),
            np.zeros((2, arms.projection.shape[1])),
        )


@kernel
def compute_features(
    features: Features,
    log: EventLog,
    arms: ArmVectors,
    first_times: Floats,
    trends: DecayedSums,
    slot: int,
    stop: int,
) -> None:
    """Describe a user and each arm as of the event `stop`, up to which `trends` must reach."""
    rows, history, counts = features.by_arm, features.history, trends.values[TOTAL_COUNT]
    now = get_entry(log, stop - 1).time if stop else 0.0
    known_count = 1.0  # of the arms with an event; the others must not affect any feature
    for arm in range(len(counts)):
        known_count += counts[arm] > 0
        rows[_AGE, arm] = now - first_times[arm] if counts[arm] > 0 else 0.0
    for row in range(len(trends.rates)):
        factor = get_decay_factor(trends, row, now)
        offset = 0.3 / (factor * _sum_values(trends.values[row]) / known_count + 0.3)
        _write_logarithms(trends.values[row], factor * offset / 0.3, offset, rows[row])
    _write_log_shares(trends.values[TOTAL_REWARDS], known_count, rows[_REWARD_SHARE])

    length = read_history(log, slot, stop, history)
    for index in range(length):
        history.weights[index] = (
            _MIN_EVENT_WEIGHT + (1 - _MIN_EVENT_WEIGHT) * history.rewards[index]
        )
        # An arm that the user knows has the age of the user's event.
        rows[_AGE, history.arms[index]] = now - history.times[index]
    _write_logarithms(rows[_AGE], 3.0, 0.01, rows[_AGE])
    features.of_user[1] = length == 0
    features.of_user[2] = (math.log1p(length) - 2.5) / 2 * (length > 0)
    features.of_user[3] = math.log(30 * abs(now - history.times[0]) + 0.03) / 3 if length else 0.0

    if features.profiles.shape[1]:
        _write_content_scores(features, log, arms, stop)

    query_length = min(length, _QUERY_LENGTH)
    for index in range(query_length):  # recent and rare items say the most about the user
        total = trends.values[TOTAL_REWARDS, history.arms[index]]
        history.weights[index] /= math.sqrt((total + 5) * (1 + index / 20))
    find_neighbors(log, features.neighbors, history, query_length, slot, stop, 0.7)
    sum_neighbor_rewards(log, features.neighbors, stop, _COOCCURRENCE_RATE, rows[COOCCURRENCE:])
    for row in range(COOCCURRENCE, COOCCURRENCE + 2):
        _write_log_shares(rows[row], known_count, rows[row])


@vector_kernel
def _write_content_scores(features: Features, log: EventLog, arms: ArmVectors, stop: int) -> None:
    """Compare each arm's vector with those of the user's events, and with those of all users'."""
    popular, personal, history = features.profiles[0], features.profiles[1], features.history
    total = 1e-9
    for column in range(len(popular)):
        popular[column] = personal[column] = 0.0
    for number in range(max(stop - _PROFILE_EVENT_COUNT, log.bounds[0]), stop):
        entry = get_entry(log, number)
        total += entry.reward
        for column in range(len(popular)):
            popular[column] += entry.reward * arms.vectors[entry.arm, column]
    for column in range(len(popular)):
        popular[column] /= total
    for index in range(history.length[0]):
        weight = history.weights[index] / (history.length[0] + _PROFILE_PRIOR_COUNT)
        for column in range(len(popular)):
            personal[column] += weight * (
                arms.vectors[history.arms[index], column] - popular[column]
            )
    for arm in range(len(arms.squared_norms)):
        vector, personal_score, popular_score = arms.vectors[arm], 0.0, 0.0
        for column in range(len(popular)):
            personal_score += (vector[column] - popular[column]) * personal[column]
            popular_score += (vector[column] - popular[column]) * popular[column]
        scale = 4 / math.sqrt(arms.squared_norms[arm])
        features.by_arm[USER_CONTENT, arm] = scale * personal_score
        features.by_arm[POPULAR_CONTENT, arm] = scale * popular_score


@vector_kernel
def _sum_values(values: Any) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@kernel
def _write_log_shares(values: Any, arm_count: float, output: Any) -> None:
    """Write ln(1 + value / mean)."""
    _write_logarithms(values, arm_count / (_sum_values(values) + 1e-20), 1.0, output)


@vector_kernel
def _write_logarithms(values: Any, factor: float, offset: float, output: Any) -> None:
    """Write ln(factor·value + offset), within 0.006. Unlike `math.log`, this loop vectorizes."""
    for index in range(len(values)):
        bits = np.float32(factor * abs(values[index]) + offset).view(np.int32)
        mantissa = np.float32(np.int32(bits & 0x7FFFFF)) * np.float32(2**-23)
        correction = np.float32(0.3466) * mantissa * (np.float32(1) - mantissa)
        exponent = np.float32(np.int32(bits - 0x3F800000)) * np.float32(2**-23)
        output[index] = (exponent + correction) * np.float32(math.log(2))
