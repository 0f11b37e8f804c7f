"""Parsing of a timestamp column, whose values are too distinct to parse as a Categorical."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gorthaur_gym.tabular.cells import convert_to_arrow, format_column
from gorthaur_gym.tabular.columns import (
    factorize_to_arrow,
    parse_distinct_dates,
    parse_distinct_numbers,
    raise_for_rows,
)

_UTC_NANOSECONDS = pa.timestamp("ns", "UTC")
_TEXT_TYPES = (pa.int64(), pa.float64(), pa.timestamp("ns"), _UTC_NANOSECONDS)


def parse_timestamps(table: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Parse numbers, or dates as Unix seconds. Raise `ValueError` for any other value."""
    if (timestamps := cast_timestamps(table, column)) is not None:
        return timestamps
    table = table[[column]].assign(**{column: format_column(table[column])})
    values = parse_distinct_numbers(table, column)
    if 2 * np.isnan(values).sum() > len(values):
        values = parse_distinct_dates(table, column)
    timestamps = values[factorize_to_arrow(table, column)[0]]
    raise_for_rows(table, column, np.isnan(timestamps), "is neither a number nor a date")
    return timestamps


def cast_timestamps(table: pd.DataFrame, column: str) -> NDArray[np.float64] | None:
    """The fast path of `parse_timestamps`. Return None unless all are numbers, or all ISO 8601."""
    has_decimal_comma = table.attrs["decimal"] == "," or table.attrs["separator"] == ";"
    text_types = [each for each in _TEXT_TYPES if not (has_decimal_comma and each == pa.float64())]
    series = table[column]
    is_object = series.dtype == object
    try:
        array = convert_to_arrow(pd.Series(format_column(series)) if is_object else series)
        timestamps = np.concatenate([_cast_chunk(chunk, text_types) for chunk in array.chunks])
    except pa.ArrowException:
        return None
    return timestamps if np.isfinite(timestamps).all() else None


def _cast_chunk(values: pa.Array, text_types: list[pa.DataType]) -> NDArray[np.float64]:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type in (pa.string(), pa.large_string()):
        values = pc.ascii_trim_whitespace(values)
        for target_type in text_types:
            with suppress(pa.ArrowInvalid):
                values[:1].cast(target_type)  # a failing cast is slow, and visits every value
                values = values.cast(target_type)
                break
        else:
            return np.full(len(values), np.nan)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        nanoseconds = values.cast(_UTC_NANOSECONDS).to_numpy(zero_copy_only=False)
        return (nanoseconds - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
