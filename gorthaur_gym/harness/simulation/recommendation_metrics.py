"""The metrics of exposure, repeats, slates and episodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.metrics import compute_jaccard_distances
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.scenario import Scenario

type UserTotals = tuple[NDArray[Any], NDArray[Any]]  # numerators and denominators, by user index

_CHUNK_SIZE = 2**18
_MAX_DENSE_PAIRS = 2**26


@dataclass(frozen=True, eq=False)
class RunRecord:
    """What the table showed to whom. The metrics are computed on first access.

    Attributes:
        rows: The dataset row of each round.
        actions, rewards: Arrays of shape (rounds, slots).
        available_arms: A mask of the arms that were available in any round.
        scenario: The phases and the protocol that the rounds followed.
    """

    dataset: Dataset
    rows: NDArray[Any]
    actions: NDArray[Any]
    rewards: NDArray[np.float64]
    available_arms: NDArray[np.bool_]
    scenario: Scenario | None = None

    @cached_property
    def metrics(self) -> dict[str, float]:
        return {name: float(n.sum() / d.sum()) for name, (n, d) in self.user_totals.items()}

    @cached_property
    def slot_counts(self) -> NDArray[np.float64]:
        """The number of slots of each user."""
        row_counts = count_values(self.rows, self.dataset.n_rows)
        return self.actions.shape[1] * np.bincount(self.dataset.user_indices, row_counts)

    @cached_property
    def reward_sums(self) -> NDArray[np.float64]:
        return self.sum_by_user(self.rewards)

    @cached_property
    def user_totals(self) -> dict[str, UserTotals]:
        dataset, slate_size, slot_counts = self.dataset, self.actions.shape[1], self.slot_counts
        first_slots = self._find_first_slots()
        first_users = dataset.user_indices[self.rows[first_slots // slate_size]]
        distinct_counts = np.bincount(first_users, minlength=len(slot_counts))
        first_sums = np.bincount(first_users, self.rewards.ravel()[first_slots], len(slot_counts))
        limits = np.minimum(slot_counts, self.available_arms.sum()).clip(min=1)
        novelties = _compute_novelties(self.scenario.dataset if self.scenario else dataset)
        totals = {
            "novelty": (self.sum_by_user(self.actions, novelties), slot_counts),
            "user_diversity": (np.minimum(distinct_counts / limits, 1), slot_counts > 0),
            "repeat_rate": (slot_counts - distinct_counts, slot_counts),
            "first_time_accuracy": (first_sums, distinct_counts),
        }
        if slate_size > 1 and dataset.arm_categories is not None:
            totals["intra_list_diversity"] = self._sum_slate_distances(), slot_counts
        if self.scenario and self.scenario.has_visits:
            totals |= self._sum_visit_hits(self.scenario.visits.is_new_arm)
        return totals

    def sum_by_user(
        self, values: NDArray[Any], lookup_table: NDArray[Any] | None = None
    ) -> NDArray[np.float64]:
        """Sum `values`, or `lookup_table[values]`, which have a row per round, for each user."""
        row_count = self.dataset.n_rows
        row_sums, chunk_size = np.zeros(row_count), max(_CHUNK_SIZE, row_count)
        for start in range(0, len(self.rows), chunk_size):
            chunk = values[start : start + chunk_size]
            chunk = chunk if lookup_table is None else lookup_table.take(chunk)
            chunk = chunk.ravel() if chunk.size == len(chunk) else chunk.sum(axis=1)
            row_sums += np.bincount(self.rows[start : start + chunk_size], chunk, row_count)
        return np.bincount(self.dataset.user_indices, row_sums)

    def _sum_visit_hits(self, is_new_arm: NDArray[np.bool_]) -> dict[str, UserTotals]:
        """Return the metrics that compare each slate with all relevant arms of its visit."""
        slate_size, relevant = self.actions.shape[1], self.dataset.rewards[self.rows]
        rounds = np.arange(len(self.rows)).repeat(slate_size)
        is_hit = relevant[rounds, self.actions.ravel()].reshape(self.actions.shape)
        hit_counts, ones = is_hit.sum(axis=1), np.ones(len(self.rows))
        by_round = {
            "recall": (hit_counts / relevant.sum(axis=1), ones),
            "hit_rate": (hit_counts > 0, ones),
        }
        for age, is_member in (("new", is_new_arm), ("old", ~is_new_arm)):
            if (relevant_counts := relevant @ is_member).any():
                by_round[f"{age}_item_recall"] = is_hit * is_member[self.actions], relevant_counts
        return {
            name: (self.sum_by_user(numerators), self.sum_by_user(denominators))
            for name, (numerators, denominators) in by_round.items()
        }

    def _find_first_slots(self) -> NDArray[np.intp]:
        """Return the flat index of the first slot of each distinct (user, item) pair."""
        dataset, slate_size = self.dataset, self.actions.shape[1]

        def get_pair_keys(rounds: slice) -> NDArray[np.intp]:
            users = dataset.user_indices[self.rows[rounds], None]
            return (users * dataset.n_arms + self.actions[rounds]).ravel()

        pair_count = (int(dataset.user_indices.max()) + 1) * dataset.n_arms
        if pair_count > _MAX_DENSE_PAIRS:
            return np.unique(get_pair_keys(slice(None)), return_index=True)[1]
        was_shown, first_slots = np.zeros(pair_count, bool), []
        chunk_size = _CHUNK_SIZE // slate_size
        for start in range(0, len(self.rows), chunk_size):  # sorts only the new pairs
            keys = get_pair_keys(slice(start, start + chunk_size))
            candidates = np.flatnonzero(~was_shown[keys])
            new_keys, indices = np.unique(keys[candidates], return_index=True)
            was_shown[new_keys] = True
            first_slots.append(start * slate_size + candidates[indices])
        return np.concatenate(first_slots)

    def _sum_slate_distances(self) -> NDArray[np.float64]:
        """Return each user's sum, over slots, of the mean distance to the slate's other items."""
        categories, (round_count, slate_size) = self.dataset.arm_categories, self.actions.shape
        chunk_size = max(_CHUNK_SIZE // (slate_size * max(slate_size, categories.shape[1])), 1)
        sums = [
            compute_jaccard_distances(categories[chunk]).sum(axis=(1, 2))
            for chunk in np.split(self.actions, range(chunk_size, round_count, chunk_size))
        ]
        return self.sum_by_user(np.concatenate(sums)) / (slate_size - 1)

    def __getstate__(self) -> dict[str, Any]:
        return {"metrics": self.metrics}  # a pickled result must not contain the dataset


def count_values(values: NDArray[Any], length: int) -> NDArray[np.intp]:
    """Return `np.bincount(values)`, without its 64-bit copy of all `values`."""
    counts, chunk_size = np.zeros(length, np.intp), max(_CHUNK_SIZE, length)
    for start in range(0, len(values), chunk_size):
        counts += np.bincount(values[start : start + chunk_size], minlength=length)
    return counts


def get_episode_steps(episode_starts: NDArray[Any], round_count: int) -> NDArray[Any]:
    """Return the index of each round within its episode."""
    lengths = np.diff(episode_starts, append=round_count)
    return np.arange(round_count) - episode_starts.repeat(lengths)


def compute_hits_by_round(rewards: NDArray[Any], episode_starts: NDArray[Any]) -> NDArray[Any]:
    """Return, at index t, the mean over the episodes of the reward of their first t + 1 rounds."""
    steps = get_episode_steps(episode_starts, len(rewards))
    return np.bincount(steps, rewards).cumsum() / len(episode_starts)


def _compute_novelties(dataset: Dataset) -> NDArray[np.float64]:
    """Return −log₂((users with a positive reward + 1) / (users + 1)) for each arm."""
    users, is_positive = dataset.user_indices, dataset.rewards > 0
    if (user_count := users.max() + 1) < len(users):
        from scipy.sparse import csr_array

        rows_by_user = csr_array((np.ones(len(users), bool), (users, np.arange(len(users)))))
        is_positive = rows_by_user @ is_positive  # a Boolean product is a logical OR
    return np.log2((user_count + 1) / (is_positive.sum(axis=0) + 1))
