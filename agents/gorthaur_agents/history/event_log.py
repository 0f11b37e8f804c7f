"""The most recent events, in a ring buffer with a linked list for each user and each arm.

Events are numbered from 0. A reader passes `stop`, and sees the log as it was before that event.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.context_index import (
    ContextIndex,
    allocate_table,
    get_or_insert_slot,
)
from gorthaur_agents.core.events import call_compiled
from gorthaur_agents.core.state import Bounded, Parameters, check_range
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.warm_start import WarmStartData

MAX_EVENTS = 2**21  # a power of two
MAX_HISTORY_LENGTH = 1024  # the events of one user that a search reads
_NEVER, _FILTER_WORD_COUNT = 2**62, 16
_ENTRY_DTYPE = np.dtype(
    [
        ("user", np.int32),  # a slot of `EventLog.users`
        ("arm", np.int32),
        ("reward", np.float32),
        ("item_count", np.int32),  # the user's distinct arms so far
        ("time", np.float64),
        ("previous_of_user", np.int64),  # an event number, or -1
        ("previous_of_arm", np.int64),
        ("replaced_by", np.int64),  # the user's next event with this arm, or _NEVER
    ]
)


class EventLog(NamedTuple):
    entries: NDArray[Any]
    bounds: Ints  # the first stored event's number, and the next event's
    users: ContextIndex  # as large as `entries`, so an evicted user has no stored event
    last_of_user: Ints
    arm_filters: Ints  # a Bloom filter of each user's arms, which avoids most searches for a repeat
    last_of_arm: Ints
    arm_totals: Floats  # the sum of the users' latest rewards

    @classmethod
    def create(cls, arm_count: int, capacity: int = MAX_EVENTS) -> EventLog:
        return cls(
            allocate_table((capacity,), _ENTRY_DTYPE),
            np.zeros(2, np.int64),
            ContextIndex.create(capacity),
            allocate_table((capacity,), np.int64),
            allocate_table((capacity, _FILTER_WORD_COUNT), np.int64),
            np.full(arm_count, -1),
            np.zeros(arm_count),
        )

    @property
    def event_count(self) -> int:
        """The count of all events so far, including the evicted ones."""
        return int(self.bounds[1])

    def read_entries(self, start: int, stop: int) -> NDArray[Any]:
        """Return a copy of the stored events with numbers from `start` up to `stop`."""
        return self.entries[np.arange(max(start, self.bounds[0]), stop) % len(self.entries)]

    def mask_repeats(self, entries: NDArray[Any]) -> Floats:
        """Return the rewards of `entries`, with 0 where the user had an event with the arm."""
        previous = entries["previous_of_user"]
        is_same_count = (
            self.entries["item_count"][previous % len(self.entries)] == entries["item_count"]
        )
        return np.where(
            is_same_count & (previous >= self.bounds[0]), 0.0, entries["reward"].astype(float)
        )

    def extend(self, keys: Any, arms: Any, rewards: Any, times: Any) -> None:
        columns = zip(
            (keys, arms, rewards, times), (np.uint64, np.int64, float, float), strict=True
        )
        call_compiled(_append_events, self, *(array.astype(dtype) for array, dtype in columns))

    def build_matrix(self, stop: int, decay_rate: float = 0.0) -> Any:
        """Return the CSR matrix of each user slot's latest reward for each arm, decayed."""
        from scipy.sparse import csr_matrix

        entries = self.read_entries(0, stop)
        entries = entries[(entries["replaced_by"] >= stop) & (entries["reward"] > 0)]
        users, arms, times = entries["user"], entries["arm"], entries["time"]
        values = entries["reward"] * np.exp(decay_rate * (times - times.max(initial=0)))
        shape = users.max(initial=0) + 1, arms.max(initial=0) + 1
        return csr_matrix((values, (users, arms)), shape, np.float32).minimum(1)

    def get_parameters(self) -> Parameters:
        entries = self.read_entries(0, self.event_count)
        return {
            "first_number": self.bounds[:1],
            "user_keys": self.users.keys[entries["user"]],
            "arms": entries["arm"],
            "rewards": Bounded(entries["reward"], 0, 1),
            "times": Bounded(entries["time"]),
        }

    def set_parameters(self, stored: Parameters) -> None:
        columns = [np.ravel(stored[name]) for name in ("user_keys", "arms", "rewards", "times")]
        check_range("the log's column lengths", list(map(len, columns)), *[len(columns[0])] * 2)
        check_range("the log's length", len(columns[0]), 0, len(self.entries))
        check_range("the log's arms", columns[1], 0, len(self.last_of_arm) - 1)
        check_range("the log's first_number", stored["first_number"], 0, 2**53)
        self.bounds[:] = stored["first_number"]
        self.extend(*columns)


