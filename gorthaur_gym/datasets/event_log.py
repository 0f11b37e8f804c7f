"""The timestamped events behind a dataset's reward table."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.events import Events
from gorthaur_gym.core.user_ids import UserId
from gorthaur_gym.datasets.matrices import Matrix, build_matrix

_EPOCH_RANGE = 3.15e8, 4.1e9  # 1980 to 2100; excludes numbers such as 20240131 and 202401311300
_COLUMNS = "rows", "arms", "rewards", "timestamps"


@dataclass(frozen=True, eq=False)
class EventLog:
    """Events in any order, which refer to the rows and arms of a dataset by index.

    Args:
        rows: The dataset row of each event.
        arms: The arm of each event.
        rewards: A number from 0 to 1 for each event.
        timestamps: A number for each event.
        has_dates: Whether `timestamps` are known to be Unix seconds. Otherwise they count as epoch
            times if their median is from 1980 to 2100, in seconds, ms, µs or ns.
    """

    rows: NDArray[np.integer]
    arms: NDArray[np.integer]
    rewards: NDArray[Any]
    timestamps: NDArray[Any]
    has_dates: bool = False

    def __post_init__(self) -> None:
        vars(self).update({name: np.asarray(getattr(self, name)) for name in _COLUMNS})

    def check_shape(self, name: str, shape: tuple[int, int]) -> None:
        """Raise ValueError unless the log fits a reward table of `shape`. @private"""
        if {getattr(self, column).shape for column in _COLUMNS} != {(max(self.rows.size, 1),)}:
            raise ValueError(f"the columns of {name} must be non-empty vectors of one length")
        for column, count in zip(("rows", "arms"), shape, strict=True):
            indices = getattr(self, column)
            if indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= count:
                raise ValueError(f"{name}.{column} must be integers from 0 to {count - 1}")

    @cached_property
    def units_per_second(self) -> float | None:
        """The scale of `timestamps`, or None if they are not calendar times."""
        if self.has_dates:
            return 1.0
        median, (low, high) = np.median(self.timestamps), _EPOCH_RANGE
        return next((scale for scale in (1.0, 1e3, 1e6, 1e9) if low <= median / scale < high), None)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the events."""
        digest = hashlib.sha256(repr(self.units_per_second).encode())
        for name in _COLUMNS:
            digest.update(np.ascontiguousarray(getattr(self, name), float).data)
        return digest.hexdigest()

    def select(self, index: slice | NDArray[Any]) -> Self:
        """Return the events at `index`, in the same unit of time. @private"""
        selection = replace(self, **{name: getattr(self, name)[index] for name in _COLUMNS})
        vars(selection)["units_per_second"] = self.units_per_second
        return selection

    def sort_by_time(self) -> Self:
        """Return the events in time order; ties keep their order. @private"""
        return self.select(self.timestamps.argsort(kind="stable"))

    def build_events(self, user_ids: list[UserId], user_hashes: NDArray[np.int64]) -> Events:
        """Return the form that agents receive, given each dataset row's user. @private"""
        seconds = self.timestamps / (self.units_per_second or 1)
        events = Events(np.array(user_ids, object)[self.rows], self.arms, self.rewards, seconds)
        vars(events)["user_hashes"] = user_hashes[self.rows]
        return events[:]  # makes the hashes read-only

    def build_reward_table(self, shape: tuple[int, int]) -> Matrix:
        """Return the maximum reward of each (row, arm) pair, as a CSR array. @private"""
        keys = self.rows.astype(np.int64) * shape[1] + self.arms
        pairs, pair_indices = np.unique(keys, return_inverse=True)
        np.maximum.at(maxima := np.zeros(len(pairs)), pair_indices, self.rewards.astype(float))
        return build_matrix(maxima, np.divmod(pairs, shape[1]), shape, dense=False)


@dataclass(frozen=True, eq=False)
class FixedSplit:
    """A division that comes with a dataset, and replaces the random division of its users.

    Args:
        warm_start: Events that precede all rewards of the dataset, in time order.
            `warm_start_fraction` selects their earliest share.
        row_splits: The `split` in which each row arrives; any other text for none.
    """

    warm_start: EventLog
    row_splits: NDArray[np.str_]
