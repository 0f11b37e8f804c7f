"""Parsing of a log's action masks: columns that list items, and a table of item lifetimes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_count
from gorthaur_gym.encoding.tags import get_separators, split_tags
from gorthaur_gym.offline.intervals import Floats
from gorthaur_gym.offline.log import MAX_ARMS
from gorthaur_gym.offline.masks import ActionMasks, ArmSets
from gorthaur_gym.offline.roles import find_columns
from gorthaur_gym.tabular.columns import (
    factorize_column,
    factorize_ids,
    find_column,
    get_natural_sort_key,
    parse_distinct_dates,
    parse_distinct_numbers,
    raise_for_rows,
)
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import is_missing_marker, normalize_text
from gorthaur_gym.tabular.timestamps import parse_timestamps

_SECONDS_PER_DAY = 86_400
_MASK_ROLES = ("available", "unavailable")
_BOUND_COLUMNS = ("available_from", "available_until")


def read_catalog(
    table: pd.DataFrame,
    roles: dict[str, str],
    rows: NDArray[np.intp],
    action_labels: list[str],
    lifetimes: Source | None,
    encoding: str | None,
) -> tuple[list[str], ActionMasks]:
    """Return the labels of all logged or available items, and the masks with their indices.

    `rows` has the rows of each round, by position.
    """
    lists = {
        role: _split_lists(table, roles[role], rows[:, 0], action_labels)
        for role in _MASK_ROLES
        if role in roles
    }
    known_labels = set(action_labels)
    for _, item_lists in lists.values():
        known_labels.update(*item_lists)
    if lifetimes is not None:
        lifetime_table = read_table(lifetimes, "item", encoding=encoding, role="lifetimes")
        items, ranges = _parse_lifetimes(lifetime_table, table, roles, rows)
        known_labels.update(items)
    check_count(f"the number of items in {table.attrs['source']}", len(known_labels), 1, MAX_ARMS)
    labels = sorted(known_labels, key=get_natural_sort_key)
    get_index = {label: index for index, label in enumerate(labels)}.__getitem__
    constraints: dict[str, Any] = {
        role: ArmSets.create(
            [list(map(get_index, each)) for each in item_lists], codes, len(labels)
        )
        for role, (codes, item_lists) in lists.items()
    }
    if lifetimes is not None:
        constraints["lifetimes"] = np.c_[np.fromiter(map(get_index, items), np.int64), ranges]
    return labels, ActionMasks(len(rows), len(labels), **constraints)


def _split_lists(
    table: pd.DataFrame, column: str, rows: NDArray[np.intp], action_labels: list[str]
) -> tuple[NDArray[Any], list[list[str]]]:
    """Return each row's index into the distinct lists of items in `column`, and those lists."""
    codes, texts = factorize_column(table[[column]].iloc[rows], column)
    separators = get_separators(column, action_labels)
    lists = []
    for text in texts:
        if text.startswith("[") and " ... " in text:
            reason = "is an abbreviated NumPy array; convert it to a list"
            raise_for_rows(table, column, (table[column] == text).to_numpy(), reason)
        is_missing = is_missing_marker(text) and text not in action_labels
        lists.append([] if is_missing else list(map(normalize_text, split_tags(text, separators))))
    return codes, lists


def _parse_lifetimes(
    table: pd.DataFrame, log_table: pd.DataFrame, roles: dict[str, str], rows: NDArray[np.intp]
) -> tuple[list[str], NDArray[np.intp]]:
    """Return the item and the range of rounds of each row of `table` that overlaps the log."""
    if "time" not in roles:
        raise ValueError("lifetimes needs the log's time column; set time")
    times: Any = parse_timestamps(log_table, roles["time"])
    is_numeric = not np.isnan(parse_distinct_numbers(log_table, roles["time"])).all()
    if "time of day" in roles and not is_numeric:
        times = times - times % _SECONDS_PER_DAY + parse_timestamps(log_table, roles["time of day"])
    start_column, stop_column = (
        next(iter(find_columns(table, [name])), None) or find_column(table, name)
        for name in _BOUND_COLUMNS
    )
    starts = _parse_bounds(table, start_column, is_numeric, -np.inf)
    stops = _parse_bounds(table, stop_column, is_numeric, np.inf)
    raise_for_rows(table, stop_column, stops < starts, f"is before {start_column}")
    codes, items = factorize_ids(table, "item")
    ranges = times[rows].min(axis=1).searchsorted(np.c_[starts, stops])
    overlaps = ranges[:, 0] < ranges[:, 1]
    return [items[code] for code in codes[overlaps]], ranges[overlaps]


def _parse_bounds(table: pd.DataFrame, column: str, is_numeric: bool, default: float) -> Floats:
    codes, texts = factorize_column(table, column)
    values = (parse_distinct_numbers if is_numeric else parse_distinct_dates)(table, column)
    is_missing = [not text or is_missing_marker(text) for text in texts]
    bounds = np.where(is_missing, default, values)[codes]
    reason = f"is not a {'number' if is_numeric else 'date'}, as the log's times are"
    raise_for_rows(table, column, np.isnan(bounds), reason)
    return bounds
