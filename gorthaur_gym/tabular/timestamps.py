"""Parsing of a column of times, which may be a Categorical or have its stored type."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gorthaur_gym.tabular.cells import convert_to_arrow, format_column
from gorthaur_gym.tabular.columns import (
    check_date_order,
    factorize_column,
    factorize_to_arrow,
    parse_distinct_numbers,
    raise_for_rows,
)
from gorthaur_gym.tabular.dates import convert_to_seconds, parse_dates

_UTC_NANOSECONDS = pa.timestamp("ns", "UTC")
_TEXT_TYPES = (pa.int64(), pa.float64(), pa.timestamp("ns"), _UTC_NANOSECONDS)
_CLOCK_TIME = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)


def has_clock_times(table: pd.DataFrame, column: str) -> bool:
    """Return whether all values of `column` are times of day, such as 13:05."""
    return all(map(_CLOCK_TIME.fullmatch, factorize_column(table, column)[1]))


def parse_timestamps(
    table: pd.DataFrame, column: str, hint: str = "", *, order_only: bool = False
) -> NDArray[np.float64]:
    """Parse numbers, dates as Unix seconds, or times of day as seconds since midnight.

    Any other value raises `ValueError`, whose message ends with `hint`. So does an ambiguous order
    of day and month, unless `order_only` is set and both readings sort the rows alike.
    """
    if (timestamps := _cast_timestamps(table, column)) is not None:
        return timestamps
    table = table[[column]].assign(**{column: format_column(table[column])})
    candidates = [parse_distinct_numbers(table, column)]
    if 2 * np.isnan(candidates[0]).sum() > len(candidates[0]):
        prefix = "1970-01-01 " if has_clock_times(table, column) else ""
        candidates = parse_dates([prefix + text for text in factorize_column(table, column)[1]])
    timestamps = candidates[0][factorize_to_arrow(table, column)[0]]
    reason = "is not a date or a number, such as 2024-01-31 13:00"
    raise_for_rows(table, column, np.isnan(timestamps), reason, hint)
    orders = np.argsort(candidates, kind="stable")
    if not order_only or (orders != orders[0]).any():
        check_date_order(table, column, candidates)
    return timestamps


def sort_by_time(
    table: pd.DataFrame, column: str, clock_column: str | None, hint: str
) -> NDArray[np.intp]:
    """Return the row indices in order of `column`, then of `clock_column`, then of the input."""
    columns = filter(None, (clock_column, column))
    return np.lexsort([parse_timestamps(table, name, hint, order_only=True) for name in columns])


def _cast_timestamps(table: pd.DataFrame, column: str) -> NDArray[np.float64] | None:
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
        return convert_to_seconds(values.to_pandas(date_as_object=False))
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
