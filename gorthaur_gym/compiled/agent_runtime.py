"""The objects through which Python reaches an agent's pending decisions and its kernels."""

from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import ArrayLike

from gorthaur_gym.compiled._numba.memory import load_struct
from gorthaur_gym.compiled.jit import compile_for_python, make_readonly_array_type
from gorthaur_gym.compiled.pending_decisions import (
    close_decision,
    close_newest_decision,
    close_oldest_decision,
    hash_decision,
    open_decision,
)
from gorthaur_gym.compiled.pinning import PinnedStruct
from gorthaur_gym.compiled.program import (
    BoundKernels,
    call_end_episode_kernel,
)
from gorthaur_gym.compiled.round import (
    Bits,
    Context,
    Floats,
    Ints,
)
from gorthaur_gym.compiled.runtime import (
    BUFFERS_TYPE,
    MATCH_OLDEST,
    RuntimeBuffers,
    apply_feedback,
    build_round,
    cancel_last_decision,
    choose_slate,
    query_agent,
    read_context,
    read_mask,
    record_decision,
)
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.choices import NO_ARM_MESSAGE, check_slate_size
from gorthaur_gym.core.decisions import NO_DECISION_ID, TicketRegistry
from gorthaur_gym.core.user_ids import hash_user_id
from gorthaur_gym.core.validation import CONTEXT_DTYPES, as_arm_indices, as_context, as_mask

# Instead of a decision id: match the newest pending decision with this context and action.
MATCH_NEWEST = -2
_MASK_DTYPE = np.dtype(np.int8)


class Runtime:
    """An agent's arms, pending decisions and scratch buffers, pinned at `address`.

    The buffers have an entry for each arm of `problem`, of which `set_arms` can make some spare.
    """

    def __init__(self, problem: Problem) -> None:
        self.n_features, self.n_arms = problem.n_features, problem.n_arms
        self.context_type = problem.context_type
        self.context_dtype = CONTEXT_DTYPES[problem.context_type]
        self.entry_points = _ENTRY_POINTS_BY_CONTEXT_TYPE[problem.context_type]
        self.buffers = RuntimeBuffers.create(np.zeros(2, np.int64), self.n_features, self.n_arms)
        self._pinned_buffers = PinnedStruct(self.buffers)
        self.address = self._pinned_buffers.address
        self.tickets = TicketRegistry()

    @property
    def capacity(self) -> int:
        return len(self.buffers.scores)

    @property
    def retired_arms(self) -> Ints:
        return np.flatnonzero(self.buffers.active_mask[: self.n_arms] == 0)

    def set_arms(self, arm_count: int, retired_arms: Any = ()) -> None:
        """Make the first `arm_count` arms visible, and deactivate the rest and `retired_arms`."""
        active_mask = self.buffers.active_mask
        active_mask[self.n_arms : arm_count], active_mask[arm_count : self.n_arms] = 1, 0
        active_mask[np.asarray(retired_arms, np.int64)] = 0
        self.n_arms = arm_count
        self.buffers.arm_counts[:] = arm_count, np.count_nonzero(active_mask)

    def restore_arms_and_tickets(self, arm_count: int, stored: dict[str, Any]) -> None:
        """Validate and import the "retired_arms" and "tickets" of a state."""
        try:
            self.set_arms(arm_count, as_arm_indices(stored["retired_arms"], arm_count))
        except ValueError as error:
            raise ValueError(f"the state has invalid retired_arms: {error}") from None
        self.tickets.set_parameters(stored["tickets"])

    def as_mask(self, mask: ArrayLike | None) -> Bits:
        """Return a new array with 1 for each arm that `mask` offers and that is not retired."""
        available = self.buffers.active_mask[: self.n_arms].copy()
        if mask is not None:
            available &= as_mask(mask, self.n_arms)
        if not available.any():
            raise ValueError(NO_ARM_MESSAGE)
        return available

    @property
    def last_decision_id(self) -> int:
        return self.buffers.pending.last_id.item()

    def as_context(self, context: ArrayLike) -> Context:
        return as_context(context, self.n_features, self.context_type)


class AgentRuntime(Runtime):
    """The runtime of a compiled agent, which also calls its kernels."""

    def __init__(self, kernels: BoundKernels, problem: Problem) -> None:
        super().__init__(problem)
        self.replace_kernels(kernels)

    def choose_slate(self, context: Any, n: int, mask: Any, user_id: Any) -> list[list[float]]:
        """Return the rows of the `choose_slate` kernel."""
        context, user_hash = self.as_kernel_context(context), hash_user_id(user_id)
        if type(n) is not int or not 1 <= n <= self.n_arms:
            check_slate_size(n, int(self.as_mask(mask).sum()))
        rows, active_mask = np.empty((n, 3)), self.buffers.active_mask
        action_mask = active_mask[: self.n_arms] if mask is None else self.as_kernel_mask(mask)
        if self.entry_points.choose_slate(self.address, context, user_hash, action_mask, rows) < n:
            self.as_context(context)  # one of these raises the specific error
            check_slate_size(n, int(self.as_mask(mask).sum()))
            raise RuntimeError("the agent's choose kernel returned no available arm")
        return rows.tolist()

    # The compiled entry points validate length and values, so only convert the dtype here.

    def as_kernel_context(self, context: Any) -> Context:
        if (
            type(context) is np.ndarray
            and context.dtype is self.context_dtype
            and context.ndim == 1
        ):
            return context
        return self.as_context(context)

    def as_kernel_mask(self, mask: Any) -> Bits:
        if type(mask) is np.ndarray and mask.dtype is _MASK_DTYPE and mask.strides == (1,):
            return mask
        return as_mask(mask, self.n_arms)

    def replace_kernels(self, kernels: BoundKernels) -> None:
        self.kernels, self.buffers.handle[:] = kernels, kernels.handle


