"""Parsing of dates and timestamps in common formats.

pandas does the parsing. This module only decides which texts are dates, and lists the possible
orders of day, month and year, which pandas would guess for each text separately.
"""

import re
import warnings
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
# An optional time of day, which is captured, and an optional weekday.
_PREFIX = (
    r"(?i)^(?:(\d\d?:[\d:]+(?: ?[ap]m)?),? +)?(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
)
# With periods and a short year, only padded fields count: 1.2.10 is a version number.
_YEAR_LAST = r"(?:\d\d?[-/. ]+\d\d?(?:[-/. ]+|, )\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d)"
# pandas alone would also parse a number, a month name or "now" as a date.
_DATE = (
    rf"{_PREFIX}(?:\d{{4}}[-/.]\d\d?[-/.]\d|\d{{8}}[T ]\d\d|{_YEAR_LAST}(?:$|[ ,T])"
    rf"|{_DAY}[-/. ]*{_MONTH}[-/., ]*\d\d|{_MONTH}[- ]+{_DAY}[-, ]+(?:[\d:]+ [\w+ -]*)?\d{{4}}"
    rf"|\d{{4}}[-/ ]{_MONTH}[-/ ]\d)"
)
_NUMERIC_DATE = rf"{_PREFIX}(\d\d?)[-/. ]+(\d\d?)[-/., ]+(\d{{4}}|\d\d)(?:$|[ ,T]+)(.*)"
# Templates that rewrite a `_NUMERIC_DATE` with the year first.
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = r"\4-\3-\2 \1\5", r"\4-\2-\3 \1\5", r"\2-\3-\4 \1\5"
# Substitutions for texts that pandas would reject or misread.
_REWRITES = {
    r"^([0-4]\d-\d\d?-\d\d?(?: |$))": r"20\1",
    r"^([5-9]\d-\d\d?-\d\d?(?: |$))": r"19\1",
    r"^\d{4}-(?:1[3-9]|[2-9]\d)-.*": "",  # pandas would swap this month with the day
    r"(/\d{4}):": r"\1 ",  # web servers: 27/Jul/2024:13:00:00
    r"(?:GMT|UTC)([+-]\d+(?::\d\d)?)": r"\1",  # JavaScript: 13:00:00 GMT+0200 (CEST)
    r" \(.*\)$| $": "",
}
# "mixed" also parses the preceding formats, but about ten times more slowly.
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed")


def match_dates(texts: Sequence[str]) -> NDArray[np.bool_]:
    """Return a mask of the `texts` that match a date pattern, even if the date is invalid."""
    return pd.Series(texts, dtype="str").str.match(_DATE).to_numpy(bool)


def convert_to_seconds(dates: ArrayLike) -> NDArray[np.float64]:
    """Return datetimes as Unix seconds, or NaN for a missing one. A naive datetime is UTC."""
    utc_dates = pd.DatetimeIndex(pd.to_datetime(dates, utc=True)).tz_localize(None).to_numpy()
    return (utc_dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def parse_dates(texts: Sequence[str]) -> list[NDArray[np.float64]]:
    """Return Unix seconds, or NaN, for each order of day, month and year that the texts allow.

    >>> len(parse_dates(["01/02/2024"])), len(parse_dates(["01/02/2024", "13/02/2024"]))
    (2, 1)
    """
    dates = pd.Series(texts, dtype="str").where(match_dates(texts), "")
    numeric_dates = dates[dates.str.match(_NUMERIC_DATE)]
    orders = [_DAY_FIRST, _MONTH_FIRST] if len(numeric_dates) else [_DAY_FIRST]
    results = [_parse_in_order(dates, order) for order in orders]
    min_error_count = min(np.isnan(result).sum() for result in results)
    results = [result for result in results if np.isnan(result).sum() == min_error_count]
    is_valid = ~np.isnan(results[0])
    has_short_year = numeric_dates.str.match(r"\d\d\D\d\d?\D\d\d(?:\D|$)")
    if is_valid.any() and len(numeric_dates) and has_short_year.all():
        # 24/07/01 to 24/07/31 is more likely one month than the same day in 31 years.
        year_first = _parse_in_order(dates, _YEAR_FIRST)
        if np.ptp(year_first[is_valid]) < np.ptp(results[0][is_valid]):
            results.append(year_first)
    return results


def parse_datetime(text: str) -> datetime:
    """Parse one date, and keep its UTC offset. Raise `ValueError` if it is invalid or ambiguous."""
    dates = set()
    for order in (_DAY_FIRST, _MONTH_FIRST) if re.match(_DATE, text) else ():
        reading = text
        for pattern, template in ({_NUMERIC_DATE: order} | _REWRITES).items():
            reading = re.sub(pattern, template, reading)
        dates |= {pd.to_datetime(reading, format="mixed", errors="coerce")} - {pd.NaT}
    if len(dates) > 1:
        raise ValueError("the order of day and month is ambiguous; write the year first")
    if not dates:
        raise ValueError("expected a date and a time, as in 2024-03-08 09:30")
    return dates.pop()


def _parse_in_order(dates: pd.Series, order: str) -> NDArray[np.float64]:
    seconds, remaining = np.full(len(dates), np.nan), dates[dates != ""]
    for pattern, template in ({_NUMERIC_DATE: order} | _REWRITES).items():
        remaining = remaining.str.replace(pattern, template, regex=True)
    for date_format in _FORMATS:
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(remaining, format=date_format, errors="coerce", utc=True)
        seconds[remaining.index] = convert_to_seconds(parsed)
        remaining = remaining[parsed.isna() & (remaining != "")]
    return seconds
