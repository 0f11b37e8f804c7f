"""The compiled implementation of `act`, `observe` and `withdraw`, shared by both loops."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled._numba.memory import has_float_items
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.pending_decisions import (
    CLOSED,
    MISMATCH,
    PendingDecisions,
    close_decision,
    close_oldest_decision,
    get_ring_index,
    hash_decision,
    open_decision,
)
from gorthaur_gym.compiled.program import (
    CANCEL,
    CHOOSE,
    SCORE,
    call_kernel,
    call_learn_kernel,
)
from gorthaur_gym.compiled.round import (
    MEMBER,
    PROBABILITY,
    Bits,
    Context,
    Features,
    Floats,
    Ints,
    Round,
    hash_context,
    splitmix64,
)
from gorthaur_gym.core.decisions import NO_DECISION_ID

# The result for a context or mask of invalid length or content. The state is then unchanged.
INVALID = -2
# Instead of a decision id: match the oldest pending decision with this context and action.
MATCH_OLDEST = -1
ALL_ARMS, ACTIVE_ARMS = 0, 1
ACTION = 2  # the column of `choose_slate`'s result that follows PROBABILITY and MEMBER


class RuntimeBuffers(NamedTuple):
    handle: Ints
    pending: PendingDecisions
    features: Features
    values: Floats
    hashes: NDArray[np.uint64]  # of the stored context, and of its user id or 0
    arm_counts: Ints  # indexed by ALL_ARMS and ACTIVE_ARMS; any further entries of a mask are spare
    active_mask: Bits
    action_mask: Bits
    scores: Floats
    decision_info: Floats
    slot_index: Ints
    last_action: Ints  # of the last decision, or -1 if this runtime has made none

    @classmethod
    def create(cls, handle: Ints, feature_count: int, arm_count: int) -> RuntimeBuffers:
        return cls(
            handle,
            PendingDecisions.create(),
            features=np.zeros(feature_count + 1, np.uint32),
            values=np.ones(feature_count + 1),
            hashes=np.zeros(2, np.uint64),
            arm_counts=np.full(2, arm_count),
            active_mask=np.ones(arm_count, np.int8),
            action_mask=np.zeros(arm_count, np.int8),
            scores=np.zeros(arm_count),
            decision_info=np.full(2, -1.0),
            slot_index=np.zeros(1, np.int64),
            last_action=np.full(1, -1),
        )


BUFFERS_TYPE = numba.typeof(RuntimeBuffers.create(np.zeros(2, np.int64), 1, 1))


@kernel
def read_context(buffers: RuntimeBuffers, context: Context, user_hash: int) -> int:
    """Store the non-zero features and the intercept. Return their count, or INVALID."""
    if len(context) + 1 != len(buffers.features):
        return INVALID
    buffers.hashes[1] = user_hash
    if has_float_items(context):
        return _read_real_context(buffers, context)
    count, bits = np.uint32(0), 0
    for feature in range(len(context)):
        buffers.features[count] = feature
        count = np.uint32(count + (np.int8(context[feature]) & 1))
        bits |= np.int8(context[feature])  # type: ignore[assignment]
    buffers.features[count] = len(context)
    buffers.hashes[0] = hash_context(buffers.features[: count + 1])
    return int(count) + 1 if 0 <= bits <= 1 else INVALID


@kernel
def _read_real_context(buffers: RuntimeBuffers, context: Context) -> int:
    count, key = 0, np.uint64(0)
    for feature in range(len(context)):
        value = np.float64(context[feature])
        if not math.isfinite(value):
            return INVALID
        if value != 0:
            buffers.features[count], buffers.values[count] = feature, value
            key += splitmix64(np.float64(value).view(np.uint64) ^ splitmix64(feature + 1))
            count += 1
    buffers.features[count], buffers.values[count] = len(context), 1.0
    buffers.hashes[0] = key | np.uint64(1 << 63)
    return count + 1


@kernel
def read_mask(buffers: RuntimeBuffers, mask: Bits) -> int:
    """Store the action mask less the retired arms. Return the available count, or INVALID."""
    if len(mask) != buffers.arm_counts[ALL_ARMS]:
        return INVALID
    action_mask, active_mask = buffers.action_mask, buffers.active_mask
    count, bits = np.int32(0), np.int8(0)  # narrow types fill the SIMD registers
    for arm in range(len(mask)):
        action_mask[arm] = mask[arm] & active_mask[arm]
        count, bits = np.int32(count + action_mask[arm]), np.int8(bits | mask[arm])
    return int(count) if bits == 1 and count > 0 else INVALID


@kernel
def build_round(
    buffers: RuntimeBuffers, active_count: int, available_count: int, decision_id: int
) -> Round:
    """Without a mask, `available_count` is at least the count of active arms."""
    key, user_hash = buffers.hashes[0], buffers.hashes[1]
    active_arm_count = buffers.arm_counts[ACTIVE_ARMS]
    return Round(
        buffers.features[:active_count],
        buffers.values[:active_count],
        key,
        user_hash if user_hash else key,
        buffers.active_mask if available_count >= active_arm_count else buffers.action_mask,
        min(available_count, active_arm_count),
        buffers.active_mask,
        active_arm_count,
        buffers.slot_index[0],
        decision_id,
        buffers.scores,
        buffers.decision_info,
    )


@kernel
def _hash_decision(buffers: RuntimeBuffers, action: int) -> Any:
    return hash_decision(buffers.hashes[0] + buffers.hashes[1], action)


@kernel
def query_agent(
    buffers: RuntimeBuffers, operation: int, active_count: int, available_count: int
) -> int:
    """Run `operation` on the stored context and mask. CHOOSE opens a decision."""
    if active_count == INVALID or available_count == INVALID:
        return INVALID
    if operation != SCORE and buffers.arm_counts[ACTIVE_ARMS] == 0:
        return INVALID
    if operation == CHOOSE:
        buffers.decision_info[PROBABILITY], buffers.decision_info[MEMBER] = np.nan, -1
    decision_id = buffers.pending.last_id[0] + 1
    round_input = build_round(buffers, active_count, available_count, decision_id)
    result = call_kernel(buffers.handle, operation, round_input)
    if operation == CHOOSE and result >= 0:
        record_decision(buffers, result)
    return result


@kernel
def choose_slate(
    buffers: RuntimeBuffers, active_count: int, available_count: int, decisions: Floats
) -> int:
    """Choose distinct arms, and open a decision for each slot. More than one needs `read_mask`.

    Each row of `decisions` receives a probability, a member and an action. Return the count of
    filled slots, which is lower if `choose` returned no available arm. Return INVALID, with no
    state changed, for an invalid context or fewer available arms than slots.
    """
    slate_size, active_arm_count = len(decisions), buffers.arm_counts[ACTIVE_ARMS]
    if active_count == INVALID or min(available_count, active_arm_count) < slate_size:
        return INVALID
    has_mask = slate_size > 1 or available_count < active_arm_count
    action_mask = buffers.action_mask if has_mask else buffers.active_mask
    for slot in range(slate_size):
        buffers.slot_index[0] = slot
        action = query_agent(buffers, CHOOSE, active_count, available_count - slot)
        buffers.slot_index[0] = 0
        decisions[slot, PROBABILITY] = buffers.decision_info[PROBABILITY]
        decisions[slot, MEMBER], decisions[slot, ACTION] = buffers.decision_info[MEMBER], action
        if not (0 <= action < len(action_mask) and action_mask[action]):
            return slot
        if has_mask:
            action_mask[action] = 0
    return slate_size


@kernel
def record_decision(buffers: RuntimeBuffers, action: int) -> None:
    open_decision(buffers.pending, _hash_decision(buffers, action))
    buffers.last_action[0] = action


@kernel
def apply_feedback(
    buffers: RuntimeBuffers, active_count: int, action: int, reward: float, decision_id: int
) -> int:
    """Learn from feedback on the stored context. Return the decision id, INVALID or MISMATCH."""
    if active_count == INVALID:
        return INVALID
    if decision_id == MATCH_OLDEST:
        decision_id = close_oldest_decision(buffers.pending, _hash_decision(buffers, action))
    elif decision_id != NO_DECISION_ID:
        decision_id = close_decision(buffers.pending, _hash_decision(buffers, action), decision_id)
    if decision_id != MISMATCH:
        round_input = build_round(buffers, active_count, len(buffers.scores), decision_id)
        call_learn_kernel(buffers.handle, round_input, action, reward)
    return decision_id


@kernel
def cancel_last_decision(buffers: RuntimeBuffers) -> bool:
    """Close the last decision without feedback. Return False if it is not pending."""
    decision_id = buffers.pending.last_id[0]
    decision_hash = buffers.pending.hashes[get_ring_index(decision_id)]
    if decision_hash == CLOSED:
        return False
    close_decision(buffers.pending, decision_hash, decision_id)
    call_kernel(buffers.handle, CANCEL, build_round(buffers, 0, len(buffers.scores), decision_id))
    return True
