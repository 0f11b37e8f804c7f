"""The part of the import that ratings and event logs share."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gorthaur_gym.datasets.features import FeatureEncoding
from gorthaur_gym.datasets.joins import IdColumn, SideTable, join_rows, read_side_table
from gorthaur_gym.datasets.matrices import build_matrix
from gorthaur_gym.datasets.options import InteractionOptions
from gorthaur_gym.datasets.times import find_first_times, read_timestamps
from gorthaur_gym.tabular.categories import infer_missing_values, normalize_category
from gorthaur_gym.tabular.columns import (
    as_name_list,
    check_no_totals,
    check_similar_ids,
    factorize_column,
    factorize_ids,
)
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import normalize_name


class Interactions:
    """A table of ratings or events, joined with its users and items tables.

    Call `extract_fields`, `group_pairs` and `build_matrices` in this order. They release the
    columns that they have used, which lowers the peak memory.

    Attributes:
        row_codes: The index of each interaction's dataset row: a user, or a user in a situation.
    """

    def __init__(
        self,
        source: Source,
        users: Source | None,
        items: Source | None,
        role: str,
        value_column: str,
        options: InteractionOptions,
    ) -> None:
        """Read the tables. `role` is "rating" or "event", the content of `value_column`."""
        self._options, self._metadata = options, options.get_metadata(source, f"{role}s")
        user, item, self.value_column = as_name_list([options.user, options.item, value_column])
        self._context_columns = as_name_list(options.context_columns)
        columns = [user, item, self.value_column, *self._context_columns]
        column_keys = set(map(normalize_name, columns))
        if len(set(map(normalize_name, columns[:3]))) < 3:
            raise ValueError(f"user, item and {role} must name three different columns")
        if len(column_keys) < len(columns):
            raise ValueError(f"context_columns must be distinct, and exclude user, item and {role}")
        if options.ontology and users is None and not self._context_columns:
            raise ValueError("ontology requires a users table, with a column for each of its trees")
        self._side_tables = _read_side_tables({user: users, item: items}, options)
        side_columns = [name for each in self._side_tables.values() for name in each.table]
        self._encoding = FeatureEncoding(side_columns + self._context_columns, options)

        is_timestamp_read = normalize_name(options.timestamp_column) in column_keys
        self.table = read_table(
            source,
            columns + ([] if is_timestamp_read else options.required_timestamp_columns),
            required_only=True,
            raw_column="" if is_timestamp_read else options.timestamp_column,
            names=options.column_names,
            decimal=options.decimal,
            role=f"{role}s",
        )
        check_no_totals(self.table, user, item)
        self.users, self.items = (
            IdColumn(name, *factorize_ids(self.table, name)) for name in (user, item)
        )
        for column in (user, item) if options.lookalikes == "error" else ():
            side_table = self._side_tables.get(column)
            distinct_ids = side_table.table[side_table.key] if side_table else ()
            check_similar_ids(self.table, column, distinct_ids, "set lookalikes to 'apart'")
        self.row_codes: NDArray[Any] = self.users.codes
        for column in self._context_columns:
            codes = _factorize_categories(self.table, column, self._encoding.is_categorical(column))
            keys = self.row_codes.astype(np.int64) * (codes.max() + 1) + codes
            self.row_codes = pd.factorize(keys, sort=True)[0]
        self._shape = int(self.row_codes.max()) + 1, len(self.items.ids)

    def extract_fields(self, *, strict_timestamps: bool) -> dict[str, Any]:
        """Return the `Dataset` arguments other than the matrices of (row, arm) pairs."""
        user_codes, situations = np.arange(self._shape[0]), None
        if self._context_columns:
            first_rows = np.flatnonzero(~pd.Index(self.row_codes).duplicated())
            first_rows = first_rows[self.row_codes[first_rows].argsort()]
            user_codes = self.users.codes[first_rows]  # type: ignore[assignment]
            situations = self.table[self._context_columns].iloc[first_rows]
        fields = self._metadata | {
            "users": np.array(self.users.ids)[user_codes],
            "arm_names": self.items.ids,
        }
        fields |= self._encoding.encode_contexts(self._join(self.users), user_codes, situations)
        if (item_rows := self._join(self.items)) is not None:
            fields |= self._encoding.encode_items(item_rows, self.items.ids)
        times = self.times = read_timestamps(
            self.table, self._options.timestamp_column, strict=strict_timestamps
        )
        if times is not None:
            fields["timestamps"] = find_first_times(times, self.row_codes)
            fields["arm_timestamps"] = find_first_times(times, self.items.codes)
        self.table = self.table[[]]  # the index and `attrs` still locate errors
        pa.default_memory_pool().release_unused()
        return fields

    def group_pairs(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the stable order of the (row, arm) pairs, and where each pair starts in it."""
        pairs = self.row_codes.astype(np.int64) * self._shape[1] + self.items.codes
        index_bits = len(pairs).bit_length()
        if math.prod(self._shape) << index_bits <= 2**63:
            pairs <<= index_bits  # sorting packed keys is several times faster than `argsort`
            pairs |= np.arange(len(pairs))
            pairs.sort()
            order = pairs & (2**index_bits - 1)
            pairs >>= index_bits
        else:
            order = pairs.argsort(kind="stable")
            pairs = pairs[order]
        return order, np.flatnonzero(np.r_[True, pairs[1:] != pairs[:-1]])

    def build_matrices(
        self, indices: NDArray[np.intp], times: NDArray[np.float64] | None, **entries: NDArray[Any]
    ) -> dict[str, Any]:
        """Return `offered`, and a matrix of each of `entries` at the interactions `indices`."""
        coordinates = self.row_codes[indices], self.items.codes[indices]
        del self.table, self.row_codes, self.users, self.items
        if self._options.unrated == "masked":
            entries["offered"] = np.ones(len(indices), np.int8)
        is_dense = 2 * len(indices) >= math.prod(self._shape)
        build = partial(build_matrix, coordinates=coordinates, shape=self._shape, dense=is_dense)
        return {name: build(values) for name, values in entries.items()} | {
            "reward_timestamps": None
            if times is None
            else build(times, dense=False, keep_zeros=True)
        }

    def reduce_times(self, order: NDArray[np.intp], starts: NDArray[np.intp]) -> Any:
        return None if self.times is None else np.maximum.reduceat(self.times[order], starts)

    def _join(self, id_column: IdColumn) -> pd.DataFrame | None:
        """Return the side table's row for each id, without the key, or None without a table."""
        if (side_table := self._side_tables.get(id_column.name)) is None:
            return None
        rows = join_rows(id_column, side_table, self.table, self._options.unlisted)
        return rows.drop(columns=side_table.key)


def _read_side_tables(
    sources: dict[str, Source | None], options: InteractionOptions
) -> dict[str, SideTable]:
    """Read the users table and the items table, both keyed by the column that they join."""
    settings = [
        ("user", options.users_key, options.users_column_names),
        ("item", options.items_key, options.items_column_names),
    ]
    side_tables = {}
    for (column, source), (role, key, names) in zip(sources.items(), settings, strict=True):
        if source is not None:
            side_tables[column] = read_side_table(
                source, role, column, key=key, column_names=names, decimal=options.decimal
            )
        elif key is not None or names is not None:
            raise ValueError(f"{role}s_key and {role}s_column_names require the {role}s table")
    return side_tables


def _factorize_categories(table: pd.DataFrame, column: str, is_literal: bool) -> NDArray[np.intp]:
    """Return a code for each row that is equal for all spellings of a category."""
    codes, texts = factorize_column(table, column)
    missing_values = () if is_literal else infer_missing_values(texts)
    keys = ["" if text.casefold() in missing_values else normalize_category(text) for text in texts]
    return pd.factorize(pd.Index(keys), sort=True)[0][codes]
