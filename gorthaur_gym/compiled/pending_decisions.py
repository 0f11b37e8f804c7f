"""The decisions that await feedback, in bounded memory."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Ints, get_bucket_index, splitmix64
from gorthaur_gym.core.decisions import MAX_PENDING_DECISIONS, NO_DECISION_ID
from gorthaur_gym.core.validation import check_count

_QUEUE_COUNT = 2**10
CLOSED = 0
# The result of `close_decision` for feedback that does not match its decision.
MISMATCH = -1


class PendingDecisions(NamedTuple):
    """A ring buffer indexed by decision id. Ids count from 1.

    Decisions whose hashes share a bucket form a linked queue, oldest first.
    """

    last_id: Ints
    hashes: NDArray[np.uint64]  # of the context and the action, or CLOSED
    next_ids: Ints
    queue_heads: Ints
    queue_tails: Ints

    @classmethod
    def create(cls) -> PendingDecisions:
        return cls(
            last_id=np.zeros(1, np.int64),
            hashes=np.zeros(MAX_PENDING_DECISIONS, np.uint64),
            next_ids=np.zeros(MAX_PENDING_DECISIONS, np.int64),
            queue_heads=np.zeros(_QUEUE_COUNT, np.int64),
            queue_tails=np.zeros(_QUEUE_COUNT, np.int64),
        )

    def get_parameters(self) -> dict[str, Any]:
        indices = np.flatnonzero(self.hashes)
        ids = np.sort(self.last_id - get_ring_index(self.last_id - indices))
        return {"last_id": self.last_id, "ids": ids, "hashes": self.hashes[get_ring_index(ids)]}

    def set_parameters(self, stored: dict[str, Any]) -> None:
        self.last_id[:] = stored["last_id"]
        check_pending_ids(stored["ids"], self.last_id.item())
        hashes = stored["hashes"]
        if (hashes.dtype, hashes.shape) != (np.uint64, stored["ids"].shape) or CLOSED in hashes:
            raise ValueError("the state must have a non-zero hash for each pending decision")
        self.hashes[get_ring_index(stored["ids"])] = stored["hashes"]
        queues = get_bucket_index(stored["hashes"], _QUEUE_COUNT)
        order = np.lexsort((stored["ids"], queues))
        ids, queues = stored["ids"][order], queues[order]
        is_head, is_tail = np.diff(queues, prepend=-1) != 0, np.diff(queues, append=-1) != 0
        self.queue_heads[queues[is_head]] = ids[is_head]
        self.queue_tails[queues[is_tail]] = ids[is_tail]
        self.next_ids[get_ring_index(ids[~is_tail])] = ids[~is_head]


def check_pending_ids(ids: Any, last_id: int) -> None:
    """Raise ValueError unless the stored `ids` ascend within the ring that ends at `last_id`."""
    check_count("last_id", last_id, 0, 2**53)
    expired_id = max(last_id - MAX_PENDING_DECISIONS, 0)
    bounded_ids = np.concatenate([[expired_id], ids, [last_id + 1]])
    if (bounded_ids[1:] <= bounded_ids[:-1]).any():
        raise ValueError(
            f"the ids of the pending decisions must ascend from {expired_id + 1} to {last_id}"
        )


@kernel
def get_ring_index(decision_id: Any) -> Any:
    return decision_id & (MAX_PENDING_DECISIONS - 1)


@kernel
def hash_decision(context_key: Any, action: int) -> Any:
    return splitmix64(context_key + np.uint64(action)) | np.uint64(1 << 63)


@kernel
def open_decision(pending: PendingDecisions, decision_hash: Any) -> None:
    decision_id = pending.last_id[0] + 1
    index = get_ring_index(decision_id)
    if pending.hashes[index] != CLOSED:
        close_oldest_decision(pending, pending.hashes[index])
    queue = get_bucket_index(decision_hash, _QUEUE_COUNT)
    pending.last_id[0] = decision_id
    pending.hashes[index], pending.next_ids[index] = decision_hash, 0
    if pending.queue_heads[queue] == 0:
        pending.queue_heads[queue] = decision_id
    else:
        pending.next_ids[get_ring_index(pending.queue_tails[queue])] = decision_id
    pending.queue_tails[queue] = decision_id


@kernel
def close_oldest_decision(pending: PendingDecisions, decision_hash: Any) -> int:
    """Close the oldest decision with this hash. Return its id, or NO_DECISION_ID."""
    queue = get_bucket_index(decision_hash, _QUEUE_COUNT)
    decision_id = pending.queue_heads[queue]
    while decision_id != 0 and pending.hashes[get_ring_index(decision_id)] != decision_hash:
        decision_id = pending.next_ids[get_ring_index(decision_id)]
    if decision_id != 0:
        _remove_decision(pending, decision_id, queue)
    return decision_id


@kernel
def close_newest_decision(pending: PendingDecisions, decision_hash: Any) -> int:
    """Close the newest decision with this hash. Return its id, or NO_DECISION_ID."""
    # A queue has no backward links, so this scans the ids from its tail to its head.
    queue = get_bucket_index(decision_hash, _QUEUE_COUNT)
    head = pending.queue_heads[queue]
    for decision_id in range(pending.queue_tails[queue] if head else -1, head - 1, -1):
        if pending.hashes[get_ring_index(decision_id)] == decision_hash:
            _remove_decision(pending, decision_id, queue)
            return decision_id
    return NO_DECISION_ID


@kernel
def close_decision(pending: PendingDecisions, decision_hash: Any, decision_id: int) -> int:
    """Close one decision. Return its id, NO_DECISION_ID if it has expired, or MISMATCH."""
    last_id = pending.last_id[0]
    if decision_id <= last_id - MAX_PENDING_DECISIONS:
        return NO_DECISION_ID
    if decision_id > last_id or pending.hashes[get_ring_index(decision_id)] != decision_hash:
        return MISMATCH
    _remove_decision(pending, decision_id, get_bucket_index(decision_hash, _QUEUE_COUNT))
    return decision_id


@kernel
def _remove_decision(pending: PendingDecisions, decision_id: int, queue: int) -> None:
    # A queue's head is always open, so an entry is unlinked before its index is reused.
    pending.hashes[get_ring_index(decision_id)] = CLOSED
    head = pending.queue_heads[queue]
    while head != 0 and pending.hashes[get_ring_index(head)] == CLOSED:
        head = pending.next_ids[get_ring_index(head)]
    pending.queue_heads[queue] = head
