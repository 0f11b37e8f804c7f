"""The arm-major layout of A⁻¹: each arm's matrix is contiguous, for few arms and many features.

An update subtracts vvᵀ from A⁻¹, which touches the whole matrix. Updates are therefore buffered and
applied eight in one pass: A⁻¹ = stored − Σvvᵀ over the pending vectors v.
"""

from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.linear.feature_major import compute_quadratic_form
from gorthaur_gym.compiled import VECTOR_WIDTH, allocate_padded, kernel, simd, vector_kernel
from gorthaur_gym.compiled.round import Features, Floats, Ints

_MAX_SPARSE_FEATURES = 16


class PendingUpdates(NamedTuple):
    """The pending vectors in two layouts. Unused entries are 0 in `by_feature`."""

    counts: Ints
    vectors: Floats  # [arm, update, feature]
    by_feature: Floats  # [arm, feature, update]
    dense_context: Floats  # scratch

    @classmethod
    def create(cls, arm_count: int, dimension: int) -> PendingUpdates:
        return cls(
            counts=np.zeros(arm_count, np.int64),
            vectors=allocate_padded(arm_count, VECTOR_WIDTH, dimension),
            by_feature=allocate_padded(arm_count, dimension, VECTOR_WIDTH),
            dense_context=allocate_padded(dimension),
        )


@kernel
def _compute_projections(pending: PendingUpdates, x: Features, arm: int) -> Any:
    """Return vᵀx for the pending vectors, one in each lane."""
    rows, projections, index = pending.by_feature[arm], simd.broadcast(0.0), 0
    while index + 4 <= len(x):  # four independent loads at once
        left = simd.add(simd.load(rows[x[index]], 0), simd.load(rows[x[index + 1]], 0))
        right = simd.add(simd.load(rows[x[index + 2]], 0), simd.load(rows[x[index + 3]], 0))
        projections = simd.add(projections, simd.add(left, right))
        index += 4
    for tail in range(index, len(x)):
        projections = simd.add(projections, simd.load(rows[x[tail]], 0))
    return projections


@kernel
def compute_pending_correction(pending: PendingUpdates, x: Features, arm: int) -> float:
    """Return Σ(vᵀx)² over the pending vectors."""
    projections = _compute_projections(pending, x, arm)
    return simd.sum_lanes(simd.multiply_add(simd.broadcast(0.0), projections, projections))


@kernel
def compute_variance(stored: Floats, pending: PendingUpdates, x: Features, arm: int) -> float:
    correction = compute_pending_correction(pending, x, arm)
    if len(x) <= _MAX_SPARSE_FEATURES or len(x) * VECTOR_WIDTH < stored.shape[2]:
        return compute_quadratic_form(stored, x, arm) - correction
    return _compute_dense_quadratic_form(stored[arm], x, pending.dense_context) - correction


@kernel
def _compute_dense_quadratic_form(matrix: Floats, x: Features, dense: Floats) -> float:
    """Return xᵀMx as the products of x with each active row, up to its diagonal block."""
    for start in range(0, len(dense), VECTOR_WIDTH):
        simd.store(dense, start, simd.broadcast(0.0))
    for index in range(len(x)):
        dense[x[index]] = 1.0
    off_diagonal = diagonal = simd.broadcast(0.0)
    for index in range(len(x)):
        row, row_sum = matrix[x[index]], simd.broadcast(0.0)
        block = x[index] // VECTOR_WIDTH * VECTOR_WIDTH
        for start in range(0, block, VECTOR_WIDTH):
            row_sum = simd.multiply_add(row_sum, simd.load(row, start), simd.load(dense, start))
        off_diagonal = simd.add(off_diagonal, row_sum)
        diagonal = simd.multiply_add(diagonal, simd.load(row, block), simd.load(dense, block))
    return simd.sum_lanes(simd.multiply_add(diagonal, off_diagonal, simd.broadcast(2.0)))


@kernel
def write_gain_vector(
    stored: Floats, pending: PendingUpdates, x: Features, arm: int, u: Floats
) -> None:
    """Write u = A⁻¹x."""
    projections, zero = _compute_projections(pending, x, arm), simd.broadcast(0.0)
    vectors, matrix, index = pending.vectors[arm], stored[arm], 0
    for start in range(0, len(u), VECTOR_WIDTH):
        simd.store(u, start, simd.subtract_weighted_rows(zero, vectors, start, projections))
    while index + 4 <= len(x):  # four memory streams at once
        a, b = matrix[x[index]], matrix[x[index + 1]]
        c, d = matrix[x[index + 2]], matrix[x[index + 3]]
        for start in range(0, len(u), VECTOR_WIDTH):
            left = simd.add(simd.load(a, start), simd.load(b, start))
            right = simd.add(simd.load(c, start), simd.load(d, start))
            simd.store(u, start, simd.add(simd.load(u, start), simd.add(left, right)))
        index += 4
    for tail in range(index, len(x)):
        row = matrix[x[tail]]
        for start in range(0, len(u), VECTOR_WIDTH):
            simd.store(u, start, simd.add(simd.load(u, start), simd.load(row, start)))


@vector_kernel
def subtract_outer_product(
    stored: Floats, pending: PendingUpdates, arm: int, u: Floats, scale: float
) -> None:
    """Subtract vvᵀ from A⁻¹, for v = scale·u."""
    if is_buffer_full(pending, arm):
        flush_updates(stored, pending, arm)
    update = pending.counts[arm]
    for j in range(stored.shape[1]):
        pending.vectors[arm, update, j] = pending.by_feature[arm, j, update] = scale * u[j]
    pending.counts[arm] += 1


@kernel
def is_buffer_full(pending: PendingUpdates, arm: int) -> bool:
    """Return whether the arm's next update flushes its pending vectors."""
    return pending.counts[arm] == VECTOR_WIDTH


@kernel
def flush_updates(stored: Floats, pending: PendingUpdates, arm: int) -> None:
    """Apply the arm's pending updates to the stored matrix."""
    vectors, zero = pending.vectors[arm], simd.broadcast(0.0)
    for j in range(stored.shape[1]):
        row, factors = stored[arm, j], simd.load(pending.by_feature[arm, j], 0)
        if simd.sum_lanes(simd.multiply_add(zero, factors, factors)) == 0:  # an unseen feature
            continue
        for start in range(0, len(row), VECTOR_WIDTH):
            entries = simd.subtract_weighted_rows(simd.load(row, start), vectors, start, factors)
            simd.store(row, start, entries)
        simd.store(pending.by_feature[arm, j], 0, zero)
    pending.counts[arm] = 0


@kernel
def scale_inverse(stored: Floats, pending: PendingUpdates, factor: float) -> None:
    for arm in range(len(pending.counts)):
        flush_updates(stored, pending, arm)
    for arm in range(len(stored)):
        for j in range(stored.shape[1]):
            for i in range(stored.shape[2]):
                stored[arm, j, i] *= factor
