"""Detection of the columns that order the rows of a table in time."""

import re

import numpy as np
import pandas as pd

from gorthaur_gym.tabular.columns import factorize_column, parse_distinct_numbers
from gorthaur_gym.tabular.dates import match_dates
from gorthaur_gym.tabular.text import is_missing_marker, normalize_name
from gorthaur_gym.tabular.timestamps import has_clock_times

# The prefixes name the logged event, so that `signup_date` stays in the context.
_OUTCOME_PREFIXES = ("click", "clicked", "order", "purchase", "transaction")
_TIME_NAME_PATTERN = re.compile(
    rf"({'|'.join(_OUTCOME_PREFIXES)}|session|record|entry|display|exposure|recommendation|"
    r"event|log|logged|impression|request|interaction|action|decision|view|visit|created?|"
    r"invoice|rating|rated|review|reviewed|unixreview|watched|"
    r"creation|served|shown|sent|occurred|recorded|received|server|client|unix|epoch|utc|local)?"
    r"(timestamp|datetime|dateandtime|date|time|tstamp|ts|dt|day|at|on|when|epoch|created)"
    r"(utc|gmt|local|iso|unix|epoch|s|sec|seconds|ms|millis|us|micros|ns)?"
)
_SEQUENCE_NAMES = ("timestamp", "round")  # any numeric value in these columns is a sort key
_DATE_LIKE_PATTERN = re.compile(r"[^\W\d].*\b(19|20)\d\d\b|\b(19|20)\d\d\D+\d\d?\D+\d")
# Smaller numbers are a day of the month or a time of day, which belong to the context.
_MIN_SERIAL_DATE, _MIN_UNIX_TIME = 1e4, 1e8


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", normalize_name(name))


def _list_time_columns(table: pd.DataFrame, excluded: list[str]) -> list[str]:
    # An outcome's time is missing in the rows without that outcome, and cannot order them.
    return [
        column
        for column in table
        if column not in excluded
        and is_time_name(column)
        and not (
            _normalize_name(column).startswith(_OUTCOME_PREFIXES)
            and any(map(is_missing_marker, factorize_column(table, column)[1]))
        )
    ]


def is_time_name(name: str) -> bool:
    """Return whether `name` is a conventional name of the column with each row's time."""
    return bool(_TIME_NAME_PATTERN.fullmatch(_normalize_name(name)))


def find_time_column(table: pd.DataFrame, excluded: list[str]) -> str | None:
    """Return the conventionally named time column with the most distinct values, or None."""
    for name in _SEQUENCE_NAMES:
        for column in table:
            is_candidate = _normalize_name(column) == name and column not in excluded
            if is_candidate and not has_clock_times(table, column):
                return column
    columns = _list_time_columns(table, excluded)
    candidates = [column for column in columns if _has_timestamps(table, column)]
    return max(candidates, key=lambda column: table[column].nunique(), default=None)


def find_clock_column(table: pd.DataFrame, excluded: list[str]) -> str | None:
    """Return the column of clock times, such as 13:05, that completes a column of dates."""
    columns = _list_time_columns(table, excluded)
    return next((column for column in columns if has_clock_times(table, column)), None)


def _has_timestamps(table: pd.DataFrame, column: str) -> bool:
    texts = [text for text in factorize_column(table, column)[1] if not is_missing_marker(text)]
    # A date that pandas cannot parse, such as one in French, must raise and not become context.
    if match_dates(texts).any() or any(map(_DATE_LIKE_PATTERN.search, texts[:9])):
        return True
    numbers = parse_distinct_numbers(table, column)
    numbers = numbers[~np.isnan(numbers)]
    minimum = _MIN_SERIAL_DATE if "date" in _normalize_name(column) else _MIN_UNIX_TIME
    return len(numbers) > 0 and bool(np.median(numbers) >= minimum)
