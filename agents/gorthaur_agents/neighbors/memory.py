"""The most recent observations, and their distances to a context under a learned metric.

A squared distance is Σ wⱼ·(xⱼ − zⱼ)². The weight wⱼ is exp(relevance)/scale², normalized so that
two random contexts have a mean squared distance of 1. A feature's scale is its variance divided by
its mean absolute deviation, which is 1/2 for any binary feature, however rare.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled import kernel, vector_kernel
from gorthaur_gym.compiled.round import Floats, Ints, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.validation import check_size

MAX_RELEVANCE = 8.0
_MIN_DISTANCE, _MAX_DISTANCE = 5e-4, 1e12  # keep the inverse powers finite and positive
_REFIT_PERIOD = 256


class Memory(NamedTuple):
    """A ring buffer of observations."""

    contexts: NDArray[np.float32]  # [feature, observation]
    arms: Ints
    rewards: Floats
    observation_count: Ints
    relevances: Floats
    feature_weights: Floats
    squared_norms: Floats  # of the contexts, under `feature_weights`
    distances: Floats  # output: squared
    arm_count: int

    @classmethod
    def create(cls, problem: Problem, size: int) -> Memory:
        feature_count = problem.n_features
        check_size(
            f"memory={size:,} with {feature_count:,} features", size * (4 * feature_count + 72)
        )
        return cls(
            contexts=np.zeros((feature_count, size), np.float32),
            arms=np.zeros(size, np.int64),
            rewards=np.zeros(size),
            observation_count=np.zeros(1, np.int64),
            relevances=np.zeros(feature_count),
            feature_weights=np.zeros(feature_count),
            squared_norms=np.zeros(size),
            distances=np.zeros(size),
            arm_count=problem.n_arms,
        )

    def get_parameters(self) -> Parameters:
        return {
            "contexts": self.contexts,
            "arms": Bounded(self.arms, 0, self.arm_count - 1),
            "rewards": Bounded(self.rewards, 0, 1),
            "observation_count": self.observation_count,
            "relevances": Bounded(self.relevances, -MAX_RELEVANCE, MAX_RELEVANCE),
            "feature_weights": Bounded(self.feature_weights, 0, 1e150),
            "squared_norms": Bounded(self.squared_norms, 0, 1e300),
        }


@kernel
def count_stored(memory: Memory) -> int:
    return min(memory.observation_count[0], len(memory.arms))


@kernel
def _compute_squared_norm(memory: Memory, round_input: Round) -> float:
    total = 0.0
    for index in range(len(round_input.features) - 1):  # the last is the intercept
        total += (
            memory.feature_weights[round_input.features[index]] * round_input.values[index] ** 2
        )
    return total


@vector_kernel
def write_distances(memory: Memory, round_input: Round) -> None:
    """Write ‖x‖² + ‖z‖² − 2·xᵀz, which reads only the context's non-zero features."""
    distances, norms = memory.distances[: count_stored(memory)], memory.squared_norms
    offset = _compute_squared_norm(memory, round_input)
    for row in range(len(distances)):
        distances[row] = norms[row] + offset
    for index in range(len(round_input.features) - 1):
        feature = round_input.features[index]
        values = memory.contexts[feature]
        factor = 2 * memory.feature_weights[feature] * round_input.values[index]
        for row in range(len(distances)):
            distances[row] -= factor * values[row]
    for row in range(len(distances)):
        distances[row] = min(max(distances[row], 0.0) + _MIN_DISTANCE, _MAX_DISTANCE)


@kernel
def store_observation(memory: Memory, round_input: Round, arm: int, reward: float) -> None:
    """Overwrite the oldest observation, and refit the feature weights when that is due."""
    row = memory.observation_count[0] % len(memory.arms)
    for feature in range(len(memory.contexts)):
        memory.contexts[feature, row] = 0
    for index in range(len(round_input.features) - 1):
        memory.contexts[round_input.features[index], row] = round_input.values[index]
    memory.squared_norms[row] = _compute_squared_norm(memory, round_input)
    memory.arms[row], memory.rewards[row] = arm, reward
    memory.observation_count[0] = count = memory.observation_count[0] + 1
    if count & (count - 1) == 0 or count % _REFIT_PERIOD == 0:
        _fit_feature_weights(memory)


@vector_kernel
def _fit_feature_weights(memory: Memory) -> None:
    weights, count, mean_distance = memory.feature_weights, count_stored(memory), 0.0
    for feature in range(len(weights)):
        values, total, deviation_sum, square_sum = memory.contexts[feature], 0.0, 0.0, 0.0
        origin = np.float64(values[0])  # makes the deviations of a constant feature exactly 0
        for row in range(count):
            total += values[row] - origin
        mean = origin + total / count
        for row in range(count):
            deviation_sum += abs(values[row] - mean)
            square_sum += (values[row] - mean) ** 2
        inverse_scale = deviation_sum / square_sum if square_sum > 0 else 0.0
        weights[feature] = math.exp(memory.relevances[feature]) * inverse_scale**2
        mean_distance += 2 * weights[feature] * square_sum / count
    norms = memory.squared_norms[:count]
    for row in range(count):
        norms[row] = 0.0
    for feature in range(len(weights) if mean_distance > 0 else 0):
        weights[feature] = weight = weights[feature] / mean_distance
        values = memory.contexts[feature]
        for row in range(count):
            norms[row] += weight * values[row] * values[row]
