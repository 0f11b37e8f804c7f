"""Each user's reward history, and its weight relative to the population model.

For an arm with population probability m, a user's probability has the prior Beta(κm, κ(1 − m)).
After n pulls with reward sum s, its posterior mean is (κm + s) / (κ + n). With a small
concentration κ one round is decisive; with a large one the user follows the population. Each user
has a posterior over a few values of κ, whose prior is learned across the users.
"""

from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.context_index import allocate_table, clear_index
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.core.user_rows import (
    UserRows,
    UserTable,
    get_or_insert_user,
    get_row,
    insert_entry,
    search_arm,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Ints

CONCENTRATIONS = (0.03, 0.4, 1.5, 5.0, 20.0, 200.0)
_LEARNING_RATE = 0.05
_MIN_WEIGHT = 1e-3  # so that no concentration is excluded permanently
_MAX_PULL_COUNT = 2.0**17  # counts are halved here, before single precision saturates
_RETURN_RATE_SMOOTHING = 1 / 500
_MAX_CONCENTRATION = 1e9
_ENTRY_DTYPE = np.dtype([("arm", np.int32), ("pull_count", np.float32), ("reward_sum", np.float32)])


class Histories(NamedTuple):
    """Arrays by slot have an extra last row, which stays empty and serves unknown users."""

    rows: UserRows  # an entry for each arm that the user has pulled
    likelihoods: Floats  # [slot, concentration], divided by their maximum
    arrival_counts: Floats
    regimes: Ints  # the regime of each user's last update
    regime: Ints  # the count of detected change points
    prior_weights: Floats  # of the concentrations
    fixed_concentration: float  # replaces the learned one if positive
    return_rate: Floats  # the fraction of recent arrivals that were returning users
    round_count: Ints

    @classmethod
    def create(cls, arm_count: int, max_users: int, trust: float | None) -> Histories:
        rows, slot_count = UserRows.create(max_users, _ENTRY_DTYPE, arm_count), max_users + 1
        likelihoods = allocate_table((slot_count, len(CONCENTRATIONS)), float)
        likelihoods[-1] = 1
        concentration = 0.0 if trust is None else 1 / max(trust, 1 / _MAX_CONCENTRATION) - 1
        return cls(
            rows,
            likelihoods,
            arrival_counts=allocate_table((slot_count,), float),
            regimes=allocate_table((slot_count,), np.int64),
            regime=np.zeros(1, np.int64),
            prior_weights=np.full(len(CONCENTRATIONS), 1 / len(CONCENTRATIONS)),
            fixed_concentration=concentration,
            return_rate=np.zeros(1),
            round_count=np.zeros(1, np.int64),
        )

    def get_parameters(self) -> Parameters:
        columns = {
            "likelihoods": Bounded(self.likelihoods, _MIN_WEIGHT, 2),
            "arrival_counts": Bounded(self.arrival_counts),
            "regimes": self.regimes,
        }
        return {
            "users": UserTable(self.rows, columns),
            "regime": self.regime,
            "prior_weights": Bounded(self.prior_weights, _MIN_WEIGHT, 1),
            "return_rate": Bounded(self.return_rate, 0, 2),
            "round_count": self.round_count,
        }

    def clear_arrivals(self, clears_users: bool) -> None:
        """Forget how often users have arrived and, with `clears_users`, the users themselves."""
        size = self.rows.users.size[0]
        self.arrival_counts[:size] = self.return_rate[:] = 0
        if clears_users:
            self.rows.blocks[:size] = 0
            clear_index(self.rows.users)


@kernel
def compute_concentration(histories: Histories, slot: int) -> float:
    """Return the user's κ, such that 1/(1 + κ) equals its posterior mean."""
    if histories.fixed_concentration > 0:
        return histories.fixed_concentration
    total = history_weight = 0.0
    for level in range(len(CONCENTRATIONS)):
        weight = histories.prior_weights[level] * histories.likelihoods[slot, level]
        total += weight
        history_weight += weight / (1 + CONCENTRATIONS[level])
    return total / history_weight - 1


@kernel
def get_max_count(histories: Histories, slot: int, concentration: float) -> float:
    """Return the limit on a user's pull counts, which is the prior's count after a change point."""
    return concentration if histories.regimes[slot] < histories.regime[0] else _MAX_PULL_COUNT


@kernel
def limit_counts(entry: Any, max_count: float) -> tuple[float, float]:
    """Return an entry's pull count and reward sum, scaled down to at most `max_count` pulls."""
    pull_count, reward_sum = np.float64(entry.pull_count), np.float64(entry.reward_sum)
    if pull_count > max_count:
        return max_count, reward_sum * max_count / pull_count
    return pull_count, reward_sum


@kernel
def get_counts(
    histories: Histories, slot: int, arm: int, concentration: float
) -> tuple[float, float]:
    """Return a user's pull count and reward sum for `arm`."""
    index, is_found = search_arm(histories.rows, slot, arm)
    max_count = get_max_count(histories, slot, concentration)
    return limit_counts(histories.rows.entries[index], max_count) if is_found else (0.0, 0.0)


@kernel
def prepare_history(histories: Histories, key: Any) -> tuple[int, bool]:
    """Create a history, or apply any change point to it. Return its slot, and if it is new."""
    slot, is_new = get_or_insert_user(histories.rows, key)
    if is_new:
        histories.arrival_counts[slot] = 0.0
        for level in range(len(CONCENTRATIONS)):
            histories.likelihoods[slot, level] = 1.0
    elif histories.regimes[slot] < histories.regime[0]:
        concentration = compute_concentration(histories, slot)
        for index in range(*get_row(histories.rows, slot)):
            entry = histories.rows.entries[index]
            entry.pull_count, entry.reward_sum = limit_counts(entry, concentration)
    histories.regimes[slot] = histories.regime[0]
    return slot, is_new


@kernel
def record_arrival(histories: Histories, slot: int, is_new: bool) -> None:
    histories.arrival_counts[slot] += 1
    histories.round_count[0] += 1
    smoothing = max(1 / histories.round_count[0], _RETURN_RATE_SMOOTHING)
    histories.return_rate[0] += smoothing * ((not is_new) - histories.return_rate[0])


@kernel
def record_reward(histories: Histories, slot: int, arm: int, prior: float, reward: float) -> None:
    """Add a round after `prepare_history`. `prior` is the arm's probability without the history."""
    index, is_found = search_arm(histories.rows, slot, arm)
    entry = histories.rows.entries[
        index if is_found else insert_entry(histories.rows, slot, index, arm)
    ]
    if is_found:
        _update_concentration_weights(histories, slot, entry, prior, reward)
    else:
        entry.pull_count = entry.reward_sum = 0.0
    entry.pull_count += 1
    entry.reward_sum += reward
    if entry.pull_count >= _MAX_PULL_COUNT:
        entry.pull_count /= 2
        entry.reward_sum /= 2


@kernel
def _update_concentration_weights(
    histories: Histories, slot: int, entry: Any, prior: float, reward: float
) -> None:
    """Apply Bayes' rule for this user, and a gradient step to the shared prior weights."""
    weights, likelihoods = histories.prior_weights, histories.likelihoods[slot]
    old_evidence = new_evidence = max_likelihood = total = 0.0
    for level in range(len(CONCENTRATIONS)):
        likelihood = _compute_likelihood(entry, CONCENTRATIONS[level], prior, reward)
        old_evidence += weights[level] * likelihoods[level]
        new_evidence += weights[level] * likelihoods[level] * likelihood
        max_likelihood = max(max_likelihood, likelihoods[level] * likelihood)
    for level in range(len(CONCENTRATIONS)):
        likelihood = _compute_likelihood(entry, CONCENTRATIONS[level], prior, reward)
        gain = weights[level] * likelihoods[level] * (likelihood / new_evidence - 1 / old_evidence)
        weights[level] *= 1 + _LEARNING_RATE * gain
        total += weights[level]
        likelihoods[level] = max(likelihoods[level] * likelihood / max_likelihood, _MIN_WEIGHT)
    for level in range(len(CONCENTRATIONS)):
        weights[level] = max(weights[level] / total, _MIN_WEIGHT)


@kernel
def _compute_likelihood(entry: Any, concentration: float, prior: float, reward: float) -> float:
    probability = (concentration * prior + entry.reward_sum) / (concentration + entry.pull_count)
    return max(reward * probability + (1 - reward) * (1 - probability), 1e-12)
