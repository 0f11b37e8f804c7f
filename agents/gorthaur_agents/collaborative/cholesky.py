"""In-place solution of small positive definite systems. Rows come from `allocate_padded`."""

import numpy as np

from gorthaur_agents.linear.dense import compute_dot_product
from gorthaur_gym.compiled import VECTOR_WIDTH, simd
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats


@kernel
def add_scaled_vector(target: Floats, scale: float, vector: Floats, first_index: int) -> None:
    """Add to the entries from `first_index` on, and to the earlier ones of the same SIMD block."""
    scales = simd.broadcast(scale)
    for start in range(first_index // VECTOR_WIDTH * VECTOR_WIDTH, len(target), VECTOR_WIDTH):
        total = simd.multiply_add(simd.load(target, start), scales, simd.load(vector, start))
        simd.store(target, start, total)


@kernel
def factorize_cholesky(matrix: Floats) -> None:
    """Replace the upper triangle of `matrix` with U, where UᵀD⁻¹U = `matrix` and D = diag(U)."""
    for i in range(len(matrix)):
        row, negative_inverse = matrix[i], -1 / matrix[i, i]
        for j in range(i + 1, len(matrix)):
            add_scaled_vector(matrix[j], row[j] * negative_inverse, row, j)


@kernel
def solve_cholesky(upper: Floats, vector: Floats) -> None:
    """Replace `vector` with M⁻¹·`vector`, where `upper` is the factorization of M."""
    size = len(upper)
    for i in range(size):
        row, factor = upper[i], vector[i] / upper[i, i]
        for j in range(i + 1, size):
            vector[np.uint64(j)] -= factor * row[np.uint64(j)]
    for i in range(size - 1, -1, -1):
        product = compute_dot_product(vector[i + 1 : size], upper[i, i + 1 :])
        vector[i] = (vector[i] - product) / upper[i, i]
