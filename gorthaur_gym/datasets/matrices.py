"""Validation and construction of matrices: NumPy arrays or SciPy CSR arrays."""

from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.validation import (
    CONTEXT_CONVERTERS,
    CONTEXT_DTYPES,
    as_binary,
    check_choice,
    check_size,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The union with `Any` admits what `Dataset` converts, such as lists and None.
type Array = NDArray[Any] | Any
type Matrix = NDArray[Any] | csr_array


def is_sparse(matrix: Any) -> TypeGuard[csr_array]:
    return hasattr(matrix, "tocsr")  # avoids importing SciPy for dense data


def as_float_matrix(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Matrix:
    """Return a `float64` copy of a dense or sparse matrix. A dense copy is read-only."""
    if is_sparse(values):
        from scipy.sparse import csr_array

        matrix = csr_array(values, dtype=float, copy=True)
        matrix.sum_duplicates()
    else:
        check_size(f"{name} as a dense matrix (pass a SciPy sparse array)", 8 * np.size(values))
        matrix = make_read_only(np.array(values, dtype=float, order="C"))
    if matrix.ndim != 2 or 0 in matrix.shape or shape not in (None, matrix.shape):
        expected = f"shape {shape}" if shape else "at least one row and one column"
        raise ValueError(f"{name} must be a matrix with {expected}, not of shape {matrix.shape}")
    return matrix


def as_probability_matrix(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Matrix:
    matrix = as_float_matrix(name, values, shape)
    entries = matrix.data if is_sparse(matrix) else matrix
    is_valid = (entries >= 0) & (entries <= 1)
    if not is_valid.all():
        raise ValueError(f"{name} values must be from 0 to 1, not {entries[~is_valid][0]}")
    return matrix


def as_binary_matrix(name: str, values: Any, shape: tuple[int, ...]) -> Matrix:
    if not is_sparse(values):
        return make_read_only(as_binary(name, values, shape))
    matrix: csr_array = as_float_matrix(name, values, shape)
    matrix.data = as_binary(name, matrix.data)
    matrix.eliminate_zeros()
    return matrix


def as_context_matrix(
    contexts: Any, row_count: int, context_type: str | None = None, *, copy: bool = True
) -> NDArray[Any]:
    """Return `contexts` as a dense matrix; None or no columns gives one constant feature.

    Its dtype is `int8` for the context type "binary" and `float32` for "real". The default type
    is "binary" if all values are 0 or 1.

    With `copy=False`, a valid contiguous `int8` array is returned without a copy.
    """
    shape = (row_count, 0) if contexts is None else np.shape(contexts)
    if len(shape) != 2 or shape[0] != row_count:
        raise ValueError(f"contexts must be a matrix with {row_count:,} rows, not of shape {shape}")
    if shape[1] == 0:
        return np.ones((row_count, 1), np.int8)
    is_int8 = isinstance(contexts, np.ndarray) and contexts.dtype == np.int8
    if not copy and is_int8 and context_type != "real" and contexts.view(np.uint8).max() <= 1:
        return np.ascontiguousarray(contexts)
    check_size("the contexts", row_count * shape[1])
    array = np.asarray(contexts.toarray() if is_sparse(contexts) else contexts)
    context_type = context_type or ("binary" if ((array == 0) | (array == 1)).all() else "real")
    check_choice("context_type", context_type, CONTEXT_DTYPES)
    check_size("the contexts", array.size * CONTEXT_DTYPES[context_type].itemsize)
    return CONTEXT_CONVERTERS[context_type]("contexts", array)


def get_context_type(contexts: NDArray[Any]) -> str:
    """Return the context type of a result of `as_context_matrix`."""
    return "real" if contexts.dtype.kind == "f" else "binary"


def as_category_matrix(name: str, values: Any, row_count: int) -> NDArray[np.int8]:
    """Return a dense, read-only binary matrix with `row_count` rows."""
    shape = np.shape(values)
    if len(shape) != 2 or shape[0] != row_count or not shape[1]:
        raise ValueError(
            f"{name} must be a matrix with {row_count:,} rows and at least one column, "
            f"not of shape {shape}"
        )
    check_size(name, row_count * shape[1])
    return as_binary_matrix(name, values.toarray() if is_sparse(values) else values, shape)


def as_timestamps(name: str, values: Any, count: int) -> NDArray[np.float64]:
    """Return `count` numbers, or datetimes as Unix seconds. A naive datetime is read as UTC."""
    array = np.asarray(values)
    if array.shape != (count,):
        raise ValueError(f"{name} must have shape {(count,)}, not {array.shape}")
    if array.dtype.kind in "OM":
        from pandas.api.types import infer_dtype

        from gorthaur_gym.tabular.dates import convert_to_seconds

        is_date = infer_dtype(array) in ("datetime", "datetime64", "date")
        array = convert_to_seconds(array) if is_date else np.array(array.tolist())
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must contain numbers or datetimes, not {array.dtype} values")
    if not (is_finite := np.isfinite(array)).all():
        raise ValueError(f"{name} has a missing or infinite value at index {is_finite.argmin()}")
    return make_read_only(array.astype(np.float64))


def build_matrix(
    entries: NDArray[Any],
    coordinates: tuple[Any, Any],
    shape: tuple[int, int],
    *,
    dense: bool,
    keep_zeros: bool = False,
) -> Matrix:
    """Return a matrix with `entries` at the (rows, columns) `coordinates`, and 0 elsewhere."""
    from scipy.sparse import csr_array

    rows, columns = (np.asarray(indices, np.int32) for indices in coordinates)
    matrix = csr_array((entries, (rows, columns)), shape)
    if not keep_zeros:
        matrix.eliminate_zeros()
    return matrix.toarray() if dense else matrix


def scatter_columns(matrix: Matrix, indices: NDArray[np.intp], column_count: int) -> Matrix:
    """Return a matrix whose column `indices[j]` is column j of `matrix`; other columns are 0."""
    shape = matrix.shape[0], column_count
    if is_sparse(matrix):
        entries = matrix.tocoo()
        coordinates = entries.row, indices[entries.col]
        return build_matrix(entries.data, coordinates, shape, dense=False, keep_zeros=True)
    scattered = np.zeros(shape, matrix.dtype)
    scattered[:, indices] = matrix
    return scattered


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def get_dense_rows(matrix: Matrix, rows: NDArray[np.integer]) -> NDArray[Any]:
    return matrix[rows].toarray() if is_sparse(matrix) else matrix[rows]


def get_backing_arrays(matrix: Matrix) -> list[NDArray[Any]]:
    """Return the arrays that store `matrix`: itself, or its three CSR arrays."""
    return [matrix.data, matrix.indices, matrix.indptr] if is_sparse(matrix) else [matrix]
