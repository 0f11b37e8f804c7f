"""The members' weights: a non-negative regression of the rewards on their predictions.

The regression has an intercept, so a member's offset does not matter, and discounts old rewards. A
prior pulls the slopes towards their past values, so that they stay where the rewards cannot tell
the members apart. An L1 penalty of one standard error sets the slope of a member without
significant information to 0. For a member with a `predict` kernel, the penalty grows with its
squared bias. That removes one with an optimistic prior, which would keep the stack on untried arms,
where all predictions are too constant for a regression.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Floats, Ints

_MEMORY_FRACTION, _MIN_MEMORY, _MAX_MEMORY = 0.3, 50.0, 30_000.0  # in rewards
# The slopes' prior precision is relative to the variance of the rewards, plus a floor.
_PRIOR_PRECISION, _MIN_REWARD_VARIANCE = 10.0, 0.01
_L1_PENALTY, _IDLE_L1_PENALTY = 1.0, 3.0  # in standard errors
_MIN_SCORE_VARIANCE = 1e-3
_MIN_PRIOR_MEMORY = 2000.0
# Of two calibrated members that predict alike, the one with a bonus in its scores should count.
_RANDOMIZED_PRECISION_FACTOR = 5.0
_FIT_PERIOD, _SWEEP_COUNT = 16, 4  # coordinate descent continues from the last solution
_MIN_RELATIVE_WEIGHT = 0.04  # a smaller share of the largest weight is not worth its scores
_MIN_VARIANCE, _MAX_PREDICTION = 1e-12, 1e9
_IDLE_CORRELATION_RATIO = 0.5


class MemberTraits(NamedTuple):
    """Constants, with an entry for each member."""

    is_voter: NDArray[np.bool_]  # it has no scores
    is_randomized: NDArray[np.bool_]  # its choice may not have its best score
    is_calibrated: NDArray[np.bool_]  # it has a `predict` kernel
    min_weights: Floats  # relative to the largest weight


class Regression(NamedTuple):
    """In `means`, `comoments` and `inputs`, the reward follows the members' predictions."""

    means: Floats
    comoments: Floats  # discounted sums of the products of deviations
    reward_count: Ints
    discounted_count: Floats
    slopes: Floats
    weights: Floats  # they sum to 1
    prior_weights: Floats  # a moving average of `weights`
    scales: Floats  # divide scores that vary more than a reward can; otherwise 1
    idle_counts: Ints  # consecutive rewards without weight, and with a low correlation
    hold_count: Ints  # this many further rewards are ignored, so that the weights stay
    traits: MemberTraits
    inputs: Floats  # input: NaN for a member that abstains

    @classmethod
    def create(cls, traits: MemberTraits) -> Regression:
        member_count = len(traits.min_weights)
        return cls(
            means=np.zeros(member_count + 1),
            comoments=np.zeros((member_count + 1, member_count + 1)),
            reward_count=np.zeros(1, np.int64),
            discounted_count=np.zeros(1),
            slopes=np.full(member_count, 1 / member_count),
            weights=np.full(member_count, 1 / member_count),
            prior_weights=np.full(member_count, 1 / member_count),
            scales=np.ones(member_count),
            idle_counts=np.zeros(member_count, np.int64),
            hold_count=np.zeros(1, np.int64),
            traits=traits,
            inputs=np.zeros(member_count + 1),
        )

    def get_parameters(self) -> Parameters:
        return {
            "means": self.means,
            "comoments": self.comoments,
            "reward_count": self.reward_count,
            "discounted_count": Bounded(self.discounted_count),
            "slopes": Bounded(self.slopes),
            "weights": Bounded(self.weights, 0, 1),
            "prior_weights": Bounded(self.prior_weights, 0, 1),
            "scales": Bounded(self.scales, 1),
            "idle_counts": self.idle_counts,
            "hold_count": self.hold_count,
        }


