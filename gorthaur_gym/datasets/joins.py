"""Joins of a ratings table with its side tables: the users table and the items table."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.datasets.options import InteractionOptions
from gorthaur_gym.tabular.columns import (
    as_name_list,
    drop_incomplete_rows,
    factorize_ids,
    raise_for_rows,
)
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import normalize_name


class IdColumn(NamedTuple):
    """A factorized user or item column of the ratings: row i has the id `ids[codes[i]]`."""

    name: str
    codes: NDArray[np.int32]
    ids: list[str]


class SideTable(NamedTuple):
    """A users or items table, with its key column and its role: "user" or "item"."""

    table: pd.DataFrame
    key: str
    role: str


def read_side_table(
    source: Source | None, role: str, ratings_column: str, options: InteractionOptions
) -> SideTable | None:
    """Read the users or items table, if any. Its default key is inferred from `ratings_column`."""
    key, names = vars(options)[f"{role}s_key"], vars(options)[f"{role}s_column_names"]
    if source is None:
        if key is not None or names is not None:
            raise ValueError(f"{role}s_key and {role}s_column_names require the {role}s table")
        return None
    read = partial(read_table, source, names=names, role=f"{role}s", **options.text_format)
    [column] = as_name_list(ratings_column if key is None else key)
    try:
        table = read(required_columns=column)
    except ValueError as error:
        if key is not None:
            raise
        table = read()
        if not (column := _infer_key(list(table.columns), ratings_column, role)):
            raise ValueError(
                f"{error}. Set {role}s_key to the column of the {role}s table that holds the ids, "
                f"or {role}s_column_names if that table has no header"
            ) from None
    return SideTable(drop_incomplete_rows(table, [column], options.incomplete), column, role)


def _infer_key(columns: list[str], ratings_column: str, role: str) -> str:
    """Return the key column or "", by name only, since any column of small integers would join."""
    column_by_name = {_normalize_key_name(column): column for column in columns}
    name = _normalize_key_name(ratings_column)
    candidates = name, f"{name}id", f"{role}id", "id", name.removesuffix("id"), role
    return next(
        (column_by_name[candidate] for candidate in candidates if candidate in column_by_name), ""
    )


def _normalize_key_name(name: str) -> str:
    return re.sub("[-_.]", "", normalize_name(name))


def join_rows(
    id_column: IdColumn, side_table: SideTable, ratings: pd.DataFrame, unlisted: str
) -> pd.DataFrame:
    """Return the row of `side_table` for each id in `id_column`."""
    table = side_table.table.drop_duplicates()
    codes, ids = factorize_ids(table, side_table.key)
    is_duplicate = table[side_table.key].duplicated().to_numpy()
    raise_for_rows(table, side_table.key, is_duplicate, "is a duplicate key with different values")
    indices = pd.Index(ids).get_indexer(id_column.ids)
    if (indices < 0).any():  # pandas writes the id 7 as 7.0 in a column with missing values
        integers = [
            [re.sub(r"^(\d+)\.0$", r"\1", x) for x in each] for each in (ids, id_column.ids)
        ]
        index_by_id = {id_: index for index, id_ in enumerate(integers[0])}
        indices = np.where(indices < 0, [index_by_id.get(x, -1) for x in integers[1]], indices)
    is_missing = indices < 0
    if unlisted == "error" or is_missing.all():
        hint = (
            f"set {side_table.role}s_key if its ids are not in the column {side_table.key!r}"
            if is_missing.all()
            else "add it, or set unlisted to 'missing'"
        )
        message = f"is not in {table.attrs['source']}; {hint}"
        raise_for_rows(ratings, id_column.name, is_missing[id_column.codes], message)
    rows = table.iloc[codes.argsort()[indices]].copy()
    if is_missing.any():
        for name in rows:
            rows[name] = pd.Categorical(np.where(is_missing, "", rows[name].to_numpy(object)))
        rows[side_table.key] = pd.Categorical(id_column.ids)
        rows.index = rows.index.where(~is_missing, table.index.max() + 1)
    return rows
