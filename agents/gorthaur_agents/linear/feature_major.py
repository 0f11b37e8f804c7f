"""The feature-major layout of A⁻¹: each entry is contiguous across arms, for scoring many arms.

The array is indexed [arm, i, j] in Fortran order. Only the entries with i ≤ j are maintained.
"""

from typing import Any

from gorthaur_gym.compiled import VECTOR_WIDTH, kernel, simd
from gorthaur_gym.compiled.round import Features, Floats


@kernel
def compute_quadratic_form(inverse: Floats, x: Features, arm: int) -> float:
    """Return xᵀA⁻¹x for one arm, in either layout."""
    total = 0.0
    for column in range(len(x)):
        j, off_diagonal = x[column], 0.0
        for row in range(column):
            off_diagonal += inverse[arm, x[row], j]
        total += inverse[arm, j, j] + 2 * off_diagonal
    return total


@kernel
def write_variances(inverse: Floats, x: Features, variances: Floats) -> None:
    """Write xᵀA⁻¹x for all arms. `variances` is padded like the arm axis."""
    for start in range(0, len(inverse), VECTOR_WIDTH):
        simd.store(variances, start, simd.broadcast(0.0))
    for column in range(len(x)):
        j, row = x[column], 0
        while row + 4 <= column:  # four memory streams at once
            a, b = inverse[:, x[row], j], inverse[:, x[row + 1], j]
            c, d = inverse[:, x[row + 2], j], inverse[:, x[row + 3], j]
            for start in range(0, len(inverse), VECTOR_WIDTH):
                left = simd.add(simd.load(a, start), simd.load(b, start))
                right = simd.add(simd.load(c, start), simd.load(d, start))
                _accumulate(variances, start, simd.add(left, right), 2.0)
            row += 4
        for tail in range(row, column + 1):
            entries, factor = inverse[:, x[tail], j], 1.0 if tail == column else 2.0
            for start in range(0, len(inverse), VECTOR_WIDTH):
                _accumulate(variances, start, simd.load(entries, start), factor)


@kernel
def _accumulate(totals: Floats, start: int, terms: Any, factor: float) -> None:
    total = simd.multiply_add(simd.load(totals, start), terms, simd.broadcast(factor))
    simd.store(totals, start, total)


@kernel
def write_gain_vector(inverse: Floats, x: Features, arm: int, u: Floats) -> None:
    """Write u = A⁻¹x."""
    for j in range(inverse.shape[1]):
        total = 0.0
        for index in range(len(x)):
            total += inverse[arm, min(x[index], j), max(x[index], j)]
        u[j] = total


@kernel
def subtract_outer_product(
    inverse: Floats, arm: int, u: Floats, scale: float, nonzero_indices: Features
) -> None:
    """Subtract vvᵀ from A⁻¹, for v = scale·u. `nonzero_indices` is a scratch buffer."""
    nonzero_count = 0
    for j in range(inverse.shape[1]):  # u is 0 for each feature that the arm has not seen
        nonzero_indices[nonzero_count] = j
        nonzero_count += u[j] != 0
    for column in range(nonzero_count):
        j = nonzero_indices[column]
        entries, step = inverse[arm, :, j], u[j] * scale * scale
        for row in range(column + 1):
            entries[nonzero_indices[row]] -= step * u[nonzero_indices[row]]


@kernel
def scale_inverse(inverse: Floats, factor: float) -> None:
    for j in range(inverse.shape[1]):
        for i in range(j + 1):
            for arm in range(len(inverse)):
                inverse[arm, i, j] *= factor
