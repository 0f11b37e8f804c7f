"""Exact variances without reading A⁻¹, while there are few contexts relative to their dimension.

In the `arm_major` layout, a variance is xᵀ·stored·x less the correction for the pending updates.
The first term is cached for each context and arm, and is reduced when the updates are flushed.
"""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_agents.linear.arm_major import PendingUpdates, compute_pending_correction
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Features, Floats, Ints

_CONTEXTS_PER_FEATURE = 4  # with more, maintaining the cache costs more than it saves


class VarianceCache(NamedTuple):
    features: Features  # [slot, index]
    feature_counts: Ints
    quadratic_forms: Floats  # [arm, slot]: xᵀ·stored·x

    @classmethod
    def create(cls, pending: PendingUpdates) -> VarianceCache:
        arm_count, dimension, _ = pending.by_feature.shape
        capacity = _CONTEXTS_PER_FEATURE * dimension if arm_count else 0
        features = np.zeros((capacity, dimension), np.uint32)
        return cls(features, np.zeros(capacity, np.int64), np.zeros((arm_count, capacity)))


@kernel
def add_context(
    cache: VarianceCache, pending: PendingUpdates, slot: int, x: Features, deviations: Floats
) -> None:
    cache.feature_counts[slot] = len(x)
    for index in range(len(x)):
        cache.features[slot, index] = x[index]
    for arm in range(len(cache.quadratic_forms)):
        correction = compute_pending_correction(pending, x, arm)
        cache.quadratic_forms[arm, slot] = deviations[arm] ** 2 + correction


@kernel
def get_cached_deviation(
    cache: VarianceCache, pending: PendingUpdates, slot: int, x: Features, arm: int
) -> float:
    """Return √(xᵀA⁻¹x) for a cached context."""
    variance = cache.quadratic_forms[arm, slot] - compute_pending_correction(pending, x, arm)
    return math.sqrt(max(variance, 0.0))


@kernel
def apply_pending_updates(
    cache: VarianceCache, pending: PendingUpdates, slot_count: int, arm: int
) -> None:
    """Account for the arm's pending updates, which are about to be flushed."""
    for slot in range(slot_count):
        x = cache.features[slot, : cache.feature_counts[slot]]
        cache.quadratic_forms[arm, slot] -= compute_pending_correction(pending, x, arm)
