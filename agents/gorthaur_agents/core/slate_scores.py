"""Repeated selection of the best arm from scores that are computed once for a slate.

The scores are summarized in blocks of 64 arms, so a later slot reads only the summaries. A score
may start as an upper bound, which the agent replaces with the exact value only if it reaches the
top. The choices and the random draws are those of `pick_best`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled import VECTOR_WIDTH, allocate_padded, simd
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.picking import TIE_TOLERANCE, Picker, draw_tie_index
from gorthaur_gym.compiled.round import Floats, Ints, Round

BLOCK_SIZE = 64
# Indices into `SlateScores.cursor`.
_SLATE_ID, _SLATE_ARM_COUNT, _LAST_DECISION_ID, _LAST_ARM = range(4)


class SlateScores(NamedTuple):
    """A cache. In the bit sets, bit i of a block stands for its i-th arm."""

    scores: Floats  # −∞ for an unavailable arm, and in the padding
    block_maxima: Floats  # padded likewise
    tie_bits: NDArray[np.uint64]  # the arms at the block's maximum, or 0 until they are needed
    bound_bits: NDArray[np.uint64]  # the arms whose score is only an upper bound
    cursor: Ints

    @classmethod
    def create(cls, arm_count: int) -> SlateScores:
        block_count = -(-arm_count // BLOCK_SIZE)
        scores, block_maxima = allocate_padded(arm_count), allocate_padded(block_count)
        scores[:] = block_maxima[:] = -np.inf
        tie_bits, bound_bits = np.zeros((2, block_count), np.uint64)
        return cls(scores, block_maxima, tie_bits, bound_bits, np.full(4, -1))


@kernel
def resume_slate(slate_scores: SlateScores, round_input: Round) -> bool:
    """Return whether the scores are those of this slate, and if so remove its earlier arms."""
    cursor, slot_index = slate_scores.cursor, round_input.slot_index
    if (
        slot_index == 0
        or cursor[_SLATE_ID] != round_input.decision_id - slot_index
        or cursor[_SLATE_ARM_COUNT] != round_input.n_offered + slot_index
    ):
        return False
    arm = cursor[_LAST_ARM]
    if cursor[_LAST_DECISION_ID] == round_input.decision_id - 1 and not round_input.offered[arm]:
        set_exact_score(slate_scores, arm, -np.inf)
    else:  # another member of a portfolio has filled a slot
        summarize_scores(slate_scores, round_input)
    return True


@kernel
def load_scores(slate_scores: SlateScores, round_input: Round) -> None:
    """Start a slate with the round's `scores`."""
    for arm in range(len(round_input.scores)):
        slate_scores.scores[arm] = round_input.scores[arm]
    summarize_scores(slate_scores, round_input)


@kernel
def summarize_scores(slate_scores: SlateScores, round_input: Round) -> None:
    """Start a slate with the values that were written to `slate_scores.scores`."""
    scores, mask, slot_index = slate_scores.scores, round_input.offered, round_input.slot_index
    if round_input.n_offered < len(mask):
        for arm in range(len(mask)):
            scores[arm] += 0.0 if mask[arm] else -np.inf
    for block in range(len(slate_scores.tie_bits)):
        _summarize_block(slate_scores, block)
    slate_scores.cursor[_SLATE_ID] = round_input.decision_id - slot_index
    slate_scores.cursor[_SLATE_ARM_COUNT] = round_input.n_offered + slot_index


@kernel
def set_exact_score(slate_scores: SlateScores, arm: int, score: float) -> None:
    block = arm // BLOCK_SIZE
    slate_scores.scores[arm] = score
    slate_scores.bound_bits[block] &= ~get_arm_bit(arm)
    _summarize_block(slate_scores, block)


