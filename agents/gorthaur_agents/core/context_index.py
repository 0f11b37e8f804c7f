"""An index of the hashes of contexts or users, for agents that store data for each of them."""

import math
import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Ints, get_bucket_index

DEFAULT_MAX_KEYS = 2**20
BYTES_PER_KEY = 40
# `next` is the next slot of the hash bucket plus 1, or 0 at its end.
_LINKS_DTYPE = np.dtype(
    [("access_time", np.int64), ("next", np.int32), ("older", np.int32), ("newer", np.int32)],
    align=True,
)
# Without MAP_NORESERVE, Linux refuses a mapping that is larger than the machine's memory.
_MMAP_OPTIONS: dict[str, Any] = (
    {"flags": mmap.MAP_PRIVATE | mmap.MAP_NORESERVE}
    if hasattr(mmap, "MAP_NORESERVE")
    else {"access": mmap.ACCESS_COPY}
)


def allocate_table(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return zeros for data by slot, whose pages take memory only once they are written.

    `np.zeros` can come from a thread's heap, which keeps the memory of each replaced state.
    """
    size = math.prod(shape)
    buffer = mmap.mmap(-1, max(size * np.dtype(dtype).itemsize, 1), **_MMAP_OPTIONS)
    return np.frombuffer(buffer, dtype, size).reshape(shape)


class ContextIndex(NamedTuple):
    """A hash table from keys to slots. Once it is full, it evicts the least recently used key.

    Slots are assigned from 0 upwards and the bucket count follows them, so the memory in use is
    proportional to the stored keys.
    """

    keys: NDArray[np.uint64]  # by slot
    # By slot. `older` and `newer` form a circular list through the extra last element, slot −1.
    links: NDArray[Any]
    buckets: NDArray[np.int32]  # the first slot plus 1, or 0
    bucket_count: Ints
    size: Ints
    access_count: Ints

    @classmethod
    def create(cls, capacity: int) -> ContextIndex:
        """Return an empty index for `capacity` keys, and at least one."""
        capacity = max(int(capacity), 1)
        links = allocate_table((capacity + 1,), _LINKS_DTYPE)
        links["older"][-1] = links["newer"][-1] = -1
        return cls(
            allocate_table((capacity,), np.uint64),
            links,
            allocate_table((2 * capacity,), np.int32),
            *np.zeros((3, 1), np.int64),
        )

    def rebuild_links(self, size: int) -> None:
        """Make an empty index hold its first `size` keys, given their access times."""
        self.size[0], self.bucket_count[0], links = size, 2 * size, self.links
        buckets = get_bucket_index(self.keys[:size], 2 * size)
        slots = buckets.argsort(kind="stable")
        is_last = np.diff(buckets[slots], append=-1) != 0
        links["next"][slots[1:]] = np.where(is_last[:-1], 0, slots[:-1] + 1)
        self.buckets[buckets[slots[is_last]]] = slots[is_last] + 1
        slots = np.append(links["access_time"][:size].argsort(kind="stable"), -1)
        links["older"][slots], links["newer"][slots] = np.roll(slots, 1), np.roll(slots, -1)


class ContextTable(NamedTuple):
    """The saved form of an index and of arrays by slot: one row for each stored key."""

    context_index: ContextIndex
    columns: dict[str, NDArray[Any] | Bounded]

    def get_parameters(self) -> Parameters:
        index = self.context_index
        rows = {name: column[: index.size[0]] for name, column in self._get_columns().items()}
        return rows | {"access_count": index.access_count}

    def set_parameters(self, stored: Parameters) -> None:
        """Restore the rows in order. A smaller index keeps the most recently used ones."""
        index = self.context_index
        is_kept = np.zeros(len(stored["keys"]), bool)
        is_kept[np.argsort(stored["access_times"])[-len(index.keys) :]] = True
        for name, column in self._get_columns().items():
            import_parameters(column, stored[name][is_kept])
        import_parameters(index.access_count, stored["access_count"])
        index.rebuild_links(int(is_kept.sum()))

    def _get_columns(self) -> Parameters:
        index = self.context_index
        return {"keys": index.keys, "access_times": index.links["access_time"], **self.columns}


@kernel
def find_slot(index: ContextIndex, key: Any) -> int:
    """Return the slot of `key`, or -1."""
    slot = index.buckets[get_bucket_index(key, index.bucket_count[0])] - 1
    while slot >= 0 and index.keys[slot] != key:
        slot = index.links[slot].next - 1
    return slot


@kernel
def get_or_insert_slot(index: ContextIndex, key: Any) -> tuple[int, bool]:
    """Return the slot of `key`, and whether it is new, in which case its data is stale."""
    slot, links = find_slot(index, key), index.links
    is_new = slot < 0
    if is_new:
        slot = _insert_key(index, key)
    link = links[slot]
    links[link.older].newer, links[link.newer].older = link.newer, link.older
    link.older, link.newer = links[-1].older, -1
    links[link.older].newer = links[-1].older = slot
    index.access_count[0] += 1
    link.access_time = index.access_count[0]
    return slot, is_new


@kernel
def _insert_key(index: ContextIndex, key: Any) -> int:
    slot, links = index.size[0], index.links
    if slot == len(index.keys):
        slot = links[-1].newer
        _remove_from_bucket(index, slot)
    else:
        if 2 * slot >= index.bucket_count[0]:
            _resize_buckets(index, min(4 * slot + 64, len(index.buckets)))
        links[slot].older = links[slot].newer = slot  # so that unlinking it changes nothing
        index.size[0] += 1
    index.keys[slot] = key
    _add_to_bucket(index, slot)
    return slot


@kernel
def _add_to_bucket(index: ContextIndex, slot: int) -> None:
    bucket = get_bucket_index(index.keys[slot], index.bucket_count[0])
    index.links[slot].next, index.buckets[bucket] = index.buckets[bucket], slot + 1


@kernel
def _remove_from_bucket(index: ContextIndex, slot: int) -> None:
    bucket, links = get_bucket_index(index.keys[slot], index.bucket_count[0]), index.links
    previous = index.buckets[bucket] - 1
    if previous == slot:
        index.buckets[bucket] = links[slot].next
        return
    while links[previous].next != slot + 1:
        previous = links[previous].next - 1
    links[previous].next = links[slot].next


@kernel
def _resize_buckets(index: ContextIndex, bucket_count: int) -> None:
    for bucket in range(index.bucket_count[0]):
        index.buckets[bucket] = 0
    index.bucket_count[0] = bucket_count
    for slot in range(index.size[0]):
        _add_to_bucket(index, slot)


@kernel
def clear_index(index: ContextIndex) -> None:
    index.size[0] = 0
    index.links[-1]["older"] = index.links[-1]["newer"] = -1
    _resize_buckets(index, 0)
