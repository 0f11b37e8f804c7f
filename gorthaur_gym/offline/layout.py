"""The grouping of a log's rows into slates."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.offline.log import MAX_SLATE_SIZE
from gorthaur_gym.tabular.categories import normalize_category
from gorthaur_gym.tabular.columns import (
    factorize_column,
    factorize_to_arrow,
    parse_numbers,
    raise_for_rows,
)


def read_positions(table: pd.DataFrame, column: str) -> NDArray[np.intp]:
    """Parse a column of positions that count from 0 or from 1, and return them from 0."""
    numbers = parse_numbers(table, column)
    positions = numbers - (numbers.min() != 0)
    is_invalid = (positions % 1 != 0) | (positions < 0) | (positions >= MAX_SLATE_SIZE)
    raise_for_rows(table, column, is_invalid, f"is not one of {MAX_SLATE_SIZE} integer positions")
    indices = positions.astype(np.intp)
    follows_gap = np.r_[False, np.bincount(indices)[:-1] == 0]
    raise_for_rows(table, column, follows_gap[indices], "follows a position that no row has")
    return indices


def group_slates(
    table: pd.DataFrame, roles: dict[str, str], order: Any, actions: NDArray[Any]
) -> NDArray[np.intp]:
    """Return the rows of each slate by position. Slates follow their first row in `order`.

    A short slate is padded with its first row.
    """
    column = roles["slate"]
    raise_for_rows(table, column, (table[column] == "").to_numpy(), "")
    codes, slates = factorize_to_arrow(table, column)[0], np.empty(len(table), np.intp)
    slates[order] = pd.factorize(codes[order])[0]
    positions = read_positions(table, roles["position"])
    slate_size = int(positions.max()) + 1

    is_repeated = pd.Series(slates * slate_size + positions).duplicated().to_numpy()
    raise_for_rows(
        table, column, is_repeated, f"has the same {roles['position']} in an earlier row"
    )
    reason = "lacks an earlier position; log every slot, with reward 0 if it was not examined"
    raise_for_rows(table, column, positions >= np.bincount(slates)[slates], reason)
    is_repeated = pd.Series(slates * (int(actions.max()) + 1) + actions).duplicated().to_numpy()
    raise_for_rows(table, roles["action"], is_repeated, "occurs twice in its slate")

    rows = np.full((slates.max() + 1, slate_size), -1)
    rows[slates, positions] = np.arange(len(table))
    return np.where(rows < 0, rows[:, :1], rows)


def find_slate_differences(table: pd.DataFrame, column: str, slate_rows: Any) -> NDArray[np.bool_]:
    """Return a mask of the rows whose category differs from that of their slate's first row."""
    differs = np.zeros(len(table), bool)
    if slate_rows.shape[1] > 1:
        codes, texts = factorize_column(table, column)
        categories = pd.Index(list(map(normalize_category, texts))).factorize()[0][codes][
            slate_rows
        ]
        differs[slate_rows] = categories != categories[:, :1]
    return differs
