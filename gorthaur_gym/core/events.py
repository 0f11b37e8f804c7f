"""A batch of timestamped events, and its delivery to an agent."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.user_ids import hash_user_id


class Events:
    """What users did, as four read-only arrays of equal length.

    Events are not impressions: an absent (user, arm) pair is not a refusal. `len` counts the
    events, and a slice, an index array or a boolean mask selects some.

    Args:
        user_ids: The user of each event: an integer or a string, like the `user_id` of `act`.
        arms: The arm index of each event.
        rewards: A number from 0 to 1 for each event. A low rating is an event with reward 0.
        timestamps: Unix seconds, or the log's own unit if its times are not calendar times.

    Raises:
        ValueError: If the lengths differ, or a value is invalid.

    >>> events = Events(["ann", "bo"], [3, 0], [1, 0], [10, 25])
    >>> events[events.rewards > 0].arms
    array([3])
    """

    user_ids: NDArray[np.object_]
    arms: NDArray[np.int64]
    rewards: NDArray[np.float64]
    timestamps: NDArray[np.float64]

    def __init__(
        self, user_ids: ArrayLike, arms: ArrayLike, rewards: ArrayLike, timestamps: ArrayLike
    ) -> None:
        times, indices = np.asarray(timestamps), np.asarray(arms)
        if times.dtype.kind == "M":
            times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0):
            raise ValueError(f"arms must be non-negative integers, not {indices}")
        self.user_ids, self.arms = np.array(user_ids, object), indices.astype(np.int64)
        self.rewards, self.timestamps = np.array(rewards, float), times.astype(float)
        shapes = {name: column.shape for name, column in vars(self).items()}
        if set(shapes.values()) != {(indices.size,)}:
            raise ValueError(f"the columns of Events must be vectors of one length, not {shapes}")
        if not ((self.rewards >= 0) & (self.rewards <= 1)).all():
            raise ValueError(f"rewards must be numbers from 0 to 1, not {self.rewards}")
        if not np.isfinite(self.timestamps).all():
            raise ValueError(f"timestamps must be finite, not {self.timestamps}")
        for column in vars(self).values():
            column.flags.writeable = False

    @cached_property
    def user_hashes(self) -> NDArray[np.int64]:
        """A 64-bit key for each event's user, under which compiled agents know that user."""
        hashes = {user_id: hash_user_id(user_id) for user_id in set(self.user_ids)}
        column = np.fromiter(map(hashes.__getitem__, self.user_ids), np.int64, len(self))
        column.flags.writeable = False
        return column

    def __len__(self) -> int:
        return len(self.arms)

    def __getitem__(self, index: slice | NDArray[Any]) -> Self:
        if np.isscalar(index):
            raise TypeError(f"index Events with a slice or an array, not {index!r}")
        selection = object.__new__(type(self))
        for name, column in vars(self).items():  # includes `user_hashes` once it is computed
            vars(selection)[name] = selected = column[index]
            selected.flags.writeable = False
        return selection

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Events) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("user_hashes", "arms", "rewards", "timestamps")
        )

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Events({len(self):,} events)"


def get_event_observer(agent: Any) -> Callable[[Events], None] | None:
    """Return the optional method `observe_events` of `agent`, or None."""
    method = getattr(agent, "observe_events", None)
    return method if callable(method) else None
