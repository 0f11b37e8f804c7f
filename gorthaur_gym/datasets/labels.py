"""Importer of classification tables: each label is an arm."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.datasets.features import describe_contexts
from gorthaur_gym.datasets.matrices import build_matrix
from gorthaur_gym.datasets.options import ImportOptions
from gorthaur_gym.datasets.times import find_first_times, read_timestamps
from gorthaur_gym.encoding.column_encoding import MAX_CATEGORIES, fit_categories
from gorthaur_gym.encoding.encoder import Encoder
from gorthaur_gym.tabular.categories import infer_missing_values
from gorthaur_gym.tabular.columns import (
    as_name_list,
    check_no_totals,
    factorize_column,
    factorize_ids,
    find_column,
    get_concept_columns,
    raise_for_rows,
)
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import normalize_name

_MAX_DENSE_SIZE = 2**22  # up to this many entries, a dense reward matrix is faster


def import_labels(
    source: Source, label: str, user: str | None, options: ImportOptions
) -> dict[str, Any]:
    """Return the constructor arguments of `Dataset`. See `Dataset.from_labels`."""
    key_columns = as_name_list([label] if user is None else [label, user])
    key_columns += options.required_timestamp_columns
    label, categorical_columns = key_columns[0], as_name_list(options.categorical)
    table = read_table(source, key_columns, names=options.column_names, decimal=options.decimal)
    check_no_totals(table, table.columns[0], label)
    raise_for_rows(table, label, (table[label] == "").to_numpy(), "")
    if normalize_name(label) not in map(normalize_name, categorical_columns):
        _check_no_missing_label(table, label)
    hint = "repeats the header; remove this row"
    raise_for_rows(table, label, _find_header_rows(table, label), hint)
    labels = fit_categories(table, label)
    row_count, arm_count = len(table), len(labels.categories)
    if arm_count == 1 or arm_count > max(MAX_CATEGORIES, row_count / 2):
        raise ValueError(
            f"{table.attrs['source']}: the column {label!r} has {arm_count:,} distinct values in "
            f"{row_count:,} rows; a label column needs at least two values, and they must repeat"
        )
    ignored_columns = key_columns + [
        find_column(table, name) for name in as_name_list(options.ignore)
    ]
    encoder = Encoder.fit(
        table,
        bins=options.bins,
        numeric_encoding=options.numeric_encoding,
        ignore=ignored_columns,
        categorical=categorical_columns + get_concept_columns(table, options.ontology),
    )
    times = read_timestamps(table, options.timestamp_column, strict=options.timestamp is not None)
    coordinates = np.arange(row_count), labels.get_feature_indices(table)
    is_dense = row_count * arm_count <= _MAX_DENSE_SIZE
    users = None
    if user is not None:
        user_indices, user_ids = factorize_ids(table, key_columns[1])
        users = np.array(user_ids)[user_indices]
    return {
        "contexts": encoder.apply(table),
        "rewards": build_matrix(
            np.ones(row_count), coordinates, (row_count, arm_count), dense=is_dense
        ),
        "users": users,
        "arm_names": labels.categories,
        "timestamps": times,
        "arm_timestamps": None if times is None else find_first_times(times, coordinates[1]),
        **describe_contexts(encoder, table.drop(columns=ignored_columns)),
        **options.get_metadata(source, "labels"),
    }


def _check_no_missing_label(table: pd.DataFrame, label: str) -> None:
    codes, texts = factorize_column(table, label)
    missing_values = infer_missing_values(texts)
    is_missing = np.array([text.casefold() in missing_values for text in texts])
    hint = f"is a missing value; remove the row, or list {label} in categorical to keep it"
    raise_for_rows(table, label, is_missing[codes], hint)


def _find_header_rows(table: pd.DataFrame, label: str) -> NDArray[np.bool_]:
    """Return a mask of the rows that equal the header, which occur in concatenated files."""
    is_header = np.full(len(table), len(table.columns) > 1)
    for column in (label, *table.columns):
        if is_header.any():
            codes, texts = factorize_column(table, column)
            matches = np.array([normalize_name(text) == normalize_name(column) for text in texts])
            is_header &= matches[codes]
    return is_header
