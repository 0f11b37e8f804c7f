"""The times of a log's rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.tabular import timestamps
from gorthaur_gym.tabular.columns import parse_distinct_numbers
from gorthaur_gym.tabular.time_columns import find_clock_column, find_time_column

__all__ = ["find_clock_column", "find_time_column"]

_SECONDS_PER_DAY = 86_400


def sort_by_time(table: pd.DataFrame, column: str, clock_column: str | None) -> NDArray[np.intp]:
    return timestamps.sort_by_time(table, column, clock_column, "correct it, or set shuffle")


def has_numeric_times(table: pd.DataFrame, column: str) -> bool:
    return not np.isnan(parse_distinct_numbers(table, column)).all()


def read_times(table: pd.DataFrame, column: str, clock_column: str | None) -> Any:
    """Return each row's number, or its date and time of day in Unix seconds."""
    times = timestamps.parse_timestamps(table, column)
    if clock_column is None or has_numeric_times(table, column):
        return times
    return times - times % _SECONDS_PER_DAY + timestamps.parse_timestamps(table, clock_column)
