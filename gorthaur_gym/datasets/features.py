"""The encoding of users, situations and items as the features of a `Dataset`."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.datasets.names import make_unique_titles
from gorthaur_gym.datasets.options import ImportOptions
from gorthaur_gym.encoding.encoder import Encoder, fit_encoders
from gorthaur_gym.encoding.source_columns import SourceColumns
from gorthaur_gym.tabular.columns import as_name_list, get_concept_columns, match_columns
from gorthaur_gym.tabular.text import normalize_name

_TITLE_COLUMNS = ("title", "name")  # columns of an items table with arm names, by priority


class FeatureEncoding:
    """Applies the encoding options to several tables, which together have `columns`."""

    def __init__(self, columns: list[str], options: ImportOptions) -> None:
        self._options = options
        names_by_option = {
            key: as_name_list(vars(options)[key]) for key in ("ignore", "categorical", "tags")
        }
        for option, names in names_by_option.items():
            if names and not columns:
                raise ValueError(f"{option} requires a users or items table")
        self._ignored, self.categorical, self._tags = (
            match_columns(names, columns, option) for option, names in names_by_option.items()
        )

    def encode(
        self,
        blocks: list[tuple[pd.DataFrame, NDArray[Any] | slice]],
        items: pd.DataFrame | None = None,
        item_ids: list[str] | None = None,
    ) -> dict[str, Any]:
        """Return the `Dataset` arguments for the features of contexts and arms.

        Args:
            blocks: The tables that are side by side in the contexts, each with the index of its
                row for each row of the dataset.
            items: The row of the items table for each of `item_ids`.
            item_ids: The id of each arm.
        """
        tables = [table.drop(columns=self._ignored, errors="ignore") for table, _ in blocks]
        concepts = {
            x for table in tables for x in get_concept_columns(table, self._options.ontology)
        }
        fields: dict[str, Any] = {"contexts": None}
        items = (pd.DataFrame() if items is None else items).drop(
            columns=self._ignored, errors="ignore"
        )
        titles = [name for key in _TITLE_COLUMNS for name in items if normalize_name(name) == key]
        if titles and item_ids:
            arm_names = make_unique_titles(item_ids, items[titles[0]].tolist())
            fields |= {"arm_ids": tuple(item_ids), "arm_names": arm_names}
        *encoders, item_encoder = fit_encoders(
            [*tables, items.drop(columns=titles[:1])],
            self._options.bins,
            self._options.numeric_encoding,
            self.categorical | concepts,
            self._tags,
        )
        if item_encoder.encodings:
            features = fields["arm_features"] = item_encoder.apply(items)
            if name_by_index := _find_categories(item_encoder):
                fields["arm_categories"] = features[:, list(name_by_index)]
                fields["category_names"] = list(name_by_index.values())
        return fields | (
            _encode_contexts(tables, [rows for _, rows in blocks], encoders) if blocks else {}
        )


def _encode_contexts(
    tables: list[pd.DataFrame], row_indices: list[Any], encoders: list[Encoder]
) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    matrices = []
    for table, rows, encoder in zip(tables, row_indices, encoders, strict=True):
        known_keys = set(map(normalize_name, columns))
        if shared := [name for name in table if normalize_name(name) in known_keys]:
            raise ValueError(
                f"{shared[0]} is in context_columns and in the users table; rename one"
            )
        columns |= {name: column.array[rows] for name, column in table.items()}
        matrices += [encoder.apply(table)[rows]] if encoder.encodings else []
    source_columns = pd.DataFrame(columns, tables[0].index[row_indices[0]])
    source_columns.attrs = tables[0].attrs
    encoder = Encoder(tuple(encoding for each in encoders for encoding in each.encodings))
    return {
        "contexts": np.hstack(matrices) if matrices else None,
        "context_type": encoder.context_type,
        "feature_names": encoder.feature_names,
        "encoder": encoder,
        "source_columns": SourceColumns.from_frame(source_columns),
    }


def _find_categories(encoder: Encoder) -> dict[int, str]:
    """Return the name of each tag or category by feature index, without the missing value."""
    is_qualified = sum(any(encoding.categories) for encoding in encoder.encodings) > 1
    labels = [
        label
        for each in encoder.encodings
        for label in [""] * len(each.bin_labels) + each.categories
    ]
    names = encoder.feature_names if is_qualified else labels
    return {index: names[index] for index, label in enumerate(labels) if label}