def list_table_pairs(data: WarmStartData) -> tuple[NDArray[Any], Ints, Floats]:
    """Return the user, arm and value of each positive reward. A row without an id is one user."""
    from scipy.sparse import coo_array

    table, row_count = coo_array(data.mask_rewards()), len(data.contexts)
    user_ids = np.array(data.user_ids or [f"warm-start row {i}" for i in range(row_count)], object)
    indices = np.flatnonzero(table.data > 0)[-MAX_EVENTS:]
    return user_ids[table.row[indices]], table.col[indices], table.data[indices]


@kernel
def get_entry(log: EventLog, number: int) -> Any:
    return log.entries[number & (len(log.entries) - 1)]


@kernel
def find_last_event(log: EventLog, slot: int, stop: int) -> int:
    """Return the number of a user's last event before `stop`, or -1. `slot` may be -1."""
    number = log.last_of_user[slot] if slot >= 0 else -1
    while number >= max(stop, log.bounds[0]):
        number = get_entry(log, number).previous_of_user
    return number if number >= log.bounds[0] else -1


@kernel
def append_event(log: EventLog, user_key: Any, arm: int, reward: float, time: float) -> None:
    number = log.bounds[1]
    entry = get_entry(log, number)
    if number - log.bounds[0] == len(log.entries):
        log.arm_totals[entry.arm] -= entry.reward * (entry.replaced_by == _NEVER)
        log.bounds[0] += 1
    slot, is_new = get_or_insert_slot(log.users, user_key)
    previous = other = find_last_event(log, -1 if is_new else slot, number)
    entry.item_count = 1 + (get_entry(log, previous).item_count if previous >= 0 else 0)
    word, bit = arm // 64 % _FILTER_WORD_COUNT, 1 << arm % 64
    may_repeat = (log.arm_filters[slot, word] & bit) != 0
    log.arm_filters[slot, word] |= bit
    for _ in range(MAX_HISTORY_LENGTH * may_repeat):
        if other < log.bounds[0]:
            break
        if get_entry(log, other).arm == arm:
            get_entry(log, other).replaced_by = number
            log.arm_totals[arm] -= get_entry(log, other).reward
            entry.item_count -= 1
            break
        other = get_entry(log, other).previous_of_user
    entry.user, entry.arm, entry.reward, entry.time = slot, arm, reward, time
    entry.previous_of_user, entry.previous_of_arm = previous, log.last_of_arm[arm]
    entry.replaced_by = _NEVER
    log.last_of_user[slot] = log.last_of_arm[arm] = number
    log.arm_totals[arm] += entry.reward
    log.bounds[1] += 1


@kernel
def _append_events(log: EventLog, keys: Any, arms: Ints, rewards: Floats, times: Floats) -> None:
    for index in range(len(arms)):
        append_event(log, keys[index], arms[index], rewards[index], times[index])


class History(NamedTuple):
    """Scratch: one user's latest event for each distinct arm, most recent first."""

    length: Ints
    arms: Ints
    rewards: Floats
    times: Floats
    weights: Floats  # the rewards, unless a caller has replaced them

    @classmethod
    def create(cls, max_length: int = MAX_HISTORY_LENGTH) -> History:
        arms = np.zeros(max_length, np.int64)
        return cls(np.zeros(1, np.int64), arms, *np.zeros((3, max_length)))


@kernel
def read_history(log: EventLog, slot: int, stop: int, history: History) -> int:
    """Fill `history`, and return its length."""
    number, length = find_last_event(log, slot, stop), 0
    for _ in range(MAX_HISTORY_LENGTH):
        if number < log.bounds[0] or length == len(history.arms):
            break
        entry = get_entry(log, number)
        if entry.replaced_by >= stop:
            history.arms[length], history.times[length] = entry.arm, entry.time
            history.rewards[length] = history.weights[length] = entry.reward
            length += 1
        number = entry.previous_of_user
    history.length[0] = length
    return length
