"""Decisions, and the tickets that identify them across restarts and processes."""

import json
import os
import secrets
from collections import OrderedDict
from typing import Any, NamedTuple, Self

import numpy as np

from gorthaur_gym.core.validation import check_count, check_number

# A decision expires after this many later ones.
MAX_PENDING_DECISIONS = 2**16
# The decision id of feedback that matches no pending decision.
NO_DECISION_ID = 0
MISMATCH_MESSAGE = (
    "the decision was rewarded before, or was made for another context or action, "
    "or another user_id"
)
# Tickets stay below 2⁵³, which JSON parsers and float columns represent exactly.
_MIN_OFFSET, _OFFSET_BITS = 2**50, 52
_MAX_TICKET = 2**63 - 1  # external tickets are stored as `int64`


class Decision(NamedTuple):
    """An action that awaits its reward; pass it to `observe(..., decision=)`.

    Attributes:
        action: The arm.
        probability: The propensity of `action` given the earlier slots, or None if it is unknown.
        member: The index of the portfolio member that chose, or None.
        ticket: The decision's identifier, unique across agents, restarts and processes.

    >>> Decision.from_json(Decision(3, 0.25, None, 17).to_json())
    Decision(action=3, probability=0.25, member=None, ticket=17)
    """

    action: int
    probability: float | None
    member: int | None
    ticket: int

    def to_json(self) -> str:
        """Serialize the decision, for a message or a database.

        Returns:
            A JSON object with the four fields.
        """
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse a serialized decision.

        Args:
            text: The result of `to_json`, or of `json.dumps(decision)`.

        Returns:
            The decision.

        Raises:
            ValueError: If `text` is not such a result.
        """
        return cls(*as_decision(json.loads(text)))


def as_decision(value: Any) -> Decision:
    """Validate a `Decision`, or the list or dictionary that JSON turns it into."""
    try:
        decision = Decision(**value) if isinstance(value, dict) else Decision(*value)
        check_count("action", decision.action, 0)
        check_count("ticket", decision.ticket, 1, _MAX_TICKET)
        if decision.probability is not None:
            check_number("probability", decision.probability, 0, 1)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"decision must be a result of `decide`, not {value!r} ({error})"
        ) from None
    return decision


class TicketRegistry:
    """Maps an agent's consecutive decision ids to tickets, and back.

    A snapshot's decision ids are reused by each agent that is restored from it. Each of them
    therefore starts a segment of ids with a random offset, and a ticket is an id plus its offset.
    """

    def __init__(self) -> None:
        self._segments: list[list[int]] = []  # first id, last id and offset; oldest first
        self._process_id = 0  # of the process that may extend the last segment
        self._external_tickets: OrderedDict[int, None] = OrderedDict()

    def issue_tickets(self, last_id: int, count: int = 1) -> range:
        """Return the tickets of the `count` decisions that end with `last_id`."""
        first_id = last_id - count + 1
        if self._process_id != os.getpid():
            self._process_id, expired_id = os.getpid(), last_id - MAX_PENDING_DECISIONS
            self._segments = [segment for segment in self._segments if segment[1] > expired_id]
            self._segments.append([first_id, last_id, _MIN_OFFSET + secrets.randbits(_OFFSET_BITS)])
        segment = self._segments[-1]
        segment[1] = last_id
        return range(first_id + segment[2], last_id + segment[2] + 1)

    def get_decision_id(self, decision: Any, action: Any) -> int:
        """Return the id behind `decision`, or NO_DECISION_ID if another agent or process made it.

        Raises:
            ValueError: If `decision` is invalid, has another action, or was passed to
                `record_external_ticket`.
        """
        if (
            type(decision) is not Decision
            or type(decision.ticket) is not int
            or not 1 <= decision.ticket <= _MAX_TICKET
        ):
            decision = as_decision(decision)
        ticket = int(decision.ticket)
        if ticket in self._external_tickets or (
            isinstance(action, (int, np.integer)) and action != decision.action
        ):
            raise ValueError(MISMATCH_MESSAGE)
        for first_id, last_id, offset in reversed(self._segments):
            if first_id <= ticket - offset <= last_id:
                return ticket - offset
        return NO_DECISION_ID

    def record_external_ticket(self, decision: Any) -> None:
        """Record that `decision` was external feedback, so that a repeat is an error."""
        self._external_tickets[int(as_decision(decision).ticket)] = None
        if len(self._external_tickets) > MAX_PENDING_DECISIONS:
            self._external_tickets.popitem(last=False)

    def get_parameters(self) -> dict[str, Any]:
        return {
            "segments": np.array(self._segments, np.int64).reshape(-1, 3),
            "external_tickets": np.array(list(self._external_tickets), np.int64),
        }

    def set_parameters(self, stored: dict[str, Any]) -> None:
        segments, tickets = (
            np.asarray(stored[key]).astype(np.int64, casting="safe")
            for key in ("segments", "external_tickets")
        )
        if tickets.ndim != 1 or segments.shape[1:] != (3,) or (segments < [1, 0, 0]).any():
            raise ValueError("the state has invalid tickets")
        self._segments, self._process_id = segments.tolist(), 0
        self._external_tickets = OrderedDict.fromkeys(tickets.tolist())
