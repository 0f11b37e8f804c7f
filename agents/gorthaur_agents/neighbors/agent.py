"""NeighborUCB: nearest neighbours in context and in time, combined by a logistic regression."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.picking import Picker
from gorthaur_agents.core.scaling import write_dense_context
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.linear.dense import compute_dot_product, subtract_outer_product, write_product
from gorthaur_agents.neighbors.memory import (
    MAX_RELEVANCE,
    Memory,
    count_stored,
    store_observation,
    write_distances,
)
from gorthaur_gym.compiled import allocate_padded, fast_max, kernel, vector_kernel
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Floats, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import IntegerRange, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace

# The three weightings of an observation, for its squared distance d and its age.
_DISTANCE_EXPONENTS, _AGE_EXPONENTS = (6, 3), (0.9, 2.0)  # d⁻⁶, d⁻³·age⁻⁰·⁹ and age⁻²
_WEIGHTING_COUNT = 3
# Relative to the largest weight of a weighting.
_PRIOR_WEIGHT, _MIN_WEIGHT, _MIN_GRADIENT_WEIGHT = 0.15, 1e-3, 0.05
# Of the own log odds by weighting, of the exclusive log odds, and of the intercept.
_INITIAL_COEFFICIENTS = 0.3, 0.3, 0.05, 0.0, 0.0, 0.0, 0.0
_INITIAL_VARIANCE, _DRIFT_VARIANCE = 0.03, 1e-6
_LEARNING_RATE_DECAY_COUNT = 1000
_MAX_GRADIENT_ROWS = 16  # by weighting; limits the cost where many contexts are equally near


class NeighborUCBState(NamedTuple):
    memory: Memory
    coefficients: Floats
    covariance: Floats
    picker: Picker
    slate_scores: SlateScores
    alpha: float
    learning_rate: float
    age_weights: Floats  # constant: by exponent, for the ages from the memory's size to 1, twice
    # A cache, which `_weigh_observations` writes.
    cached_key: NDArray[np.uint64]
    weights: Floats  # [weighting, observation]
    successes: Floats  # [weighting, arm]
    failures: Floats
    success_totals: Floats
    # Scratch buffers.
    inputs: Floats  # of the regression
    gain: Floats
    context: Floats

    def get_parameters(self) -> Parameters:
        return {
            "memory": self.memory,
            "coefficients": self.coefficients,
            "covariance": self.covariance,
            "rng": self.picker.rng,
        }


@vector_kernel
def _weigh_observations(state: NeighborUCBState, round_input: Round) -> None:
    if state.cached_key[0] == round_input.key:
        return
    state.cached_key[0], memory = round_input.key, state.memory
    write_distances(memory, round_input)
    count, distances = count_stored(memory), memory.distances
    offset = -memory.observation_count[0] % len(memory.arms)
    slow_decay, fast_decay = state.age_weights[0][offset:], state.age_weights[1][offset:]
    by_distance, by_both, by_age = state.weights[0], state.weights[1], state.weights[2]
    for row in range(count):
        by_both[row] = 1 / distances[row] ** 3
    for row in range(count):
        by_distance[row] = by_both[row] ** 2
    for row in range(count):
        by_both[row] *= slow_decay[row]
    for row in range(count):
        by_age[row] = fast_decay[row]
    for weighting in range(_WEIGHTING_COUNT):
        _sum_rewards(state, weighting, state.weights[weighting][:count])


@vector_kernel
def _sum_rewards(state: NeighborUCBState, weighting: int, weights: Floats) -> None:
    """Divide `weights` by their maximum, and sum each arm's successes and failures."""
    successes, failures = state.successes[weighting], state.failures[weighting]
    for arm in range(len(successes)):
        successes[arm] = failures[arm] = 0.0
    max_weight = success_total = 0.0
    for row in range(len(weights)):
        max_weight = fast_max(max_weight, weights[row])
    for row in range(len(weights)):
        weights[row] /= max_weight
    for row in range(len(weights)):
        if weights[row] > _MIN_WEIGHT:
            arm, reward = state.memory.arms[row], state.memory.rewards[row]
            successes[arm] += weights[row] * reward
            failures[arm] += weights[row] * (1 - reward)
            success_total += weights[row] * reward
    state.success_totals[weighting] = success_total


@kernel
def _get_evidence(state: NeighborUCBState, weighting: int, arm: int) -> tuple[float, float, float]:
    """Return the arm's successes, its failures, and those plus the other arms' successes."""
    successes, failures = state.successes[weighting, arm], state.failures[weighting, arm]
    other_successes = state.success_totals[weighting] - successes
    failures += _PRIOR_WEIGHT
    return successes + _PRIOR_WEIGHT, failures, failures + other_successes


@kernel
def predict(state: NeighborUCBState, round_input: Round, arm: int) -> float:
    _weigh_observations(state, round_input)
    for weighting in range(_WEIGHTING_COUNT):
        successes, failures, exclusions = _get_evidence(state, weighting, arm)
        state.inputs[weighting] = math.log(successes / failures)
        state.inputs[_WEIGHTING_COUNT + weighting] = math.log(successes / exclusions)
    return 1 / (1 + math.exp(-compute_dot_product(state.coefficients, state.inputs)))


@kernel
def score(state: NeighborUCBState, round_input: Round) -> None:
    for arm in range(len(round_input.scores)):
        mean = predict(state, round_input, arm)
        local_count = state.successes[0, arm] + state.failures[0, arm]
        round_input.scores[arm] = mean + state.alpha / math.sqrt(1 + local_count)


