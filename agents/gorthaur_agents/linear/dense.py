"""Products of one arm's A⁻¹ with a real-valued context. Rows and vectors are padded alike."""

from gorthaur_gym.compiled import VECTOR_WIDTH, kernel, simd, vector_kernel
from gorthaur_gym.compiled.round import Floats


@kernel
def compute_quadratic_form(matrix: Floats, x: Floats) -> float:
    """Return xᵀMx for a symmetric M, from the blocks on and below its diagonal."""
    total = simd.broadcast(0.0)
    for j in range(len(matrix)):
        if x[j] == 0:
            continue
        row, block, row_sum = matrix[j], j // VECTOR_WIDTH * VECTOR_WIDTH, simd.broadcast(0.0)
        for start in range(0, block, VECTOR_WIDTH):
            row_sum = simd.multiply_add(row_sum, simd.load(row, start), simd.load(x, start))
        row_sum = simd.add(row_sum, row_sum)
        row_sum = simd.multiply_add(row_sum, simd.load(row, block), simd.load(x, block))
        total = simd.multiply_add(total, row_sum, simd.broadcast(x[j]))
    return simd.sum_lanes(total)


@vector_kernel
def write_product(matrix: Floats, x: Floats, u: Floats) -> None:
    """Write u = Mx for a symmetric M."""
    for i in range(len(u)):
        u[i] = 0.0
    for j in range(len(matrix)):
        if x[j] != 0:
            row, factor = matrix[j], x[j]
            for i in range(len(u)):
                u[i] += factor * row[i]


@kernel
def subtract_outer_product(matrix: Floats, u: Floats, scale: float) -> None:
    """Subtract vvᵀ from M, for v = scale·u. Overwrites u with v, and keeps M exactly symmetric."""
    for i in range(len(u)):
        u[i] *= scale
    for j in range(len(matrix)):
        row, factor = matrix[j], simd.broadcast(-u[j])
        for start in range(0, len(u), VECTOR_WIDTH):
            entries = simd.multiply_add(simd.load(row, start), factor, simd.load(u, start))
            simd.store(row, start, entries)


@vector_kernel
def compute_dot_product(left: Floats, right: Floats) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total
