"""Finding the best arm without computing every arm's standard deviation.

A ridge model's deviation for a context never increases, so its last computed value is an upper
bound. An arm that loses even with that bound is pruned. All unplayed arms have the same
deviation, which is computed once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.context_index import ContextIndex, allocate_table, get_or_insert_slot
from gorthaur_agents.core.picking import TIE_TOLERANCE
from gorthaur_agents.core.slate_scores import (
    BLOCK_SIZE,
    SlateScores,
    count_bounds_above,
    find_bounded_arm,
    get_arm_bit,
    set_exact_score,
    summarize_scores,
)
from gorthaur_agents.linear.arm_major import is_buffer_full
from gorthaur_agents.linear.ridge import (
    Ridge,
    compute_deviation,
    count_model_features,
    write_deviations,
)
from gorthaur_agents.linear.variance_cache import (
    VarianceCache,
    add_context,
    apply_pending_updates,
    get_cached_deviation,
)
from gorthaur_gym.compiled import allocate_padded, fast_max, get_item, is_c_contiguous, kernel
from gorthaur_gym.compiled.round import Bits, Floats, Ints, Round

_MAX_CONTEXTS, _MAX_ENTRIES = 2**14, 2**23
_ROUND_UP = 1 + 1e-6  # keeps a bound valid in single precision
_ARMS_PER_REFRESH = 24  # a feature-major sweep covers this many arms at the cost of one refresh
_FIRST_ESTIMATE = 4  # the count of refreshes after which the remaining ones are estimated


class DeviationBounds(NamedTuple):
    """A cache: it changes the cost of a choice, and never the choice."""

    contexts: ContextIndex
    upper_bounds: NDArray[np.float32]  # [slot, arm]
    variance_cache: VarianceCache
    deviations: Floats  # scratch
    is_played: Bits
    played_bits: NDArray[np.uint64]  # the same, by block of `slate_scores`
    first_unplayed_arm: Ints  # the arm count if there is none

    @classmethod
    def create(cls, model: Ridge) -> DeviationBounds:
        arm_count = model.theta.shape[1]
        contexts = ContextIndex.create(min(_MAX_CONTEXTS, _MAX_ENTRIES // arm_count))
        upper_bounds = allocate_table((len(contexts.keys), arm_count), np.float32)
        variance_cache = VarianceCache.create(model.pending)
        return cls(
            contexts,
            upper_bounds,
            variance_cache,
            deviations=allocate_padded(arm_count),
            is_played=np.zeros(arm_count, np.int8),
            played_bits=np.zeros(-(-arm_count // BLOCK_SIZE), np.uint64),
            first_unplayed_arm=np.zeros(1, np.int64),
        )

    def set_played_arms(self, is_played: NDArray[np.bool_]) -> None:
        self.is_played[:], self.first_unplayed_arm[0] = is_played, np.append(is_played, 0).argmin()
        packed = np.packbits(is_played, bitorder="little")
        self.played_bits[:] = np.pad(packed, (0, -len(packed) % 8)).view("<u8")


@kernel
def _is_variance_cache_complete(bounds: DeviationBounds) -> bool:
    return 0 < bounds.contexts.size[0] <= len(bounds.variance_cache.feature_counts)


@kernel
def prepare_update(model: Ridge, bounds: DeviationBounds, arm: int) -> None:
    if _is_variance_cache_complete(bounds) and is_buffer_full(model.pending, arm):
        apply_pending_updates(bounds.variance_cache, model.pending, bounds.contexts.size[0], arm)
    if not bounds.is_played[arm]:
        bounds.is_played[arm] = 1
        bounds.played_bits[arm // BLOCK_SIZE] |= get_arm_bit(arm)
        first = bounds.first_unplayed_arm
        while first[0] < len(bounds.is_played) and bounds.is_played[first[0]]:
            first[0] += 1


@kernel
def rank_arms(
    model: Ridge,
    bounds: DeviationBounds,
    slate_scores: SlateScores,
    round_input: Round,
    means: Floats,
    widths: Any,
    is_resumed: bool,
) -> None:
    """Make `slate_scores` exact for the best of mean + width·deviation.

    `widths` is an array, or one number for all arms. If `is_resumed`, `slate_scores` already has
    this context's scores or bounds.
    """
    slot, is_new = get_or_insert_slot(bounds.contexts, round_input.key)
    if not (is_new or is_resumed):
        _write_upper_bounds(model, bounds, slate_scores, slot, round_input, means, widths)
    if is_new or not _refine_bounds(model, bounds, slate_scores, slot, round_input, means, widths):
        write_deviations(model, round_input, bounds.deviations)
        upper_bounds, deviations = bounds.upper_bounds[slot], bounds.deviations
        for arm in range(len(means)):
            slate_scores.scores[arm] = means[arm] + get_item(widths, arm) * deviations[arm]
        for arm in range(len(means)):
            upper_bounds[arm] = deviations[arm] * _ROUND_UP
        for block in range(len(slate_scores.bound_bits)):
            slate_scores.bound_bits[block] = 0
        summarize_scores(slate_scores, round_input)
        if _is_variance_cache_complete(bounds):
            x = round_input.features[: count_model_features(model, round_input)]
            add_context(bounds.variance_cache, model.pending, slot, x, deviations)


@kernel
def _write_upper_bounds(
    model: Ridge,
    bounds: DeviationBounds,
    slate_scores: SlateScores,
    slot: int,
    round_input: Round,
    means: Floats,
    widths: Any,
) -> None:
    unplayed_arm, upper_bounds = bounds.first_unplayed_arm[0], bounds.upper_bounds[slot]
    prior = (
        compute_deviation(model, round_input, unplayed_arm) if unplayed_arm < len(means) else 0.0
    )
    for arm in range(len(means)):
        width = get_item(widths, arm)
        bound, exact_bonus = fast_max(width, 0.0) * upper_bounds[arm], width * prior
        slate_scores.scores[arm] = means[arm] + (bound if bounds.is_played[arm] else exact_bonus)
    for block in range(len(slate_scores.bound_bits)):
        slate_scores.bound_bits[block] = bounds.played_bits[block]
    summarize_scores(slate_scores, round_input)


@kernel
def _refine_bounds(
    model: Ridge,
    bounds: DeviationBounds,
    slate_scores: SlateScores,
    slot: int,
    round_input: Round,
    means: Floats,
    widths: Any,
) -> bool:
    """Score exactly each arm that may be the best. Return False if a full sweep is cheaper."""
    unplayed_arm, refresh_count = bounds.first_unplayed_arm[0], 0
    best = slate_scores.scores[unplayed_arm] if unplayed_arm < len(means) else -np.inf
    while True:
        arm = find_bounded_arm(slate_scores)
        if arm < 0:
            return True
        if not is_c_contiguous(model.inverse) and refresh_count == _FIRST_ESTIMATE:
            candidate_count = count_bounds_above(slate_scores, best - TIE_TOLERANCE)
            if candidate_count * _ARMS_PER_REFRESH > len(means):
                return False
        deviation = _refresh_bound(model, bounds, slot, round_input, arm)
        score = means[arm] + get_item(widths, arm) * deviation
        set_exact_score(slate_scores, arm, score)
        best, refresh_count = max(best, score), refresh_count + 1


@kernel
def _refresh_bound(
    model: Ridge, bounds: DeviationBounds, slot: int, round_input: Round, arm: int
) -> float:
    """Return the arm's exact deviation, and store it as the new bound."""
    if _is_variance_cache_complete(bounds):
        x = round_input.features[: count_model_features(model, round_input)]
        deviation = get_cached_deviation(bounds.variance_cache, model.pending, slot, x, arm)
    else:
        deviation = compute_deviation(model, round_input, arm)
    bounds.upper_bounds[slot, arm] = deviation * _ROUND_UP
    return deviation