@kernel
def update_regression(regression: Regression, reward: float) -> bool:
    """Add `inputs` and their reward. Return whether the weights were fitted again."""
    inputs, means, comoments = regression.inputs, regression.means, regression.comoments
    if regression.hold_count[0]:
        regression.hold_count[0] -= 1
        return False
    inputs[-1] = reward
    regression.reward_count[0] += 1
    memory = min(max(_MEMORY_FRACTION * regression.reward_count[0], _MIN_MEMORY), _MAX_MEMORY)
    discount = 1 - 1 / memory
    regression.discounted_count[0] = count = regression.discounted_count[0] * discount + 1
    for i in range(len(inputs)):
        value = min(max(inputs[i], -_MAX_PREDICTION), _MAX_PREDICTION)
        inputs[i] = 0.0 if np.isnan(inputs[i]) else value - means[i]
        means[i] += inputs[i] / count
    for i in range(len(inputs)):
        deviation = inputs[i] * (1 - 1 / count)
        for j in range(len(inputs)):
            comoments[i, j] = comoments[i, j] * discount + deviation * inputs[j]
    if regression.reward_count[0] % _FIT_PERIOD:
        return False
    _fit_slopes(regression)
    _assign_weights(regression)
    _count_idle_rewards(regression)
    for i in range(len(regression.weights)):
        change = regression.weights[i] - regression.prior_weights[i]
        regression.prior_weights[i] += change * _FIT_PERIOD / max(memory, _MIN_PRIOR_MEMORY)
    return True


@kernel
def _fit_slopes(regression: Regression) -> None:
    comoments, slopes, scales = regression.comoments, regression.slopes, regression.scales
    count, traits = regression.discounted_count[0], regression.traits
    reward_variance, min_bias = abs(comoments[-1, -1]) / count, np.inf
    for i in range(len(slopes)):
        if traits.is_calibrated[i]:
            min_bias = min(min_bias, _compute_squared_bias(regression, i))
    for step in range(_SWEEP_COUNT * len(slopes)):
        i = step % len(slopes)
        square_sum, gradient = max(comoments[i, i], 0.0), comoments[i, -1]
        for j in range(len(slopes)):
            gradient -= comoments[i, j] * slopes[j] * (j != i)
        scales[i] = max(2 * math.sqrt(square_sum / count), 1.0)
        precision = _PRIOR_PRECISION * (reward_variance + _MIN_REWARD_VARIANCE) * scales[i] ** 2
        prior_term = precision / scales[i] * regression.prior_weights[i]
        if traits.is_calibrated[i]:
            gradient -= count * (_compute_squared_bias(regression, i) - min_bias)
            precision *= _RANDOMIZED_PRECISION_FACTOR if traits.is_randomized[i] else 1.0
        else:  # constant scores would otherwise keep their prior weight
            prior_term *= square_sum / (square_sum + _MIN_SCORE_VARIANCE * count)
        standard_error = math.sqrt(square_sum * reward_variance)
        if regression.idle_counts[i]:  # neither the prior nor noise may wake a member
            gradient -= _IDLE_L1_PENALTY * standard_error
        else:
            gradient += prior_term - _L1_PENALTY * standard_error
        slopes[i] = max(gradient, 0.0) / (square_sum + precision)


@kernel
def _compute_squared_bias(regression: Regression, member: int) -> float:
    return (regression.means[member] - regression.means[-1]) ** 2


@kernel
def _assign_weights(regression: Regression) -> None:
    """Normalize the slopes. If all are 0, the rewards say nothing, and the weights stay."""
    weights, max_weight, total = regression.weights, 0.0, 0.0
    for i in range(len(weights)):
        max_weight = max(max_weight, regression.slopes[i] * regression.scales[i])
    if max_weight > 0:
        for i in range(len(weights)):
            weight = regression.slopes[i] * regression.scales[i] / max_weight
            weights[i] = max(
                weight * (weight >= _MIN_RELATIVE_WEIGHT), regression.traits.min_weights[i]
            )
            total += weights[i]
        for i in range(len(weights)):
            weights[i] /= total


@kernel
def _compute_correlation(regression: Regression, member: int) -> float:
    """Return the member's correlation with the reward, times a factor that all members share."""
    comoments = regression.comoments
    return comoments[member, -1] / math.sqrt(max(comoments[member, member], _MIN_VARIANCE))


@kernel
def _count_idle_rewards(regression: Regression) -> None:
    threshold = 0.0
    for i in range(len(regression.weights)):
        threshold = max(threshold, _IDLE_CORRELATION_RATIO * _compute_correlation(regression, i))
    for i in range(len(regression.weights)):
        is_idle = regression.weights[i] == 0 and _compute_correlation(regression, i) <= threshold
        regression.idle_counts[i] = (regression.idle_counts[i] + _FIT_PERIOD) * is_idle
