"""The loops over a log's rounds. Each is written once, and runs either compiled or in Python.

A loop calls the agent through the functions that it is passed: the kernels below with the agent's
runtime buffers, or Python functions with the agent itself. A user is a hash for the former, and
an id or None for the latter. A loop returns SUCCESS, or else INVALID if too few arms are
available, or NO_CHOICE if the agent returned no available arm.
"""

from typing import Any

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

from gorthaur_gym.compiled import compile_for_python, kernel, load_struct, make_readonly_array_type
from gorthaur_gym.compiled.program import PROBABILITIES
from gorthaur_gym.compiled.round import Bits, Context, Floats, Ints
from gorthaur_gym.compiled.runtime import (
    ACTION,
    BUFFERS_TYPE,
    INVALID,
    RuntimeBuffers,
    apply_feedback,
    cancel_last_decision,
    choose_slate,
    query_agent,
    read_context,
    read_mask,
)
from gorthaur_gym.core.decisions import NO_DECISION_ID

SUCCESS, NO_CHOICE = 0, -1


@kernel
def replay_rounds(
    fill_slate: Any,
    learn: Any,
    cancel: Any,
    agent: Any,
    contexts: Context,
    users: Any,
    masks: Bits,  # without columns if all arms are available
    actions: Ints,
    rewards: Floats,
    is_acceptable: NDArray[np.bool_],
    is_external_feedback: NDArray[np.bool_],
    decision: Floats,  # a buffer for a slate of one
    choices: Ints,
) -> int:
    """Run rejection sampling on each round's first slot, and write the agent's choices."""
    for row in range(len(actions)):
        context, user = contexts[row], users[row]
        status = fill_slate(agent, context, user, masks[row], decision)
        if status != SUCCESS:
            return status
        choices[row] = int(decision[0, ACTION])
        is_accepted = choices[row] == actions[row, 0] and is_acceptable[row]
        if is_accepted:
            learn(agent, context, user, actions[row, 0], rewards[row, 0], True)
        else:
            cancel(agent)
        for slot in range(int(is_accepted), actions.shape[1]):
            if is_external_feedback[row, slot]:
                learn(agent, context, user, actions[row, slot], rewards[row, slot], False)
    return SUCCESS


@kernel
def sample_slates(
    fill_slate: Any,
    agent: Any,
    contexts: Context,
    users: Any,
    masks: Bits,
    sizes: Ints,
    decisions: Floats,
) -> int:
    """Write the rows of `choose_slate` to `decisions[round, sample]`."""
    for row in range(len(contexts)):
        for sample in range(decisions.shape[1]):
            status = fill_slate(
                agent, contexts[row], users[row], masks[row], decisions[row, sample, : sizes[row]]
            )
            if status != SUCCESS:
                return status
    return SUCCESS


@kernel
def _fill_slate(
    buffers: RuntimeBuffers, context: Context, user_hash: int, mask: Bits, decisions: Floats
) -> int:
    available_count = read_mask(buffers, mask) if len(mask) else len(buffers.scores)
    active_count = read_context(buffers, context, user_hash)
    slot_count = choose_slate(buffers, active_count, available_count, decisions)
    if slot_count == INVALID:
        return INVALID
    return SUCCESS if slot_count == len(decisions) else NO_CHOICE


@kernel
def _learn(
    buffers: RuntimeBuffers,
    context: Context,
    user_hash: int,
    action: int,
    reward: float,
    is_accepted: bool,
) -> None:
    decision_id = buffers.pending.last_id[0] if is_accepted else NO_DECISION_ID
    apply_feedback(buffers, read_context(buffers, context, user_hash), action, reward, decision_id)


def _replay_rounds(
    address: int,
    contexts: Context,
    users: Any,
    masks: Bits,
    actions: Ints,
    rewards: Floats,
    is_acceptable: NDArray[np.bool_],
    is_external_feedback: NDArray[np.bool_],
    decision: Floats,
    choices: Ints,
) -> int:
    return replay_rounds(
        _fill_slate,
        _learn,
        cancel_last_decision,
        load_struct(address, BUFFERS_TYPE),
        contexts,
        users,
        masks,
        actions,
        rewards,
        is_acceptable,
        is_external_feedback,
        decision,
        choices,
    )


def _sample_slates(
    address: int, contexts: Context, users: Any, masks: Bits, sizes: Ints, decisions: Floats
) -> int:
    agent = load_struct(address, BUFFERS_TYPE)
    return sample_slates(_fill_slate, agent, contexts, users, masks, sizes, decisions)


def _write_probabilities(
    address: int, contexts: Context, users: Any, masks: Bits, position: int, probabilities: Floats
) -> int:
    buffers = load_struct(address, BUFFERS_TYPE)
    for row in range(len(contexts)):
        active_count = read_context(buffers, contexts[row], users[row])
        buffers.slot_index[0] = position
        status = query_agent(buffers, PROBABILITIES, active_count, read_mask(buffers, masks[row]))
        buffers.slot_index[0] = 0
        if status == INVALID:
            return INVALID
        for arm in range(probabilities.shape[1]):
            probabilities[row, arm] = buffers.scores[arm]
    return SUCCESS


_REPLAY_INPUTS = (types.intp, 2), (types.float64, 2), (types.bool_, 1), (types.bool_, 2)
_ENTRY_POINTS = {
    "replay_rounds": (
        _replay_rounds,
        (
            *(make_readonly_array_type(*each) for each in _REPLAY_INPUTS),
            types.float64[:, ::1],
            types.int64[::1],
        ),
    ),
    "sample_slates": (_sample_slates, (types.int64[::1], types.float64[:, :, :, ::1])),
    "write_probabilities": (_write_probabilities, (types.int64, types.float64[:, ::1])),
}


def run_compiled(name: str, agent: Any, contexts: Context, *arguments: Any) -> int:
    """Run the named loop in compiled code. `arguments` start with the user hashes and the masks."""
    function, argument_types = _ENTRY_POINTS[name]
    contexts = contexts.astype(agent.runtime.context_dtype, copy=False)
    inputs = (from_dtype(contexts.dtype), 2), (types.int64, 1), (types.int8, 2)
    signature = types.int64, *(make_readonly_array_type(*each) for each in inputs), *argument_types
    return compile_for_python(function, signature)(agent.runtime.address, contexts, *arguments)
