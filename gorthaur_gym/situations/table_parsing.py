"""Parsing shared by the readers of concepts, places and contacts."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from gorthaur_gym.situations.concepts import get_name_key
from gorthaur_gym.tabular.columns import format_row_location, parse_numbers
from gorthaur_gym.tabular.text import is_missing_marker


def parse_optional_numbers(table: pd.DataFrame, name: str, default: float) -> list[float]:
    """Parse the column `name` or `name (m)`, with `default` for a missing column or value."""
    values = np.full(len(table), default)
    for column in table.columns:
        if (key := get_name_key(column)).startswith(name):
            if key.removeprefix(name).strip(" ()[]") not in ("", "m", "metres", "meters"):
                raise ValueError(f"the column {column!r} must be named {name!r}")
            has_value = np.array([not is_missing_marker(text) for text in table[column]])
            if has_value.any():
                values[has_value] = parse_numbers(table[has_value], column)
    return values.tolist()


@contextmanager
def add_row_location(table: pd.DataFrame, row_index: int) -> Iterator[None]:
    """Prefix any `ValueError` that the block raises with the location of the row."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{format_row_location(table, row_index)}: {error}") from None
