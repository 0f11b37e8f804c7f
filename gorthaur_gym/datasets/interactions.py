"""The part of the import that ratings and event logs share."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gorthaur_gym.datasets.event_log import EventLog
from gorthaur_gym.datasets.features import FeatureEncoding
from gorthaur_gym.datasets.joins import IdColumn, join_rows, read_side_table
from gorthaur_gym.datasets.matrices import build_matrix
from gorthaur_gym.datasets.options import InteractionOptions
from gorthaur_gym.datasets.times import find_first_times, is_date, read_timestamps
from gorthaur_gym.tabular.categories import infer_missing_values, normalize_category
from gorthaur_gym.tabular.columns import (
    MissingColumnError,
    as_name_list,
    check_no_totals,
    check_similar_ids,
    drop_incomplete_rows,
    factorize_column,
    factorize_ids,
)
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import normalize_name
from gorthaur_gym.tabular.time_columns import find_clock_column, find_time_column, is_time_name
from gorthaur_gym.tabular.timestamps import sort_by_time


class Interactions:
    """A table of ratings or events, joined with its users and items tables.

    Call `extract_fields`, `group_pairs` and `build_matrices` in this order. They release the
    columns that they have used, which lowers the peak memory.

    Attributes:
        value_column: The column of ratings or event types, or "" if each pair has reward 1.
        row_codes: The index of each interaction's dataset row: a user, or a user in a situation.
        times: The time of each interaction, if the table has timestamps.
    """

    def __init__(
        self,
        source: Source,
        users: Source | None,
        items: Source | None,
        role: str,
        value_column: str,
        options: InteractionOptions,
        *,
        needs_order: bool = False,
    ) -> None:
        """Read the tables. `role` is "rating" or "event", the content of `value_column`.

        With `needs_order`, `group_pairs` lists the interactions of each pair in time order.
        """
        self._options, self._metadata = options, options.get_metadata(source, f"{role}s")
        user, item, self.value_column = as_name_list([options.user, options.item, value_column])
        self._context_columns = as_name_list(options.context_columns)
        keys = list(map(normalize_name, [user, item, self.value_column, *self._context_columns]))
        if len(set(keys[:3])) < 3:
            raise ValueError(f"user, item and {role} must name three different columns")
        if len(set(keys)) < len(keys):
            raise ValueError(f"context_columns must be distinct, and exclude user, item and {role}")
        if options.ontology and users is None and not self._context_columns:
            raise ValueError("ontology requires a users table, with a column for each of its trees")
        self._side_tables = {
            user: read_side_table(users, "user", user, options),
            item: read_side_table(items, "item", item, options),
        }
        side_columns = [name for each in self._side_tables.values() if each for name in each.table]
        self._encoding = FeatureEncoding(side_columns + self._context_columns, options)

        needs_order = needs_order and options.timestamp != ""
        table = self._read_table(source, [user, item], role, needs_order)
        check_no_totals(table, user, item)
        time_columns = [
            x for x in table if normalize_name(x) == normalize_name(options.timestamp_column)
        ]
        # Unless rows are skipped, the parser of the times reports a missing one.
        required = [user, item, *filter(None, [self.value_column])]
        required += time_columns if options.incomplete == "skip" else []
        self.table = drop_incomplete_rows(table, required, options.incomplete)
        is_strict = needs_order or role == "event" or options.timestamp is not None
        self.times = read_timestamps(self.table, options.timestamp_column, strict=is_strict)
        self._has_dates = self.times is not None and is_date(self.table[time_columns[0]].iloc[0])
        self._time_order = (
            self._sort_by_time(required + self._context_columns) if needs_order else None
        )
        self.users, self.items = (
            IdColumn(name, *factorize_ids(self.table, name)) for name in (user, item)
        )
        for column in (user, item) if options.lookalikes == "error" else ():
            side_table = self._side_tables[column]
            distinct_ids = side_table.table[side_table.key] if side_table else ()
            check_similar_ids(self.table, column, distinct_ids, "set lookalikes to 'apart'")
        self.row_codes: NDArray[Any] = self.users.codes
        for column in self._context_columns:
            codes = _factorize_categories(self.table, column, column in self._encoding.categorical)
            pairs = self.row_codes.astype(np.int64) * (codes.max() + 1) + codes
            self.row_codes = pd.factorize(pairs, sort=True)[0]
        self._shape = int(self.row_codes.max()) + 1, len(self.items.ids)

    def extract_fields(self) -> dict[str, Any]:
        """Return the `Dataset` arguments other than the matrices of (row, arm) pairs."""
        user_codes: NDArray[Any] = np.arange(self._shape[0])
        blocks: list[tuple[pd.DataFrame, NDArray[Any] | slice]] = []
        if self._context_columns:
            first_rows = np.flatnonzero(~pd.Index(self.row_codes).duplicated())
            first_rows = first_rows[self.row_codes[first_rows].argsort()]
            user_codes = self.users.codes[first_rows]
            blocks.append((self.table[self._context_columns].iloc[first_rows], slice(None)))
        if (user_rows := self._join(self.users)) is not None:
            blocks.insert(0, (user_rows, user_codes))
        fields = self._metadata | {
            "users": np.array(self.users.ids)[user_codes],
            "arm_names": self.items.ids,
            **self._encoding.encode(blocks, self._join(self.items), self.items.ids),
        }
        if self.times is not None:
            fields["timestamps"] = find_first_times(self.times, self.row_codes)
            positions = np.flatnonzero(self.times == fields["timestamps"][self.row_codes])
            fields["tie_breakers"] = find_first_times(
                positions.astype(float), self.row_codes[positions]
            )
            fields["arm_timestamps"] = find_first_times(self.times, self.items.codes)
        self.table = self.table[[]]  # the index and `attrs` still locate errors
        pa.default_memory_pool().release_unused()
        return fields

    def build_event_log(self, rewards: NDArray[Any]) -> EventLog | None:
        """Return the interactions with their `rewards`, or None without timestamps."""
        if self.times is None:
            return None
        return EventLog(self.row_codes, self.items.codes, rewards, self.times, self._has_dates)

    def group_pairs(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the stable order of the (row, arm) pairs, and where each pair starts in it."""
        pairs = self.row_codes.astype(np.int64) * self._shape[1] + self.items.codes
        pairs = pairs if self._time_order is None else pairs[self._time_order]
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
        order = order if self._time_order is None else self._time_order[order]
        return order, np.flatnonzero(np.r_[True, pairs[1:] != pairs[:-1]])

    def build_matrices(
        self,
        order: NDArray[np.intp],
        starts: NDArray[np.intp],
        *,
        is_first: bool = False,
        **entries: NDArray[Any],
    ) -> dict[str, Any]:
        """Return `offered`, `reward_timestamps`, and a matrix of each of `entries`.

        `order` and `starts` are from `group_pairs`, and `entries` have a value for each pair, which
        depends on all of its interactions, or with `is_first` only on the first.
        """
        coordinates = self.row_codes[order[starts]], self.items.codes[order[starts]]
        del self.table, self.row_codes, self.users, self.items
        if self._options.unrated == "masked":
            entries["offered"] = np.ones(len(starts), np.int8)
        is_dense = 2 * len(starts) >= math.prod(self._shape)
        build = partial(build_matrix, coordinates=coordinates, shape=self._shape, dense=is_dense)
        matrices = {name: build(values) for name, values in entries.items()}
        if self.times is not None:
            times = (np.minimum if is_first else np.maximum).reduceat(self.times[order], starts)
            matrices["reward_timestamps"] = build(times, dense=False, keep_zeros=True)
        return matrices

    def _read_table(
        self, source: Source, id_columns: list[str], role: str, needs_order: bool
    ) -> pd.DataFrame:
        """Read the interactions. Clear `value_column` if the table only lists pairs."""
        options, time_key = self._options, normalize_name(self._options.timestamp_column)
        columns = [*id_columns, *filter(None, [self.value_column]), *self._context_columns]
        is_time_read = time_key in map(normalize_name, columns)
        columns += [] if is_time_read else options.required_timestamp_columns
        try:
            return read_table(
                source,
                columns,
                required_only=True,
                is_optional=lambda name: (
                    needs_order and options.timestamp is None and is_time_name(name)
                ),
                raw_column="" if is_time_read else options.timestamp_column,
                names=options.column_names,
                role=f"{role}s",
                **options.text_format,
            )
        except MissingColumnError as error:
            if error.column != role or self.value_column != role:
                raise
            # Any other column may contain the values under another name.
            other_keys = error.column_keys - set(map(normalize_name, columns))
            if not all(map(is_time_name, other_keys)):
                hint = (
                    f"set {role} to the column of {role}s, "
                    f"or to '' if each listed pair has reward 1"
                )
                error.args = (f"{error}. {hint.capitalize()}",)
                raise
        self.value_column = ""
        return self._read_table(source, id_columns, role, needs_order)

    def _sort_by_time(self, excluded: list[str]) -> NDArray[np.intp] | None:
        """Return the stable time order, by the timestamps or else by a column named like `date`."""
        if self.times is not None:
            return self.times.argsort(kind="stable")
        if (column := find_time_column(self.table, excluded)) is None:
            return None
        clock_column = find_clock_column(self.table, excluded)
        return sort_by_time(self.table, column, clock_column, "correct it, or set timestamp to ''")

    def _join(self, id_column: IdColumn) -> pd.DataFrame | None:
        """Return the side table's row for each id, without the key, or None without a table."""
        if (side_table := self._side_tables[id_column.name]) is None:
            return None
        rows = join_rows(id_column, side_table, self.table, self._options.unlisted)
        return rows.drop(columns=side_table.key)


def _factorize_categories(table: pd.DataFrame, column: str, is_literal: bool) -> NDArray[np.intp]:
    """Return a code for each row that is equal for all spellings of a category."""
    codes, texts = factorize_column(table, column)
    missing_values = () if is_literal else infer_missing_values(texts)
    keys = ["" if text.casefold() in missing_values else normalize_category(text) for text in texts]
    return pd.factorize(pd.Index(keys), sort=True)[0][codes]
