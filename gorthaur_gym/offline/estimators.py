"""Importance-weighted estimators of a policy's mean reward, per position and per slate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gorthaur_gym.offline.intervals import (
    TEST_TAIL_PROBABILITY,
    Estimate,
    Floats,
    estimate_bounded_mean,
    estimate_weighted_mean,
)

# Low, since the test runs for every agent, position and seed, on rounds that may be dependent.
_SUPPORT_TAIL_PROBABILITY = 1e-6


class Terms(NamedTuple):
    """An estimate as the mean of independent `values`, one for each round.

    Attributes:
        minimum, maximum: The extreme values that a round could have, observed or not.
        lower_margin, upper_margin: Bounds on the bias, which extend the interval.
    """

    values: Floats
    minimum: float
    maximum: float
    lower_margin: float
    upper_margin: float

    def estimate_mean(self, lower_limit: float = 0) -> Estimate:
        bounds = min(self.minimum, self.values.min()), max(self.maximum, self.values.max())
        estimate = estimate_bounded_mean(self.values, *bounds)
        return estimate.widen_interval(self.lower_margin, self.upper_margin, lower_limit)

    def subtract_rewards(self, rewards: Floats) -> Terms:
        """Return the terms of the paired difference from the logging policy's `rewards`."""
        return self._replace(values=self.values - rewards, minimum=self.minimum - 1)


@dataclass(frozen=True)
class WeightedRewards:
    """A policy's importance weights at one position, and the estimators that use them.

    Attributes:
        weights: Each round's weight w, whose expectation is 1.
        weighted_rewards: Each round's w·r, for a reward r in [0, `max_reward`].
        pull_counts: For each arm, its selection probabilities summed over the rounds.
        max_weight: The largest weight that a round could have under any logged action.
        absent_fractions: The fractions of selections in each of `Log.support_violations`.
        min_propensity: The lowest positive propensity that a selection may have had.
        policy_predictions: Each round's predicted reward q under the policy, if there is a model.
        weighted_predictions: Each round's w·q for the logged action, if there is a model.
    """

    weights: Floats
    weighted_rewards: Floats
    pull_counts: Floats
    max_weight: float = 1.0
    absent_fractions: Floats = field(default_factory=lambda: np.zeros(2))
    min_propensity: float = 1.0
    max_reward: float = 1.0
    policy_predictions: Any = None
    weighted_predictions: Any = None

    @cached_property
    def effective_size(self) -> float:
        """(Σw)² / Σw²."""
        weights = self.weights
        return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0

    @cached_property
    def weight_bias(self) -> float:
        """The mean weight minus 1, or 0 if the difference is not significant."""
        return self._test_mean_weight(self.max_weight, TEST_TAIL_PROBABILITY)

    @property
    def unobserved_fraction(self) -> float:
        """The fraction of selections that no round represents, so that their reward is unknown."""
        return max(self.absent_fractions[0], -self.weight_bias)

    @cached_property
    def uncovered_fraction(self) -> float:
        """The part of `unobserved_fraction` that is shown to have zero propensity."""
        max_weight = max(self.max_weight, 1 / self.min_propensity)
        bias = self.weight_bias and self._test_mean_weight(max_weight, _SUPPORT_TAIL_PROBABILITY)
        return max(self.absent_fractions[1], -bias)

    def _test_mean_weight(self, max_weight: float, tail_probability: float) -> float:
        mean = estimate_bounded_mean(self.weights, 0, max_weight, tail_probability)
        return 0.0 if mean.low <= 1 + 1e-9 and mean.high >= 1 - 1e-9 else mean.value - 1

    @property
    def excess_weight(self) -> float:
        """The significant excess of the mean weight over 1, which contradicts the propensities."""
        return max(self.weight_bias, 0.0)

    def estimate_inverse_propensity(self) -> tuple[Estimate, Terms]:
        """Return Σwr / n."""
        bounds = 0, self.max_weight * self.max_reward
        # An undetected support violation biases this sum downwards, unlike the self-normalised one.
        undetected_bias = (
            self.estimate_self_normalised()[0].high
            - estimate_bounded_mean(self.weighted_rewards, *bounds).high
        )
        upper_margin = max(self.unobserved_fraction + self.excess_weight, undetected_bias)
        terms = Terms(self.weighted_rewards, *bounds, self.excess_weight, upper_margin)
        return terms.estimate_mean(), terms

    def estimate_self_normalised(self) -> tuple[Estimate, Terms]:
        """Return Σwr / Σw. Its terms are the first-order expansion of that ratio."""
        weights, max_reward = self.weights, self.max_reward
        if not weights.any():
            return Estimate(np.nan, 0, 1), Terms(np.full(len(weights), 0.5), 0, 1, 0.5, 0.5)
        fractions = self.weighted_rewards / np.where(weights > 0, weights * max_reward, 1)
        estimate = estimate_weighted_mean(fractions.clip(0, 1), weights, self.max_weight)
        value, low, high = (max_reward * each for each in estimate)
        margins = (
            self.unobserved_fraction * low + self.excess_weight,
            self.unobserved_fraction * max(1 - high, 0) + self.excess_weight,
        )
        values = value + (self.weighted_rewards - value * weights) / weights.mean()
        scale = self.max_weight / weights.mean()
        bounds = value - scale * value, value + scale * (max_reward - value)
        return Estimate(value, low, high).widen_interval(*margins), Terms(values, *bounds, *margins)

    def estimate_doubly_robust(self) -> tuple[Estimate, Terms]:
        """Return Σ(q(policy) + w·(r − q(logged action))) / n."""
        values = self.policy_predictions + self.weighted_rewards - self.weighted_predictions
        # An unobserved round can shift the mean by its weight times the model's error.
        mean = float(self.policy_predictions.mean())
        bounds = mean - self.max_weight * mean, mean + self.max_weight * (self.max_reward - mean)
        margin = self.unobserved_fraction + self.excess_weight
        terms = Terms(values, *bounds, margin, margin)
        return terms.estimate_mean(), terms


def average_positions(
    parts: Sequence[Terms], indexers: Sequence[Any], shares: Floats, round_count: int
) -> Terms:
    """Return the terms of the mean over positions, which is weighted by `shares`.

    `indexers` select each position's rounds. The slots of a round are correlated, so they form
    one term.
    """
    values, lower_extents, upper_extents = np.zeros(round_count), [], []
    for part, rounds, share in zip(parts, indexers, shares, strict=True):
        mean, scale = part.values.mean(), share * round_count / len(part.values)
        values += share * mean
        values[rounds] += scale * (part.values - mean)
        lower_extents.append(scale * (part.minimum - mean))
        upper_extents.append(scale * (part.maximum - mean))
    margins = shares @ [(part.lower_margin, part.upper_margin) for part in parts]
    mean = values.mean()
    return Terms(values, mean + min(lower_extents), mean + max(upper_extents), *margins)
