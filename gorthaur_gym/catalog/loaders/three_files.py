"""Reader of the RS-ASM format: three files without headers, for arms, contexts and rewards."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_size
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.tabular.columns import format_row_location, parse_numbers, raise_for_rows
from gorthaur_gym.tabular.reading import read_table

FILE_NAMES = ("classes.txt", "descriptions.txt", "predictions.txt")


def read_three_files(
    classes: Path,
    descriptions: Path,
    predictions: Path,
    *,
    name: str,
    threshold: float | None = None,
    **text_format: Any,
) -> Dataset:
    """Read a dataset. An absent (row, arm) pair has reward 0; `threshold` binarizes ratings.

    `text_format` has the `decimal` and `encoding` of `read_table`.
    """
    arms = _read_named_table(classes, ["arm", "name"], [], text_format)
    rows = _read_named_table(descriptions, ["row"], ["respondent"], text_format)
    pairs = _read_named_table(predictions, ["row", "arm", "reward"], ["respondent"], text_format)
    check_size(f"the rewards of {name}", 8 * len(rows) * len(arms))
    row_indices, arm_indices = _find_indices(pairs, "row", rows), _find_indices(pairs, "arm", arms)
    users = parse_numbers(rows, "respondent")
    is_mismatch = users[row_indices] != parse_numbers(pairs, "respondent")
    raise_for_rows(
        pairs, "respondent", is_mismatch, f"is not the row's respondent in {descriptions}"
    )
    if (is_duplicate := pd.Index(row_indices * len(arms) + arm_indices).duplicated()).any():
        raise ValueError(
            f"{format_row_location(pairs, is_duplicate.argmax())}: duplicate (row, arm) pair"
        )

    values = parse_numbers(pairs, "reward")
    if threshold is None:
        problem = "is not from 0 to 1; set threshold to binarize ratings"
        raise_for_rows(pairs, "reward", (values < 0) | (values > 1), problem)
    rewards = np.zeros((len(rows), len(arms)))
    rewards[row_indices, arm_indices] = values if threshold is None else values >= threshold
    return Dataset(
        _parse_features(rows, rows.columns[1:-1]),
        rewards,
        users=users.astype(int),
        arm_names=arms["name"].tolist(),
        arm_features=_parse_features(arms, arms.columns[2:]),
        name=name,
    )


def _read_named_table(
    path: Path, leading: list[str], trailing: list[str], text_format: dict[str, Any]
) -> pd.DataFrame:
    """Read a table, and name its `leading` and `trailing` columns."""
    table = read_table(path, names=(), **text_format)
    if (table.iloc[:, -1] == "").all():  # each line ends with a delimiter
        table = table.iloc[:, :-1]
    columns = list(table.columns)
    if len(columns) < len(leading + trailing):
        raise ValueError(f"each line of {path} must contain: {', '.join(leading + trailing)}")
    table.columns = leading + columns[len(leading) : len(columns) - len(trailing)] + trailing
    return table


def _parse_features(table: pd.DataFrame, columns: Any) -> NDArray[np.float64] | None:
    arrays = [parse_numbers(table, column) for column in columns]
    return np.column_stack(arrays) if arrays else None


def _find_indices(pairs: pd.DataFrame, key: str, lookup_table: pd.DataFrame) -> NDArray[np.intp]:
    """Return the index in `lookup_table` of each pair's `key` value."""
    ids = pd.Index(parse_numbers(lookup_table, key))
    raise_for_rows(lookup_table, key, ids.duplicated(), "is a duplicate id")
    indices = ids.get_indexer(parse_numbers(pairs, key))
    raise_for_rows(pairs, key, indices < 0, f"is not in {lookup_table.attrs['source']}")
    return indices