@kernel
def find_bounded_arm(slate_scores: SlateScores) -> int:
    """Return an arm that ties for the maximum with an upper bound, or -1 if there is none."""
    threshold = (
        _find_max(slate_scores.block_maxima, 0, len(slate_scores.block_maxima)) - TIE_TOLERANCE
    )
    if threshold == -np.inf:  # the scores are NaN, so the padding would tie
        return -1
    for start in range(0, len(slate_scores.block_maxima), BLOCK_SIZE):
        top_blocks = _compare_block(slate_scores.block_maxima, start, threshold)
        while top_blocks:
            block = start + simd.count_trailing_zeros(top_blocks)
            bits = _get_tie_bits(slate_scores, block) & slate_scores.bound_bits[block]
            if bits:
                return block * BLOCK_SIZE + simd.count_trailing_zeros(bits)
            top_blocks &= top_blocks - np.uint64(1)
    return -1


@kernel
def count_bounds_above(slate_scores: SlateScores, threshold: float) -> int:
    count = 0
    for block in range(len(slate_scores.bound_bits)):
        if slate_scores.block_maxima[block] >= threshold:
            bits = _compare_block(slate_scores.scores, block * BLOCK_SIZE, threshold)
            count += simd.count_bits(bits & slate_scores.bound_bits[block])
    return count


@kernel
def pick_from_slate_scores(picker: Picker, slate_scores: SlateScores, round_input: Round) -> int:
    """Return the arm with the highest score, or -1 if none has one. Record its probability."""
    maxima, tie_count, block = slate_scores.block_maxima, 0, 0
    threshold = _find_max(maxima, 0, len(maxima)) - TIE_TOLERANCE
    if threshold == -np.inf:  # the scores are NaN, so the padding would tie
        return -1
    for start in range(0, len(maxima), BLOCK_SIZE):
        top_blocks = _compare_block(maxima, start, threshold)
        while top_blocks:
            top_block = start + simd.count_trailing_zeros(top_blocks)
            block = block if tie_count else top_block
            tie_count += simd.count_bits(_get_tie_bits(slate_scores, top_block))
            top_blocks &= top_blocks - np.uint64(1)
    if tie_count == 0:
        return -1
    n = draw_tie_index(picker, round_input, tie_count)
    while n >= simd.count_bits(slate_scores.tie_bits[block]) * (maxima[block] >= threshold):
        n -= simd.count_bits(slate_scores.tie_bits[block]) * (maxima[block] >= threshold)
        block += 1
    bits = slate_scores.tie_bits[block]
    for _ in range(n):
        bits &= bits - np.uint64(1)
    arm = block * BLOCK_SIZE + simd.count_trailing_zeros(bits)
    slate_scores.cursor[_LAST_DECISION_ID], slate_scores.cursor[_LAST_ARM] = (
        round_input.decision_id,
        arm,
    )
    return arm


@kernel
def get_arm_bit(arm: int) -> Any:
    return np.uint64(1) << np.uint64(arm % BLOCK_SIZE)


@kernel
def _summarize_block(slate_scores: SlateScores, block: int) -> None:
    start = block * BLOCK_SIZE
    stop = min(start + BLOCK_SIZE, len(slate_scores.scores))
    slate_scores.block_maxima[block] = _find_max(slate_scores.scores, start, stop)
    slate_scores.tie_bits[block] = 0


@kernel
def _get_tie_bits(slate_scores: SlateScores, block: int) -> Any:
    if slate_scores.tie_bits[block] == 0:
        threshold = slate_scores.block_maxima[block] - TIE_TOLERANCE
        slate_scores.tie_bits[block] = _compare_block(
            slate_scores.scores, block * BLOCK_SIZE, threshold
        )
    return slate_scores.tie_bits[block]


@kernel
def _find_max(values: Floats, start: int, stop: int) -> float:
    maxima = simd.load(values, start)
    for index in range(start + VECTOR_WIDTH, stop, VECTOR_WIDTH):
        maxima = simd.maximum(maxima, simd.load(values, index))
    return simd.max_lanes(maxima)


@kernel
def _compare_block(values: Floats, start: int, threshold: float) -> Any:
    """Return the bit set of the block's values that are at least `threshold`."""
    bits, thresholds = np.uint64(0), simd.broadcast(threshold)
    for offset in range(0, min(BLOCK_SIZE, len(values) - start), VECTOR_WIDTH):
        bits |= simd.compare_lanes(simd.load(values, start + offset), thresholds) << np.uint64(
            offset
        )
    return bits
