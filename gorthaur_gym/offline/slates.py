"""Importance weights for the slots of a slate, by click model.

Each function `_weigh_*` returns two arrays. `weights[t, j, i]` is the weight of round t's logged
slot i in the estimate for position j. `numerators[t, j, a]`, divided by a propensity, is the weight
that arm a would have had.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.envs.protocol import CLICK_MODELS, Protocol
from gorthaur_gym.offline.intervals import TEST_TAIL_PROBABILITY, Floats, estimate_bounded_mean
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.policies import SlatePolicy

_MIN_EXAMINATION = 1e-6
_TRUNCATION_LEVEL = 1e-6  # the significance level of the test for slates that end at a click
_MIN_PREFIX_PROPENSITY = 1e-100  # prevents overflow; such a weight gets no estimate


@dataclass(frozen=True, eq=False)
class SlateWeighting:
    """The estimator that is valid for a log's propensities and a click model.

    Attributes:
        examination: The probability that a user examines each position.
    """

    log: Log
    click_model: str | None
    examination: Floats

    @classmethod
    def create(cls, log: Log, click_model: str | None, examination: Any) -> Self:
        if click_model is not None:
            check_choice("click_model", click_model, CLICK_MODELS)
        if examination is None:
            protocol = Protocol(slate_size=log.slate_size, click_model=click_model or "independent")
            return cls(log, click_model, protocol.compute_examination_probabilities())
        if click_model != "position":
            raise ValueError(f"examination needs click_model='position', not {click_model!r}")
        values = np.array(examination, dtype=float)
        is_valid = (values >= _MIN_EXAMINATION) & (values <= 1)
        if values.shape != (log.slate_size,) or not is_valid.all():
            raise ValueError(
                f"examination must have {log.slate_size} probabilities from {_MIN_EXAMINATION:g} "
                f"to 1, one for each position, not {examination!r}"
            )
        return cls(log, click_model, values)

    @property
    def pools_slots(self) -> bool:
        """Whether every logged slot contributes to the estimate for every position."""
        is_separable = self.click_model in ("independent", "position")
        return is_separable and not self.log.marginal and self.log.slate_size > 1

    @property
    def uses_prefixes(self) -> bool:
        """Whether a slot's weight depends on the slots above it."""
        return not (self.pools_slots or self.log.marginal) and self.log.slate_size > 1

    @cached_property
    def reward_factors(self) -> Floats:
        """At [j, i], the factor that converts a reward in logged slot i to one in position j."""
        if self.pools_slots:
            return self.examination[:, None] / self.examination
        return np.ones((self.log.get_slots("actions").shape[1],) * 2)

    @cached_property
    def prediction_factors(self) -> Floats:
        """For each position, its mean reward relative to the mean over all positions."""
        means = self.examination
        if not self.pools_slots:
            rewards, positions = self.log.get_slots("rewards"), range(self.log.slate_size)
            means = np.array([rewards[self.log.locate_position(each)].mean() for each in positions])
        return means / means.mean() if means.any() else np.ones(len(means))

    @cached_property
    def failure_reason(self) -> str:
        """Why the log supports no estimate under the click model, or an empty string."""
        if self.log.marginal and self.log.slate_size > 1 and self.click_model == "cascade":
            return "click_model='cascade' needs propensities that are conditional on earlier slots"
        if self._is_truncated_at_clicks():
            return (
                "every short slate ends with a click, so the log seems to omit later slots; "
                "log them with reward 0"
            )
        if self.pools_slots and self._has_position_trend():
            return (
                f"the rewards by position contradict click_model={self.click_model!r}, or a "
                "position is not randomized; omit click_model"
            )
        return ""

    def compute_weights(self, rounds: slice, policy: SlatePolicy) -> tuple[Floats, Floats]:
        actions = self.log.get_slots("actions")[rounds]
        propensities = self.log.get_slots("propensities")[rounds]
        if self.pools_slots:
            examination = self.examination * self.log.is_logged[rounds]
            return _weigh_pooled_slots(policy.marginals, actions, propensities, examination)
        if self.uses_prefixes:
            return _weigh_prefixes(policy.prefix_probabilities, actions, propensities)
        return _weigh_separate_slots(policy.marginals, actions, propensities)

    def _is_truncated_at_clicks(self) -> bool:
        """Test whether the size of a slate depends on its rewards, which biases later positions."""
        log, is_click = self.log, self.log.get_slots("rewards") > 0
        rounds = np.flatnonzero(log.slate_sizes < log.slate_size)
        chance = is_click[log.is_logged].mean() ** len(rounds)
        ends_with_click = is_click[rounds, log.slate_sizes[rounds] - 1]
        return bool(ends_with_click.all() and chance < _TRUNCATION_LEVEL)

    def _has_position_trend(self) -> bool:
        """Test whether Des Raj's estimates of the arms' total reward vary with the slot."""
        is_complete = self.log.is_logged[:, -1]
        rewards = self.log.rewards[is_complete] / self.examination
        totals = rewards.cumsum(axis=1) - rewards + rewards / self.log.propensities[is_complete]
        contrasts = totals @ np.linspace(-1, 1, self.log.slate_size)
        bound = max(float(abs(contrasts).max()), 1.0)
        _, low, high = estimate_bounded_mean(contrasts, -bound, bound, TEST_TAIL_PROBABILITY)
        return not low <= 0 <= high


def _weigh_separate_slots(
    probabilities: Floats, actions: NDArray[np.intp], propensities: Floats
) -> tuple[Floats, Floats]:
    """Independent IPS (Li et al., 2018): w_j = π(a_j in position j) / p_j."""
    weights = np.take_along_axis(probabilities, actions[..., None], 2) / propensities[..., None]
    return weights * np.eye(actions.shape[1]), probabilities


def _weigh_prefixes(
    probabilities: Floats, actions: NDArray[np.intp], propensities: Floats
) -> tuple[Floats, Floats]:
    """Reward-interaction IPS (McInerney et al., 2020): w_j = π(a_1…a_j) / (p_1 ⋯ p_j)."""
    earlier = (propensities.cumprod(axis=1) / propensities).clip(min=_MIN_PREFIX_PROPENSITY)
    return _weigh_separate_slots(probabilities / earlier[..., None], actions, propensities)


def _weigh_pooled_slots(
    marginals: Floats, actions: NDArray[np.intp], propensities: Floats, examination: Floats
) -> tuple[Floats, Floats]:
    """Des Raj's estimator for sampling without replacement: w_ji = c_i · π(a_i in position j).

    For any f and each slot m, Σ_{i<m} f(a_i) + f(a_m) / p_m has the expectation Σ_a f(a): the
    earlier arms are known, and the draw represents the others. Averaging over m, with shares λ_m
    in proportion to `examination`, gives c_i = λ_i / p_i + Σ_{m>i} λ_m.
    """
    shares = examination / examination.sum(axis=1, keepdims=True)
    coefficients = shares / propensities + (1 - shares.cumsum(axis=1)).clip(min=0)
    weights = np.take_along_axis(marginals, actions[:, None], 2) * coefficients[:, None]
    return weights, marginals * shares.max(axis=1)[:, None, None]
