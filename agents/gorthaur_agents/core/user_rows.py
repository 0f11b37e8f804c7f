"""A list of entries for each user, in memory that is proportional to the entries."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.context_index import (
    BYTES_PER_KEY,
    DEFAULT_MAX_KEYS,
    ContextIndex,
    ContextTable,
    allocate_table,
    find_slot,
    get_or_insert_slot,
)
from gorthaur_agents.core.state import (
    Bounded,
    Parameters,
    check_range,
    get_record_fields,
    import_parameters,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Ints
from gorthaur_gym.core.validation import check_size

_MEAN_ENTRIES_PER_USER = 50  # the limit on all entries, divided by the limit on users
_BLOCK_DTYPE = np.dtype([("start", np.int64), ("length", np.int32), ("capacity", np.int32)])


class UserRows(NamedTuple):
    """A user's row is a block of `entries`, and moves to one twice as large when it is full.

    Kernels cannot allocate, so blocks are taken in sequence from one half of `entries`. When that
    half is used up, the rows are packed into the other. Those of the least recently used users are
    then emptied, if there are more than `max_entry_count` entries.
    """

    users: ContextIndex
    blocks: NDArray[Any]  # by slot; the extra last one stays empty, and serves unknown users
    entries: NDArray[Any]  # records, whose field `arm` is an arm index
    free_range: Ints  # of `entries`, in the current half
    max_entry_count: int
    max_length: int
    arm_count: int
    is_sorted: bool  # by arm, without repeats

    @classmethod
    def create(
        cls, max_users: int, dtype: np.dtype[Any], arm_count: int, max_length: int | None = None
    ) -> UserRows:
        """Return empty rows. They are sorted by arm unless they have a `max_length`."""
        length = min(max_length or arm_count, arm_count)
        entry_count = min(
            max_users * length, _MEAN_ENTRIES_PER_USER * max(max_users, DEFAULT_MAX_KEYS)
        )
        half_size = entry_count * 4 // 3 + 2 * length
        check_size(
            f"the histories of {max_users:,} users",
            max_users * (BYTES_PER_KEY + _BLOCK_DTYPE.itemsize) + 2 * half_size * dtype.itemsize,
        )
        return cls(
            ContextIndex.create(max_users),
            allocate_table((max_users + 1,), _BLOCK_DTYPE),
            allocate_table((2 * half_size,), dtype),
            np.array([0, half_size]),
            entry_count,
            length,
            arm_count,
            is_sorted=max_length is None,
        )


class UserTable(NamedTuple):
    """The saved form of rows and of arrays by slot. The rows' entries are concatenated."""

    rows: UserRows
    columns: Parameters

    def get_parameters(self) -> Parameters:
        rows = self.rows
        blocks = rows.blocks[: rows.users.size[0]]
        lengths = blocks["length"]
        offsets = np.repeat(blocks["start"] - (lengths.cumsum() - lengths), lengths)
        entries = rows.entries[offsets + np.arange(len(offsets))]
        fields = {name: Bounded(field) for name, field in get_record_fields(entries).items()}
        fields["arm"] = Bounded(entries["arm"], 0, rows.arm_count - 1)
        table = ContextTable(rows.users, self.columns | {"lengths": rows.blocks["length"]})
        return table.get_parameters() | {"entries": fields}

    def set_parameters(self, stored: Parameters) -> None:
        rows, lengths, entries = self.rows, stored["lengths"], stored["entries"]
        check_range("a history's length", lengths, 0, rows.max_length)
        rows.free_range[0] = entry_count = lengths.sum()
        check_range("the count of history entries", entry_count, 0, rows.free_range[1])
        check_range("the histories' size", list(map(len, entries.values())), *[entry_count] * 2)
        import_parameters(get_record_fields(rows.entries), entries)
        row_offsets = np.repeat(np.arange(len(lengths)) * rows.arm_count, lengths)
        if rows.is_sorted and (np.diff(row_offsets + entries["arm"]) <= 0).any():
            raise ValueError("a history's arms are not in ascending order")
        blocks = {"start": lengths.cumsum() - lengths, "length": lengths, "capacity": lengths}
        table = ContextTable(rows.users, self.columns | get_record_fields(rows.blocks))
        table.set_parameters(stored | blocks)


@kernel
def get_row(rows: UserRows, slot: int) -> tuple[int, int]:
    """Return the range of a row in `entries`, which is valid until the next `insert_entry`."""
    block = rows.blocks[slot]
    return block.start, block.start + block.length


@kernel
def find_row(rows: UserRows, key: Any) -> tuple[int, int]:
    """Like `get_row`, for a user's key. An unknown user's row is empty."""
    return get_row(rows, find_slot(rows.users, key))


@kernel
def get_or_insert_user(rows: UserRows, key: Any) -> tuple[int, bool]:
    """Return the slot of a user, and whether it is new, in which case its row is empty."""
    slot, is_new = get_or_insert_slot(rows.users, key)
    if is_new:
        rows.blocks[slot].length = 0
    return slot, is_new


@kernel
def search_arm(rows: UserRows, slot: int, arm: int) -> tuple[int, bool]:
    """Return the index at which a sorted row has or would have `arm`, and whether it has."""
    low, stop = get_row(rows, slot)
    high = stop
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows.entries[middle].arm < arm else (low, middle)
    return low, low < stop and rows.entries[low].arm == arm


@kernel
def insert_entry(rows: UserRows, slot: int, index: int, arm: int) -> int:
    """Insert `arm` before `entries[index]`, in the row of the most recently used user.

    Return the index of the new entry, whose other fields are stale.
    """
    block, entries = rows.blocks[slot], rows.entries
    offset = index - block.start
    if block.length == block.capacity:
        capacity = min(max(2 * block.length, 2), rows.max_length)
        if rows.free_range[0] + capacity > rows.free_range[1]:
            _pack_rows(rows)
        _move_row(rows, slot, capacity)
    index = block.start + offset
    for source in range(block.start + block.length - 1, index - 1, -1):
        entries[source + 1] = entries[source]
    block.length += 1
    entries[index].arm = arm
    return index


@kernel
def remove_entry(rows: UserRows, slot: int, index: int) -> None:
    rows.blocks[slot].length -= 1
    for target in range(index, get_row(rows, slot)[1]):
        rows.entries[target] = rows.entries[target + 1]


@kernel
def _move_row(rows: UserRows, slot: int, capacity: int) -> None:
    block, start = rows.blocks[slot], rows.free_range[0]
    for offset in range(block.length):
        rows.entries[start + offset] = rows.entries[block.start + offset]
    block.start, block.capacity, rows.free_range[0] = start, capacity, start + capacity


@kernel
def _pack_rows(rows: UserRows) -> None:
    half_size, links = len(rows.entries) // 2, rows.users.links
    start = rows.free_range[1] % len(rows.entries)
    rows.free_range[0], rows.free_range[1] = start, start + half_size
    slot, entry_count = links[-1].older, 0
    while slot >= 0:
        block = rows.blocks[slot]
        entry_count += block.length
        if entry_count > rows.max_entry_count:
            block.length = 0
        _move_row(rows, slot, block.length)
        slot = links[slot].older
