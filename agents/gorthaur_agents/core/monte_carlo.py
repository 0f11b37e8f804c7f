"""Monte Carlo estimates of action probabilities, for agents that have no closed form."""

import copy
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types
from numpy.random import Generator

from gorthaur_agents.core.propensities import PropensityBuffer
from gorthaur_gym.compiled import compile_for_python, load_struct, make_readonly_array_type
from gorthaur_gym.compiled.pending_decisions import get_ring_index
from gorthaur_gym.compiled.program import CANCEL, CHOOSE, call_kernel, do_nothing
from gorthaur_gym.compiled.round import Bits, Context, Floats, Ints
from gorthaur_gym.compiled.runtime import BUFFERS_TYPE, build_round, read_context, read_mask
from gorthaur_gym.core.decisions import MAX_PENDING_DECISIONS, Decision
from gorthaur_gym.core.user_ids import hash_user_id, make_user_keywords
from gorthaur_gym.core.validation import as_arm, check_count

_MAX_SAMPLE_COUNT = 10**7
_BATCH_SIZE = 1000  # Python handles signals between batches


class ProbabilityEstimate(NamedTuple):
    """Each arm's probability of being the next action.

    Attributes:
        probabilities: The exact values, or else the arms' frequencies in N samples.
        standard_errors: 0 for an exact value. Otherwise √(q·(1 − q)/(N + 4)) with
            q = (count + 2)/(N + 4), which is positive also for an arm that was never sampled.
    """

    probabilities: Floats
    standard_errors: Floats


def estimate_probabilities(
    agent: Any, context: Any, mask: Any, sample_count: int, user_id: Any
) -> ProbabilityEstimate:
    check_count("sample_count", sample_count, 1, _MAX_SAMPLE_COUNT)
    if (exact := _compute_exact_probabilities(agent, context, mask, user_id)) is not None:
        return ProbabilityEstimate(exact, np.zeros_like(exact))
    counts = _sample_actions(agent, context, mask, sample_count, user_id)
    adjusted = (counts + 2) / (sample_count + 4)
    errors = np.sqrt(adjusted * (1 - adjusted) / (sample_count + 4))
    return ProbabilityEstimate(counts / sample_count, errors * agent.runtime.as_mask(mask))


def decide_with_estimate(
    agent: Any, context: Any, mask: Any, sample_count: int, user_id: Any
) -> Decision:
    """Return a decision whose probability is exact, or else its frequency in N samples.

    The decision itself is one of the samples, so the frequency f is positive, and for an action of
    probability p the mean of 1/f is (1 − (1 − p)ᴺ)/p.
    """
    check_count("sample_count", sample_count, 1, _MAX_SAMPLE_COUNT)
    keywords = make_user_keywords(user_id)
    if _compute_exact_probabilities(agent, context, mask, user_id) is not None:
        return agent.decide(context, mask, **keywords)
    counts = _sample_actions(agent, context, mask, sample_count - 1, user_id)
    decision = agent.decide(context, mask, **keywords)
    return decision._replace(probability=float((counts[decision.action] + 1) / sample_count))


def _compute_exact_probabilities(
    agent: Any, context: Any, mask: Any, user_id: Any
) -> Floats | None:
    if not agent.capabilities.has_probabilities:
        return None
    try:
        return np.asarray(agent.probabilities(context, mask, **make_user_keywords(user_id)), float)
    except NotImplementedError:
        return None


