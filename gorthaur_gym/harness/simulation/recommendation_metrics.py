"""The metrics of exposure, repeats, slates and episodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.metrics import compute_entropy, compute_gini, compute_jaccard_distances
from gorthaur_gym.datasets.dataset import Dataset

HIT_CUTOFFS = {f"hits_at_{cutoff}": cutoff for cutoff in (5, 10, 20, 40)}
RECORD_METRICS = ("novelty", "user_diversity", "repeat_rate", "first_time_accuracy")
RECOMMENDATION_METRICS = (
    *("coverage", "gini", "entropy", *RECORD_METRICS, "ndcg", "intra_list_diversity"),
    *(*HIT_CUTOFFS, "episode_return", "episode_length"),
)
_CHUNK_SIZE = 2**18
_MAX_DENSE_PAIRS = 2**26


@dataclass(frozen=True, eq=False)
class RunRecord:
    """What the table showed to whom. The metrics are computed on first access.

    Attributes:
        rows: The dataset row of each round.
        actions, rewards: Arrays of shape (rounds, slots).
        available_arms: A mask of the arms that were available in any round.
    """

    dataset: Dataset
    rows: NDArray[Any]
    actions: NDArray[Any]
    rewards: NDArray[np.float64]
    available_arms: NDArray[np.bool_]

    @cached_property
    def metrics(self) -> dict[str, float]:
        dataset, slate_size = self.dataset, self.actions.shape[1]
        first_slots = self._find_first_slots()
        slot_counts = slate_size * np.bincount(
            dataset.user_indices, count_values(self.rows, dataset.n_rows)
        )
        first_users = dataset.user_indices[self.rows[first_slots // slate_size]]
        distinct_counts = np.bincount(first_users, minlength=len(slot_counts))[slot_counts > 0]
        limits = np.minimum(slot_counts[slot_counts > 0], self.available_arms.sum())
        pulls = count_values(self.actions.ravel(), dataset.n_arms)
        metrics = {
            "novelty": pulls @ _compute_arm_novelties(dataset) / self.actions.size,
            "user_diversity": np.minimum(distinct_counts / limits, 1).mean(),
            "repeat_rate": 1 - len(first_slots) / self.actions.size,
            "first_time_accuracy": self.rewards.ravel()[first_slots].mean(),
        }
        if slate_size > 1 and dataset.arm_categories is not None:
            metrics["intra_list_diversity"] = self._compute_intra_list_diversity()
        return {name: float(value) for name, value in metrics.items()}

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

    def _compute_intra_list_diversity(self) -> float:
        categories, (round_count, slate_size) = self.dataset.arm_categories, self.actions.shape
        chunk_size = max(_CHUNK_SIZE // (slate_size * max(slate_size, categories.shape[1])), 1)
        total = sum(
            compute_jaccard_distances(categories[self.actions[start : start + chunk_size]]).sum()
            for start in range(0, round_count, chunk_size)
        )
        return total / (round_count * slate_size * (slate_size - 1))

    def __getstate__(self) -> dict[str, Any]:
        return {"metrics": self.metrics}  # a pickled result must not contain the dataset


def count_values(values: NDArray[Any], length: int) -> NDArray[np.intp]:
    """Return `np.bincount(values)`, without its 64-bit copy of all `values`."""
    counts, chunk_size = np.zeros(length, np.intp), max(_CHUNK_SIZE, length)
    for start in range(0, len(values), chunk_size):
        counts += np.bincount(values[start : start + chunk_size], minlength=length)
    return counts


def compute_exposure_metrics(pull_counts: NDArray[Any]) -> dict[str, float]:
    return {
        "coverage": float(np.mean(pull_counts > 0)),
        "gini": compute_gini(pull_counts),
        "entropy": compute_entropy(pull_counts),
    }


def compute_hits_by_round(rewards: NDArray[Any], episode_starts: NDArray[Any]) -> NDArray[Any]:
    """Return, at index t, the mean over the episodes of the reward of their first t + 1 rounds."""
    lengths = np.diff(episode_starts, append=len(rewards))
    steps = np.arange(len(rewards)) - episode_starts.repeat(lengths)
    return np.bincount(steps, rewards).cumsum() / len(episode_starts)


def _compute_arm_novelties(dataset: Dataset) -> NDArray[np.float64]:
    """Return −log₂((users with a positive reward + 1) / (users + 1)) for each arm."""
    users, is_positive = dataset.user_indices, dataset.rewards > 0
    if (user_count := users.max() + 1) < len(users):
        from scipy.sparse import csr_array

        rows_by_user = csr_array((np.ones(len(users), bool), (users, np.arange(len(users)))))
        is_positive = rows_by_user @ is_positive  # a Boolean product is a logical OR
    return np.log2((user_count + 1) / (is_positive.sum(axis=0) + 1))
