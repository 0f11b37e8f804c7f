"""Conversion of typed cells to the text that a CSV file would contain."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gorthaur_gym.tabular.text import normalize_text

_STRING = pa.large_string()
# Excel stores integers as floats, so integral floats below this are formatted as integers.
_INT64_LIMIT = 2.0**63


def format_cell(value: Any) -> str:
    """Return `value` as normalized text, or "" if it is missing."""
    is_float = isinstance(value, float | np.floating)
    if is_float and value.is_integer() and abs(int(value)) < _INT64_LIMIT:
        return str(int(value))
    if pd.isna(value) is True:
        return ""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        value = value.tolist()  # NumPy would round the elements, and omit those of a long array
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return normalize_text(text)


def format_column(column: pd.Series | pa.ChunkedArray) -> pd.Categorical:
    """Apply `format_cell` to `column`, once per distinct value."""
    try:
        array = column if isinstance(column, pa.ChunkedArray) else convert_to_arrow(column)
        encoded = array.dictionary_encode().combine_chunks()
    except pa.ArrowException:  # mixed or nested types
        values = column.to_pylist() if isinstance(column, pa.ChunkedArray) else column
        encoded = pa.array(map(format_cell, values), _STRING).dictionary_encode()
    texts = _format_array(encoded.dictionary)
    codes = encoded.indices.cast(pa.int32()).fill_null(len(texts))
    if encoded.null_count:
        texts = pa.concat_arrays([texts, pa.array([""], _STRING)])
    return texts.dictionary_encode().take(codes).to_pandas().array


def convert_to_arrow(column: pd.Series) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.categories.dtype.kind == "O":
        column = column.astype(object)  # such as the intervals of `pandas.cut`
    # Arrow's type inference would coerce mixed objects, and truncate a datetime to a date.
    array = pa.array(column, _STRING if column.dtype == object else None, from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _format_array(values: pa.Array) -> pa.Array:
    """Apply `format_cell` to `values`, vectorized for numbers and ASCII strings."""
    if pa.types.is_integer(values.type):
        return values.cast(_STRING)
    if values.type in (pa.float32(), pa.float64()):
        numbers = values.to_numpy(zero_copy_only=False)
        is_integer = (numbers == np.trunc(numbers)) & (abs(numbers) < _INT64_LIMIT)
        integer_texts = pa.array(np.where(is_integer, numbers, 0).astype(np.int64)).cast(_STRING)
        texts = pc.if_else(is_integer, integer_texts, values.cast(_STRING))
        return pc.if_else(np.isnan(numbers), "", texts)
    if values.type in (pa.string(), _STRING) and pc.all(pc.string_is_ascii(values)).as_py():
        return pc.utf8_trim_whitespace(values).cast(_STRING).fill_null("")
    return pa.array(map(format_cell, values.to_pylist()), _STRING)
