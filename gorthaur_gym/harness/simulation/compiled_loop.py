"""The compiled loop, which plays one block of a source's rounds per call."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled import compile_for_python, kernel, load_struct
from gorthaur_gym.compiled.program import call_end_episode_kernel
from gorthaur_gym.compiled.round import MEMBER, Context, Floats, Ints
from gorthaur_gym.compiled.runtime import (
    ACTION,
    ACTIVE_ARMS,
    BUFFERS_TYPE,
    INVALID,
    MATCH_OLDEST,
    RuntimeBuffers,
    apply_feedback,
    build_round,
    choose_slate,
    read_context,
    read_mask,
)
from gorthaur_gym.core.agent import Problem, check_problems_match, get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.choices import InvalidArmError, check_slate_size
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.user_ids import NO_USER
from gorthaur_gym.envs.reward_table import as_table
from gorthaur_gym.envs.source import CompiledBlock, RoundSource, SourceKernels
from gorthaur_gym.harness.simulation.trajectory import Feedback, Trajectory, get_organic_observer

# How a block ends.
BLOCK_COMPLETE, RUN_COMPLETE, TOO_FEW_ARMS, INVALID_ARM = range(4)


class _LoopState(NamedTuple):
    agent_address: int
    first_decision_id: int  # or MATCH_OLDEST, if rewards do not name their decisions
    reports_episodes: bool
    user_hashes: Ints  # by dataset row; empty if user ids are not exposed
    recent_contexts: Context  # this and the next are ring buffers of `delay` + 1 rounds
    recent_users: Ints
    decisions: Floats  # scratch for `choose_slate`


def run_compiled_loop(
    source: RoundSource, agent: Any, problem: Problem, feedback: Feedback
) -> Trajectory:
    """Play all rounds of `source`, which must be at its first round."""
    scenario, runtime, capabilities = source.scenario, agent.runtime, get_capabilities(agent)
    # The loop indexes the tables with the agent's arms, and has no bounds checks.
    check_problems_match(
        Problem(runtime.n_features, runtime.n_arms, context_type=runtime.context_type),
        problem,
        get_label(agent),
    )
    slate_size, ring_size = problem.slate_size, feedback.delay + 1
    uses_decisions = slate_size > 1 or not feedback.is_immediate
    state = _LoopState(
        runtime.address,
        runtime.last_decision_id + 1 if uses_decisions else MATCH_OLDEST,
        bool(problem.episode_length and capabilities.can_end_episode),
        as_table(scenario.arrival_dataset.user_hashes if scenario.expose_user_id else (), np.int64),
        np.zeros((ring_size, problem.n_features), runtime.context_dtype),
        np.zeros(ring_size, np.int64),
        np.empty((slate_size, ACTION + 1)),
    )
    trajectory = Trajectory.allocate(scenario.round_count, slate_size)
    run_block, kernels = None, source.get_kernels()
    blocks = source.iterate_compiled_blocks()
    if scenario.reports_events and (observe_events := get_organic_observer(agent)):
        blocks = _interleave_events(blocks, source, observe_events)
    for world, start, stop, source_state in blocks:
        state = state._replace(agent_address=agent.runtime.address)  # events may move the state
        is_delivered = feedback.sample_deliveries(stop - start) & (not capabilities.is_frozen)
        arguments = state, source_state, as_table(world.contexts), start, is_delivered, trajectory
        run_block = run_block or _compile_loop(
            kernels, slate_size == 1, *map(numba.typeof, arguments)
        )
        status, round_index, available_count = run_block(*arguments)
        if status == TOO_FEW_ARMS:
            check_slate_size(slate_size, available_count)
        if status in (TOO_FEW_ARMS, INVALID_ARM):
            raise InvalidArmError(
                f"{get_label(agent)} played an unavailable arm in round {round_index}"
            )
        if status != BLOCK_COMPLETE:
            break
    return Trajectory._make(column[:round_index] for column in trajectory)


def _interleave_events(
    blocks: Iterator[CompiledBlock], source: RoundSource, observe_events: Callable[[Events], None]
) -> Iterator[CompiledBlock]:
    """Split `blocks` into single rounds, and deliver the events that precede each."""
    for block in blocks:
        for round_index in range(block.start, block.stop):
            if events := source.get_events(round_index):
                observe_events(events)
            yield block._replace(start=round_index, stop=round_index + 1)


@cache
def _compile_loop(kernels: SourceKernels, is_single: bool, *signature: Any) -> Any:
    bindings = {f"_{name}": function for name, function in kernels._asdict().items()}
    return compile_for_python(_run_block, signature, _IS_SINGLE=is_single, **bindings)


# `_compile_loop` binds these for each kind of source.
_prepare_round: Any = None
_play_slate: Any = None
_IS_SINGLE = False  # as a constant, a slate size of 1 lets the compiler remove the loops over slots


def _run_block(
    state: _LoopState,
    source: Any,
    contexts: Context,  # by dataset row
    start: int,
    is_delivered: NDArray[np.bool_],  # for the feedback that is due in each round of the block
    trajectory: Trajectory,
) -> tuple[int, int, int]:
    """Return how the block ended, the next round, and for TOO_FEW_ARMS the available count."""
    buffers = load_struct(state.agent_address, BUFFERS_TYPE)
    actions, rewards, members, examined, starts_episode = trajectory
    slate_size, ring_size = 1 if _IS_SINGLE else len(state.decisions), len(state.recent_users)
    decisions = state.decisions[:slate_size]
    # Unless a context must be stored, extended or converted, the agent reads it from the table.
    is_direct = (
        state.recent_contexts.shape == (1, contexts.shape[1])
        and state.recent_contexts.itemsize == contexts.itemsize
    )
    newest = start % ring_size
    for round_index in range(start, start + len(is_delivered)):
        row, mask, extra_features, is_first, was_terminated = _prepare_round(source, round_index)
        if state.reports_episodes and round_index > 0 and (is_first or row < 0):
            call_end_episode_kernel(buffers.handle, build_round(buffers, 0, 0, 0), was_terminated)
        if row < 0:
            return RUN_COMPLETE, round_index, 0
        starts_episode[round_index] = is_first

        user_hash = state.user_hashes[row] if len(state.user_hashes) else NO_USER
        if is_direct:
            active_count = read_context(buffers, contexts[row], user_hash)
        else:
            context, state.recent_users[newest] = state.recent_contexts[newest], user_hash
            _copy_observation(contexts[row], extra_features, context)
            active_count = read_context(buffers, context, user_hash)
        available_count = _read_optional_mask(buffers, mask)
        filled_count = choose_slate(buffers, active_count, available_count, decisions)
        if filled_count == INVALID:
            return TOO_FEW_ARMS, round_index, max(available_count, 0)
        if filled_count < slate_size:
            return INVALID_ARM, round_index, 0
        for slot in range(slate_size):
            actions[round_index, slot] = decisions[slot, ACTION]
            members[round_index, slot] = decisions[slot, MEMBER]
        _play_slate(
            source, round_index, actions[round_index], rewards[round_index], examined[round_index]
        )

        newest = oldest = newest + 1 if newest + 1 < ring_size else 0
        due_round = round_index - (ring_size - 1)
        if due_round < 0 or not is_delivered[round_index - start]:
            continue
        if due_round != round_index:  # otherwise the buffers still hold its context
            context = state.recent_contexts[oldest]
            active_count = read_context(buffers, context, state.recent_users[oldest])
        for slot in range(slate_size):
            if examined[due_round, slot]:
                decision_id = state.first_decision_id
                if decision_id != MATCH_OLDEST:
                    decision_id += due_round * slate_size + slot
                arm: Any = np.int64(actions[due_round, slot])
                apply_feedback(buffers, active_count, arm, rewards[due_round, slot], decision_id)
    return BLOCK_COMPLETE, start + len(is_delivered), 0


@kernel
def _copy_observation(row_context: Context, extra_features: Ints, observation: Context) -> None:
    for feature in range(len(row_context)):
        observation[feature] = row_context[feature]
    for index in range(len(extra_features)):
        observation[len(row_context) + index] = extra_features[index]


@kernel
def _read_optional_mask(buffers: RuntimeBuffers, mask: Any) -> int:
    return read_mask(buffers, mask) if len(mask) else buffers.arm_counts[ACTIVE_ARMS]
