"""What a library's model needs back with the reward of each pending decision."""

from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled.agent_runtime import MATCH_NEWEST, Runtime
from gorthaur_gym.compiled.pending_decisions import MISMATCH, check_pending_ids
from gorthaur_gym.compiled.runtime import MATCH_OLDEST
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.decisions import MAX_PENDING_DECISIONS, MISMATCH_MESSAGE, NO_DECISION_ID
from gorthaur_gym.core.validation import as_arm


class PendingDecision(NamedTuple):
    id: int
    payload: Any


class PayloadRuntime(Runtime):
    """A runtime that keeps a Python object, the payload, with each of its pending decisions."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        # An unexamined slot stays pending, and as the oldest match it would claim a later reward.
        self._default_match = MATCH_NEWEST if problem.slate_size > 1 else MATCH_OLDEST
        # By decision id: the context key, the action and the payload.
        self._entries: dict[int, tuple[bytes, int, Any]] = {}

    @property
    def is_last_pending(self) -> bool:
        return self.last_decision_id in self._entries

    def open_decision(self, context: NDArray[Any], action: int, payload: Any) -> None:
        self._open_entry(_make_context_key(context), int(action), payload)

    def close_decision(
        self, context: NDArray[Any], action: int, decision_id: int
    ) -> PendingDecision | None:
        """Close and return a decision, or return None if the feedback is external.

        Raises:
            ValueError: If the decision is closed, or has another context or action.
        """
        if decision_id == NO_DECISION_ID:
            return None
        decision_id = self._default_match if decision_id == MATCH_OLDEST else decision_id
        return self._close_entry(_make_context_key(context), action, decision_id)

    def cancel_last_decision(self) -> bool:
        """Close the last decision if it is pending, and return whether it was."""
        if is_pending := self.is_last_pending:
            context_key, action, _ = self._entries[self.last_decision_id]
            self._close_entry(context_key, action, self.last_decision_id)
        return is_pending

    def export_decisions(self) -> dict[str, Any]:
        entries = [(decision_id, *entry) for decision_id, entry in self._entries.items()]
        return {"last_id": self.last_decision_id, "entries": entries}

    def import_decisions(self, stored: dict[str, Any]) -> None:
        """Open the decisions of `export_decisions` in a new runtime."""
        last_id = self.buffers.pending.last_id
        check_pending_ids([entry[0] for entry in stored["entries"]], stored["last_id"])
        for decision_id, context_key, action, payload in stored["entries"]:
            last_id[0] = decision_id - 1
            self._open_entry(context_key, as_arm(action, self.n_arms), payload)
        last_id[0] = stored["last_id"]

    def _open_entry(self, context_key: bytes, action: int, payload: Any) -> None:
        # `hash` differs between processes, which is safe because only the keys are stored.
        decision_id = self.entry_points.open_by_key(self.address, hash(context_key), action)
        self._entries.pop(decision_id - MAX_PENDING_DECISIONS, None)
        self._entries[decision_id] = context_key, action, payload

    def _close_entry(
        self, context_key: bytes, action: int, decision_id: int
    ) -> PendingDecision | None:
        result = self.entry_points.close_by_key(
            self.address, hash(context_key), action, decision_id
        )
        if result == MISMATCH:
            raise ValueError(MISMATCH_MESSAGE)
        if result == NO_DECISION_ID:
            return None
        return PendingDecision(result, self._entries.pop(result)[2])


def pack_arms(arms: NDArray[np.intp], arm_count: int) -> bytes:
    """Return the bit-packed mask of `arms`, for a payload."""
    mask = np.zeros(arm_count, bool)
    mask[arms] = True
    return np.packbits(mask).tobytes()


def unpack_mask(packed_mask: bytes, arm_count: int) -> NDArray[np.bool_]:
    return np.unpackbits(np.frombuffer(packed_mask, np.uint8), count=arm_count).view(bool)


def _make_context_key(context: NDArray[Any]) -> bytes:
    """Return a binary context's packed bits, or a real context's digest."""
    if context.dtype.kind == "f":  # adding 0 turns −0 into 0
        return blake2b((context + 0).tobytes(), digest_size=16).digest()
    return np.packbits(context).tobytes()
