"""The division of a dataset's users: into warm start, validation and test, or by a holdout.

A division never depends on a run's seed, except for the choice of held-out users.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.matrices import Matrix

VALIDATION_FRACTION = 0.2  # of the warm start
_SPLIT_SEED = 0


class UserRanking:
    """An order of the users: by their first timestamp if `is_chronological`, otherwise random."""

    def __init__(self, dataset: Dataset, is_chronological: bool) -> None:
        users = dataset.user_indices
        self.user_count = int(users.max()) + 1
        self._timestamps = dataset.timestamps if is_chronological else None
        if self._timestamps is None:
            user_ranks = np.random.default_rng(_SPLIT_SEED).permutation(self.user_count)
        else:
            users_by_time = users[dataset.rows_by_time]
            user_ranks = np.unique(users_by_time, return_index=True)[1].argsort().argsort()
        self._row_ranks = user_ranks[users]

    def select_part(self, start: int, stop: int) -> Part:
        """Return the users with ranks from `start` to `stop`, until the next user's arrival."""
        rows = (start <= self._row_ranks) & (self._row_ranks < stop)
        if self._timestamps is None or stop >= self.user_count:
            return Part(rows, np.inf)
        end_time = float(self._timestamps[self._row_ranks == stop].min())
        return Part(rows & (self._timestamps <= end_time), end_time)


class Part(NamedTuple):
    """Some of a dataset's users. What happens after `end_time` belongs to the next part."""

    rows: NDArray[np.bool_]
    end_time: float


def split_warm_start(ranking: UserRanking, fraction: float, split: str) -> tuple[Part, Part]:
    """Return the users who arrive and the warm-start users. No user arrives in two splits."""
    user_count = ranking.user_count
    warm_count = round(fraction * user_count)
    train_count = warm_count - max(round(VALIDATION_FRACTION * warm_count), 1)
    start, stop = {
        "train": (0, train_count),
        "validation": (train_count, warm_count),
        "test": (warm_count, user_count),
    }[split]
    if not 0 < (warm_count if split == "test" else train_count) <= warm_count < user_count:
        raise ValueError(
            f"warm_start_fraction={fraction} selects {warm_count:,} of the {user_count:,} users, "
            f"which leaves an empty part with split={split!r}"
        )
    return ranking.select_part(start, stop), ranking.select_part(0, start)


def count_held_out_users(fraction: float, user_count: int) -> int:
    held_out_count = round(fraction * user_count)
    if not 0 < held_out_count < user_count:
        raise ValueError(
            f"holdout={fraction} would hold out {held_out_count} of the {user_count} users"
        )
    return held_out_count


def cut_rewards(dataset: Dataset, end_time: float) -> tuple[Matrix, Matrix | None]:
    """Return the reward table and the action masks as they were known at `end_time`.

    A later rating, or one of an arm that is released later, is like a pair without a rating.
    """
    if end_time == np.inf:
        return dataset.rewards, dataset.offered
    from scipy.sparse import csr_array

    def remove_future(table: Any) -> Any:
        known = csr_array(table)
        if dataset.reward_timestamps is not None:
            is_later: csr_array = dataset.reward_timestamps.copy()
            is_later.data = (is_later.data > end_time).astype(known.dtype)
            known = known - known * is_later
        if dataset.arm_timestamps is not None:
            known = csr_array(known * (dataset.arm_timestamps <= end_time))
        known.eliminate_zeros()
        return known.toarray() if isinstance(table, np.ndarray) else known

    masks = None if dataset.offered is None else remove_future(dataset.offered)
    return remove_future(dataset.rewards), masks