def _sample_actions(agent: Any, context: Any, mask: Any, sample_count: int, user_id: Any) -> Ints:
    """Return each arm's count among independent samples of the next action."""
    runtime = agent.runtime
    context, available = np.ascontiguousarray(runtime.as_context(context)), runtime.as_mask(mask)
    user_hash, counts = hash_user_id(user_id), np.zeros(runtime.n_arms, np.int64)
    generators = agent._list_generators()
    # The samples follow from the agent's seed, but are independent of its next random numbers.
    entropy = [generator.bit_generator.state["state"]["state"] for generator in generators]
    rng = np.random.default_rng([*entropy, runtime.last_decision_id, zlib.crc32(context.tobytes())])
    if not agent.capabilities.is_compiled:
        clone = _copy_for_sampling(agent, context, mask, user_id, int(rng.integers(2**63)))
        for _ in range(sample_count):
            counts[as_arm(_sample_from_copy(clone, context, mask, user_id), len(counts))] += 1
        return counts

    integer = types.int64
    context_type = make_readonly_array_type(from_dtype(context.dtype))
    signature = integer, context_type, integer, types.int8[::1], integer, integer, integer[::1]
    count_actions = compile_for_python(_count_actions, signature)
    id_offset = int(rng.integers(2**30, 2**46))
    with _restore_on_exit(runtime, generators):
        for generator, child in zip(generators, rng.spawn(len(generators)), strict=True):
            generator.bit_generator.state = child.bit_generator.state
        for start in range(0, sample_count, _BATCH_SIZE):
            batch = id_offset + start, min(_BATCH_SIZE, sample_count - start)
            if not count_actions(runtime.address, context, user_hash, available, *batch, counts):
                raise RuntimeError(f"the choose kernel of {agent.name} returned no available arm")
    return counts


def _count_actions(
    address: int,
    context: Context,
    user_hash: int,
    mask: Bits,
    id_offset: int,
    sample_count: int,
    counts: Ints,
) -> bool:
    """Call `choose` and `cancel` for each sample. Return False for an unavailable action."""
    buffers = load_struct(address, BUFFERS_TYPE)
    feature_count = read_context(buffers, context, user_hash)
    available_count = read_mask(buffers, mask)
    for sample in range(sample_count):
        # Each id has the ring index of the next decision, and belongs to no slate with a cache.
        decision_id = buffers.pending.last_id[0] + 1 + (id_offset + sample) * MAX_PENDING_DECISIONS
        round_input = build_round(buffers, feature_count, available_count, decision_id)
        action = call_kernel(buffers.handle, CHOOSE, round_input)
        if not (0 <= action < len(mask) and mask[action]):
            return False
        call_kernel(buffers.handle, CANCEL, round_input)
        counts[action] += 1
    return True


@contextmanager
def _restore_on_exit(runtime: Any, generators: list[Generator]) -> Iterator[None]:
    """Restore what `choose` can change, including the records that `withdraw` needs."""
    arrays, ring_index = (
        [runtime.buffers.decision_info],
        get_ring_index(runtime.last_decision_id + 1),
    )
    for bound in runtime.kernels.iterate_tree():
        counts_decisions = bound.rules.cancel is not do_nothing
        arrays += _iterate_modified_arrays(bound.state, ring_index, counts_decisions)
    copies = [array.copy() for array in arrays]
    generator_states = [generator.bit_generator.state for generator in generators]
    try:
        yield
    finally:
        for array, values in zip(arrays, copies, strict=True):
            array[...] = values
        for generator, state in zip(generators, generator_states, strict=True):
            generator.bit_generator.state = state


def _iterate_modified_arrays(node: Any, ring_index: int, counts_decisions: bool) -> Iterator[Any]:
    if isinstance(node, PropensityBuffer):
        yield from (array[ring_index : ring_index + 1] for array in node[:-1])
    elif isinstance(node, tuple):
        for child in node:
            yield from _iterate_modified_arrays(child, ring_index, counts_decisions)
    elif counts_decisions and isinstance(node, np.ndarray) and node.flags.writeable:
        yield node


def _copy_for_sampling(agent: Any, context: Context, mask: Any, user_id: Any, seed: int) -> Any:
    clone = copy.deepcopy(agent)
    clone.runtime.buffers.slot_index[:] = agent.runtime.buffers.slot_index
    # A member without `reseed` would otherwise repeat the real decision as its first sample.
    _sample_from_copy(clone, context, mask, user_id)
    clone.reseed(seed)
    return clone


def _sample_from_copy(clone: Any, context: Context, mask: Any, user_id: Any) -> int:
    action = clone.act(context.copy(), copy.copy(mask), **make_user_keywords(user_id))
    clone.withdraw()
    return action