def _query(address: int, operation: int, context: Context, user_hash: int) -> int:
    buffers = load_struct(address, BUFFERS_TYPE)
    active_count = read_context(buffers, context, user_hash)
    return query_agent(buffers, operation, active_count, len(buffers.scores))


def _query_with_mask(
    address: int, operation: int, context: Context, user_hash: int, mask: Bits
) -> int:
    buffers = load_struct(address, BUFFERS_TYPE)
    active_count = read_context(buffers, context, user_hash)
    return query_agent(buffers, operation, active_count, read_mask(buffers, mask))


def _choose_slate(
    address: int, context: Context, user_hash: int, mask: Bits, decisions: Floats
) -> int:
    buffers = load_struct(address, BUFFERS_TYPE)
    active_count = read_context(buffers, context, user_hash)
    return choose_slate(buffers, active_count, read_mask(buffers, mask), decisions)


def _learn(
    address: int, context: Context, user_hash: int, action: int, reward: float, decision_id: int
) -> int:
    buffers = load_struct(address, BUFFERS_TYPE)
    active_count = read_context(buffers, context, user_hash)
    return apply_feedback(buffers, active_count, action, reward, decision_id)


def _open_decision(address: int, context: Context, user_hash: int, action: int) -> None:
    buffers = load_struct(address, BUFFERS_TYPE)
    read_context(buffers, context, user_hash)
    record_decision(buffers, action)


def _open_by_key(address: int, context_key: int, action: int) -> int:
    """Open a decision for a context that the caller has hashed, and return its id."""
    buffers = load_struct(address, BUFFERS_TYPE)
    open_decision(buffers.pending, hash_decision(np.uint64(context_key), action))
    buffers.last_action[0] = action
    return buffers.pending.last_id[0]


def _close_by_key(address: int, context_key: int, action: int, decision_id: int) -> int:
    """Close a decision of `_open_by_key`. Return its id, NO_DECISION_ID or MISMATCH."""
    pending = load_struct(address, BUFFERS_TYPE).pending
    decision_hash = hash_decision(np.uint64(context_key), action)
    if decision_id == MATCH_OLDEST:
        return close_oldest_decision(pending, decision_hash)
    if decision_id == MATCH_NEWEST:
        return close_newest_decision(pending, decision_hash)
    return close_decision(pending, decision_hash, decision_id)


def _cancel_decision(address: int) -> bool:
    return cancel_last_decision(load_struct(address, BUFFERS_TYPE))


def _end_episode(address: int, terminated: bool) -> None:
    buffers = load_struct(address, BUFFERS_TYPE)
    call_end_episode_kernel(buffers.handle, build_round(buffers, 0, 0, 0), terminated)


def _learn_row(address: int, context: Context, user_hash: int, arms: Ints, rewards: Floats) -> None:
    buffers = load_struct(address, BUFFERS_TYPE)
    active_count = read_context(buffers, context, user_hash)
    for index in range(len(arms)):
        apply_feedback(buffers, active_count, arms[index], rewards[index], NO_DECISION_ID)


class _EntryPoints:
    """The functions above for one context dtype, compiled on first use.

    They bypass Numba's type dispatch, so a context must be a vector of that dtype, and a mask a
    contiguous vector of `int8`.
    """

    def __init__(self, context_dtype: np.dtype[Any]) -> None:
        integer, mask = types.int64, make_readonly_array_type(types.int8)
        context = types.Array(numba.from_dtype(context_dtype), 1, "A", readonly=True)
        definitions = {
            "query": (_query, (integer, integer, context, integer)),
            "query_with_mask": (_query_with_mask, (integer, integer, context, integer, mask)),
            "choose_slate": (
                _choose_slate,
                (integer, context, integer, mask, types.float64[:, ::1]),
            ),
            "learn": (_learn, (integer, context, integer, integer, types.float64, integer)),
            "open_decision": (_open_decision, (integer, context, integer, integer)),
            "open_by_key": (_open_by_key, (integer,) * 3),
            "close_by_key": (_close_by_key, (integer,) * 4),
            "cancel_decision": (_cancel_decision, (integer,)),
            "end_episode": (_end_episode, (integer, types.bool_)),
            "learn_row": (
                _learn_row,
                (integer, context, integer, integer[::1], types.float64[::1]),
            ),
        }

        # Plain instance attributes are the fastest to look up, so each starts as a stub.
        for name, definition in definitions.items():
            setattr(self, name, partial(self._compile_and_call, name, *definition))

    def _compile_and_call(self, name: str, function: Any, signature: Any, *arguments: Any) -> Any:
        entry_point = compile_for_python(function, signature).overloads[signature].entry_point
        setattr(self, name, entry_point)
        return entry_point(*arguments)


_ENTRY_POINTS_BY_CONTEXT_TYPE: dict[str, Any] = {
    context_type: _EntryPoints(dtype) for context_type, dtype in CONTEXT_DTYPES.items()
}
