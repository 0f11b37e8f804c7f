"""Importer of classification tables: each label is an arm."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.datasets.features import FeatureEncoding
from gorthaur_gym.datasets.matrices import build_matrix
from gorthaur_gym.datasets.options import ImportOptions
from gorthaur_gym.datasets.times import find_first_times, read_timestamps
from gorthaur_gym.encoding.fitting import MAX_CATEGORIES, fit_categories
from gorthaur_gym.tabular.categories import infer_missing_values
from gorthaur_gym.tabular.columns import (
    as_name_list,
    check_no_totals,
    drop_incomplete_rows,
    factorize_column,
    factorize_ids,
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
    label = key_columns[0]
    table = read_table(source, key_columns, names=options.column_names, **options.text_format)
    check_no_totals(table, table.columns[0], label)
    encoding = FeatureEncoding(list(table), options)
    # A label such as N/A is missing too, unless the column is listed in `categorical`.
    texts = table[label].cat.categories
    missing_values = {""} if label in encoding.categorical else infer_missing_values(texts)
    missing_labels = [text for text in texts if text.casefold() in missing_values]
    table = drop_incomplete_rows(table, key_columns, options.incomplete, {label: missing_labels})
    hint = "repeats the header; remove this row"
    raise_for_rows(table, label, _find_header_rows(table, label), hint)
    labels = fit_categories(table, label)
    row_count, arm_count = len(table), len(labels.categories)
    if arm_count == 1 or arm_count > max(MAX_CATEGORIES, row_count / 2):
        raise ValueError(
            f"{table.attrs['source']}: the column {label!r} has {arm_count:,} distinct values in "
            f"{row_count:,} rows; a label column needs at least two values, and they must repeat"
        )
    fields = encoding.encode([(table.drop(columns=key_columns), slice(None))])
    times = read_timestamps(table, options.timestamp_column, strict=options.timestamp is not None)
    coordinates = np.arange(row_count), labels.get_feature_indices(table)
    is_dense = row_count * arm_count <= _MAX_DENSE_SIZE
    users = None
    if user is not None:
        user_indices, user_ids = factorize_ids(table, key_columns[1])
        users = np.array(user_ids)[user_indices]
    return fields | {
        "rewards": build_matrix(
            np.ones(row_count), coordinates, (row_count, arm_count), dense=is_dense
        ),
        "users": users,
        "arm_names": labels.categories,
        "timestamps": times,
        "arm_timestamps": None if times is None else find_first_times(times, coordinates[1]),
        **options.get_metadata(source, "labels"),
    }


def _find_header_rows(table: pd.DataFrame, label: str) -> NDArray[np.bool_]:
    """Return a mask of the rows that equal the header, which occur in concatenated files."""
    is_header = np.full(len(table), len(table.columns) > 1)
    for column in (label, *table.columns):
        if is_header.any():
            codes, texts = factorize_column(table, column)
            matches = np.array([normalize_name(text) == normalize_name(column) for text in texts])
            is_header &= matches[codes]
    return is_header