@kernel
def _update_relevances(state: NeighborUCBState, action: int, error: float) -> None:
    """Take a gradient step on the log-likelihood of the reward, through the nearest contexts."""
    memory, relevances = state.memory, state.memory.relevances
    decay = math.sqrt(1 + memory.observation_count[0] / _LEARNING_RATE_DECAY_COUNT)
    for weighting in range(len(_DISTANCE_EXPONENTS)):
        successes, failures, exclusions = _get_evidence(state, weighting, action)
        own, exclusive = (
            state.coefficients[weighting],
            state.coefficients[_WEIGHTING_COUNT + weighting],
        )
        scale = state.learning_rate / decay * error * _DISTANCE_EXPONENTS[weighting]
        row_count = 0
        for row in range(count_stored(memory)):
            if state.weights[weighting, row] <= _MIN_GRADIENT_WEIGHT:
                continue
            if (row_count := row_count + 1) > _MAX_GRADIENT_ROWS:
                break
            reward = memory.rewards[row]
            slope = -exclusive * reward / exclusions  # of the logit, in this row's weight
            if memory.arms[row] == action:
                slope = (own + exclusive) * reward / successes
                slope -= (1 - reward) * (own / failures + exclusive / exclusions)
            step = scale * slope * state.weights[weighting, row] / memory.distances[row]
            for feature in range(len(relevances) if step != 0 else 0):
                difference = state.context[feature] - memory.contexts[feature, row]
                term = min(memory.feature_weights[feature] * difference**2, memory.distances[row])
                relevances[feature] -= step * term
    mean = 0.0  # only the differences between the relevances matter
    for feature in range(len(relevances)):
        mean += relevances[feature] / len(relevances)
    for feature in range(len(relevances)):
        relevances[feature] = min(max(relevances[feature] - mean, -MAX_RELEVANCE), MAX_RELEVANCE)


@kernel
def learn(state: NeighborUCBState, round_input: Round, action: int, reward: float) -> None:
    probability = predict(state, round_input, action)
    write_dense_context(round_input, state.context)
    _update_relevances(state, action, reward - probability)
    # A step of the extended Kalman filter, whose coefficients follow a random walk.
    curvature, gain = probability * (1 - probability), state.gain
    write_product(state.covariance, state.inputs, gain)
    denominator = 1 + curvature * max(compute_dot_product(gain, state.inputs), 0.0)
    for index in range(len(state.coefficients)):
        state.coefficients[index] += gain[index] * (reward - probability) / denominator
        state.covariance[index, index] += _DRIFT_VARIANCE
    subtract_outer_product(state.covariance, gain, math.sqrt(curvature / denominator))
    store_observation(state.memory, round_input, action, reward)
    state.cached_key[0] = 0


choose, write_probabilities = make_greedy_kernels(score)


@dataclass(eq=False)
class NeighborUCB(CompiledAgent):
    """Learns non-linear rewards that drift, from the nearest of its recent observations.

    The observations are weighted in three ways: by distance, by distance and age, and by age. Each
    weighting gives an arm two log odds: of its successes against its failures, and against its
    failures plus the other arms' successes. One logistic regression, shared by all arms, turns the
    six into a probability. So the agent learns how much recency matters, and whether one arm's
    success excludes the others. It also learns each feature's weight in the distance.

    Args:
        alpha: An arm's exploration bonus is alpha/√(1 + n), for its summed weight n by distance.
        memory: The number of observations stored. A round takes time in proportion to it.
        learning_rate: The initial step size of the features' log weights; 0 keeps them equal.

    >>> import gorthaur_gym as gg
    >>> agent = NeighborUCB()
    >>> agent.reset(gg.Problem(n_features=2, n_arms=2), seed=0)
    >>> contexts = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> for context in contexts * 10:
    ...     action = agent.act(context)
    ...     agent.observe(context, action, reward=action == context[0] ^ context[1])
    >>> [agent.act(context) for context in contexts]
    [0, 1, 1, 0]

    This project's own method.
    """

    alpha: Annotated[float, NumberRange(0, 100)] = 0.05
    memory: Annotated[int, IntegerRange(1, 10**7)] = 4096
    learning_rate: Annotated[float, NumberRange(0, 10)] = 0.1

    kind = "neighbor-ucb"
    search_space: ClassVar[SearchSpace] = {
        "alpha": Range(0.003, 1.0, log=True),
        "learning_rate": Range(0.003, 1.0, log=True),
    }
    rules = Rules(choose, learn, score, write_probabilities, predict=predict)
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True

    @property
    def max_warm_start_pairs(self) -> int:  # type: ignore[override]
        """The sample size of a warm start, which is as much as the agent stores."""
        return int(self.memory)

    def new_state(self, problem: Problem, rng: Generator) -> NeighborUCBState:
        size, input_count = int(self.memory), len(_INITIAL_COEFFICIENTS)
        memory, ages = Memory.create(problem, size), np.tile(np.arange(size, 0.0, -1), 2)
        covariance, inputs = allocate_padded(input_count, input_count), allocate_padded(input_count)
        covariance[range(input_count), range(input_count)] = _INITIAL_VARIANCE
        inputs[input_count - 1] = 1
        return NeighborUCBState(
            memory,
            np.array(_INITIAL_COEFFICIENTS),
            covariance,
            Picker.new(rng),
            SlateScores.create(problem.n_arms),
            float(self.alpha),
            float(self.learning_rate),
            age_weights=np.array([ages**-exponent for exponent in _AGE_EXPONENTS]),
            cached_key=np.zeros(1, np.uint64),
            weights=np.zeros((_WEIGHTING_COUNT, size)),
            successes=np.zeros((_WEIGHTING_COUNT, problem.n_arms)),
            failures=np.zeros((_WEIGHTING_COUNT, problem.n_arms)),
            success_totals=np.zeros(_WEIGHTING_COUNT),
            inputs=inputs,
            gain=allocate_padded(input_count),
            context=np.zeros(problem.n_features + 1),
        )
