"""Parsing of dates and timestamps in common formats."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
# With periods and a short year, only padded fields count: 1.2.10 is a version number.
_YEAR_LAST = r"(?:\d\d?[-/. ]+\d\d?[-/. ]+\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d)"
# pandas alone would also parse a number, a month name or "now" as a date.
_DATE = (
    rf"(?i){_WEEKDAY}(?:\d{{4}}[-/.]\d\d?[-/.]\d|\d{{8}}[T ]\d\d|{_YEAR_LAST}(?:$|[ ,T])"
    rf"|{_DAY}[-/. ]*{_MONTH}[-/., ]*\d\d|{_MONTH}[- ]+{_DAY}[-, ]+(?:[\d:]+ [\w+ -]*)?\d{{4}}"
    rf"|\d{{4}}[-/ ]{_MONTH}[-/ ]\d)"
)
_FIELDS = re.compile(rf"(?i){_WEEKDAY}(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{{4}}|\d\d)(?:$|[ ,T]+)(.*)")
# "mixed" also parses the preceding formats, but about ten times more slowly.
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed")
_CENTURY_PIVOT = 50
_UNIX_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


def match_dates(texts: Sequence[str]) -> NDArray[np.bool_]:
    """Return a mask of the `texts` that match a date pattern, even if the date is invalid."""
    return pd.Series(texts, dtype="str").str.match(_DATE).to_numpy(bool)


def normalize_timestamp(text: str) -> str:
    """Rewrite the formats of web servers and JavaScript, which pandas rejects or misreads.

    >>> normalize_timestamp("27/Jul/2024:13:00:00 GMT+0200 (CEST)")
    '27/Jul/2024 13:00:00 +0200'
    """
    return re.sub(r"(?:GMT|UTC)(?=[+-]\d)| \(.*\)$", "", re.sub(r"(?<=/\d{4}):", " ", text))


def parse_dates(texts: Sequence[str]) -> list[NDArray[np.float64]]:
    """Return Unix seconds, or NaN, for each order of day, month and year that the texts allow.

    >>> len(parse_dates(["01/02/2024"])), len(parse_dates(["01/02/2024", "13/02/2024"]))
    (2, 1)
    """
    seconds = np.full(len(texts), np.nan)
    indices = np.flatnonzero(match_dates(texts)).tolist()
    matches = {index: match for index in indices if (match := _FIELDS.match(texts[index]))}
    unambiguous = [index for index in indices if index not in matches]
    seconds[unambiguous] = _parse_timestamps([texts[index] for index in unambiguous])
    if not matches:
        return [seconds]

    fields = [match.groups() for match in matches.values()]

    def parse_in_order(year: int, month: int, day: int) -> NDArray[np.float64]:
        result = seconds.copy()
        result[list(matches)] = _parse_timestamps(
            [_format_iso(row[year], row[month], row[day], row[3]) for row in fields]
        )
        return result

    results = [parse_in_order(2, 1, 0), parse_in_order(2, 0, 1)]
    min_error_count = min(np.isnan(result).sum() for result in results)
    results = [result for result in results if np.isnan(result).sum() == min_error_count]
    is_valid = ~np.isnan(results[0])
    if is_valid.any() and all(len(row[0]) == len(row[2]) == 2 for row in fields):
        # 24/07/01 to 24/07/31 is more likely one month than the same day in 31 years.
        year_first = parse_in_order(0, 1, 2)
        if np.ptp(year_first[is_valid]) < np.ptp(results[0][is_valid]):
            results.append(year_first)
    return results


def _format_iso(year: str, month: str, day: str, time: str) -> str | None:
    if int(month) > 12:  # pandas would swap it with the day
        return None
    century = "" if len(year) == 4 else "20" if int(year) < _CENTURY_PIVOT else "19"
    return f"{century}{year}-{month:0>2}-{day:0>2} {time}".strip()


def _parse_timestamps(texts: Sequence[str | None]) -> NDArray[np.float64]:
    series, seconds = pd.Series(texts, dtype=object), np.full(len(texts), np.nan)
    for date_format in _FORMATS:
        remaining = series[np.isnan(seconds)].dropna()
        if remaining.empty:
            break
        if date_format == "mixed":
            remaining = remaining.map(normalize_timestamp)
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(remaining, format=date_format, errors="coerce", utc=True)
        seconds[remaining.index] = (dates - _UNIX_EPOCH).dt.total_seconds()
    return seconds
