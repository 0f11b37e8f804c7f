"""The times of rows and arms in imported tables."""

import logging
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.tabular.text import normalize_name
from gorthaur_gym.tabular.timestamps import parse_timestamps


def read_timestamps(table: pd.DataFrame, name: str, *, strict: bool) -> NDArray[np.float64] | None:
    """Parse the column `name`, if it exists. Unless `strict`, skip it if a time is invalid."""
    for column in table.columns:
        try:
            if normalize_name(column) == normalize_name(name):
                return parse_timestamps(table, column, "correct it, or set timestamp to ''")
        except ValueError as error:
            if strict:
                raise
            logging.getLogger(__name__).warning("The dataset has no timestamps: %s", error)
    return None


def is_date(value: Any) -> bool:
    """Return whether a valid time, as stored or typed, is anything but a number."""
    return not re.fullmatch(r"\s*[-+]?[\d,' ]*\.?\d*([eE][-+]?\d+)?\s*", str(value))


def find_first_times(timestamps: NDArray[np.float64], codes: NDArray[Any]) -> NDArray[np.float64]:
    """Return the earliest of the `timestamps` for each code from 0 to the largest of `codes`."""
    first_times = np.full(codes.max() + 1, np.inf)
    np.minimum.at(first_times, codes, timestamps)
    return first_times
