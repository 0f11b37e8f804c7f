"""The encoding of users, situations and items as the features of a `Dataset`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.datasets.options import ImportOptions
from gorthaur_gym.encoding.encoder import Encoder
from gorthaur_gym.encoding.source_columns import SourceColumns
from gorthaur_gym.tabular.columns import as_name_list, get_concept_columns, match_name
from gorthaur_gym.tabular.text import normalize_name

_TITLE_COLUMNS = ("title", "name")  # columns of an items table with arm names, by priority


class FeatureEncoding:
    """Applies the encoding options to several tables, which together have `columns`."""

    def __init__(self, columns: list[str], options: ImportOptions) -> None:
        self._options = options
        self._ignored_keys = _match_columns(options.ignore, columns, "ignore")
        self._categorical_keys = _match_columns(options.categorical, columns, "categorical")

    def is_categorical(self, column: str) -> bool:
        return normalize_name(column) in self._categorical_keys

    def encode_contexts(
        self, users: pd.DataFrame | None, user_codes: NDArray[Any], situations: pd.DataFrame | None
    ) -> dict[str, Any]:
        """Return the `Dataset` arguments for rows of `users[user_codes]` beside `situations`."""
        tables, encoders, blocks = [], [], []
        for source, indices in ((users, user_codes), (situations, slice(None))):
            if source is not None:
                table = self._drop_ignored(source)
                encoder = self._fit_encoder(
                    table, get_concept_columns(table, self._options.ontology)
                )
                tables.append(table.iloc[indices])
                encoders.append(encoder)
                blocks += [encoder.apply(table)[indices]] if encoder.encodings else []
        if not tables:
            return {"contexts": None}
        source_columns = tables[0].copy()
        for name, column in tables[1].items() if len(tables) > 1 else ():
            if normalize_name(name) in map(normalize_name, tables[0]):
                raise ValueError(f"{name} is in context_columns and in the users table; rename one")
            source_columns[name] = column.array
        encoder = Encoder(tuple(encoding for each in encoders for encoding in each.encodings))
        contexts = np.hstack(blocks) if blocks else None
        return {"contexts": contexts} | describe_contexts(encoder, source_columns)

    def encode_items(self, rows: pd.DataFrame, ids: list[str]) -> dict[str, Any]:
        """Return the `Dataset` arguments that come from the joined items table."""
        fields: dict[str, Any] = {}
        rows = self._drop_ignored(rows)
        titles = [name for key in _TITLE_COLUMNS for name in rows if normalize_name(name) == key]
        if titles:
            arm_names = _make_arm_names(ids, rows[titles[0]].tolist())
            fields = {"arm_ids": tuple(ids), "arm_names": arm_names}
        rows = rows.drop(columns=titles[:1])
        encoder = self._fit_encoder(rows, [])
        if encoder.encodings:
            features = fields["arm_features"] = encoder.apply(rows)
            if name_by_index := _find_categories(encoder):
                fields["arm_categories"] = features[:, list(name_by_index)]
                fields["category_names"] = list(name_by_index.values())
        return fields

    def _drop_ignored(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[[name for name in table if normalize_name(name) not in self._ignored_keys]]

    def _fit_encoder(self, table: pd.DataFrame, concept_columns: list[str]) -> Encoder:
        return Encoder.fit(
            table,
            bins=self._options.bins,
            numeric_encoding=self._options.numeric_encoding,
            categorical=[*filter(self.is_categorical, table.columns), *concept_columns],
        )


def describe_contexts(encoder: Encoder, table: pd.DataFrame) -> dict[str, Any]:
    """Return the `Dataset` arguments that accompany contexts that `encoder` made from `table`."""
    return {
        "context_type": encoder.context_type,
        "feature_names": encoder.feature_names,
        "encoder": encoder,
        "source_columns": SourceColumns.from_frame(table),
    }


def _match_columns(names: str | Iterable[str], columns: list[str], option: str) -> set[str]:
    """Return the lookup keys of the `columns` that are in `names`, the value of `option`."""
    if (names := as_name_list(names)) and not columns:
        raise ValueError(f"{option} requires a users or items table")
    return {normalize_name(match_name(name, columns, option)) for name in names}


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


def _make_arm_names(ids: list[str], titles: list[str]) -> list[str]:
    """Return `titles`, with the id appended to a duplicate and in place of an empty one."""
    pairs = [(id_, title or id_) for id_, title in zip(ids, titles, strict=True)]
    counts = Counter(title for _, title in pairs)
    return [title if counts[title] == 1 else f"{title} ({id_})" for id_, title in pairs]
