"""The compiled loop, which plays one block of rounds per call."""

from typing import Any

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

from gorthaur_gym.compiled._numba.memory import load_struct
from gorthaur_gym.compiled.jit import compile_for_python, kernel, make_readonly_array_type
from gorthaur_gym.compiled.program import CHOOSE
from gorthaur_gym.compiled.round import MEMBER, Bits, Context, Floats, Ints
from gorthaur_gym.compiled.runtime import (
    BUFFERS_TYPE,
    MATCH_OLDEST,
    apply_feedback,
    query_agent,
    read_context,
    read_mask,
)
from gorthaur_gym.core.user_ids import NO_USER
from gorthaur_gym.envs.reward_table import get_reward_probability

kernel(get_reward_probability)


def _run_block(
    address: int,
    start: int,
    contexts: Context,
    user_hashes: Ints,  # by dataset row; empty if user ids are not exposed
    masks: Bits,  # no rows if every arm is available
    reward_uniforms: Floats,
    rows: Ints,
    values: Floats,  # this and the next three are the `RewardTable`
    row_starts: Ints,
    arms: NDArray[np.int32],
    noise: float,
    is_delivered: NDArray[np.bool_],  # for the feedback that is due in each round
    recent_contexts: Context,  # ring buffers of the last `delay` + 1 rounds
    recent_users: Ints,
    uses_decision_ids: bool,
    actions: NDArray[np.int32],
    rewards: Floats,
    members: NDArray[np.int16],
) -> int:
    """Write the block's actions, rewards and members. Return a round that failed, or -1."""
    buffers = load_struct(address, BUFFERS_TYPE)
    arm_count, delay = len(buffers.scores), len(recent_contexts) - 1
    for index in range(len(reward_uniforms)):
        round_index = start + index
        user_hash = user_hashes[rows[index]] if len(user_hashes) else NO_USER
        active_count = read_context(buffers, contexts[index], user_hash)
        available_count = read_mask(buffers, masks[index]) if len(masks) else arm_count
        action = query_agent(buffers, CHOOSE, active_count, available_count)
        actions[round_index], members[round_index] = action, buffers.decision_info[MEMBER]
        if not 0 <= action < arm_count or (len(masks) and not masks[index, action]):
            return round_index
        probability = get_reward_probability(values, row_starts, arms, noise, rows[index], action)
        rewards[round_index] = reward_uniforms[index] < probability

        due_round = round_index - delay
        if delay:
            newest, due = round_index % (delay + 1), due_round % (delay + 1)
            for feature in range(contexts.shape[1]):
                recent_contexts[newest, feature] = contexts[index, feature]
            recent_users[newest] = user_hash
            active_count = read_context(buffers, recent_contexts[due], recent_users[due])
        if due_round >= 0 and is_delivered[index]:
            decision_id = buffers.pending.last_id[0] - delay if uses_decision_ids else MATCH_OLDEST
            due_action: Any = np.int64(actions[due_round])
            apply_feedback(buffers, active_count, due_action, rewards[due_round], decision_id)
    return -1


def compile_block_runner(context_dtype: np.dtype[Any]) -> Any:
    readonly, context_item = make_readonly_array_type, from_dtype(context_dtype)
    block = readonly(context_item, 2), readonly(types.int64), readonly(types.int8, 2)
    arrivals = readonly(types.float64), readonly(types.intp)
    table = readonly(types.float64, 2), readonly(types.intp), readonly(types.int32), types.float64
    feedback = readonly(types.bool_), context_item[:, ::1], types.int64[::1], types.bool_
    trajectory = types.int32[::1], types.float64[::1], types.int16[::1]
    signature = (types.int64, types.int64, *block, *arrivals, *table, *feedback, *trajectory)
    return compile_for_python(_run_block, signature)
