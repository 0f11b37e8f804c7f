"""The encoding of one table column as features."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.encoding.standardization import Standardization
from gorthaur_gym.encoding.tags import get_separators, split_tags
from gorthaur_gym.encoding.vectors import parse_vectors
from gorthaur_gym.tabular.categories import (
    NUMERIC_MISSING_VALUES,
    normalize_category,
)
from gorthaur_gym.tabular.columns import (
    factorize_column,
    factorize_to_arrow,
    parse_distinct_dates,
    parse_distinct_numbers,
    raise_for_rows,
)

MISSING_LABEL = "(missing)"
PARSERS = {"numbers": parse_distinct_numbers, "dates": parse_distinct_dates}  # numeric types

# The keys of a saved encoder that differ from the field names.
_FIELD_BY_KEY = {"kind": "value_type", "ranges": "bin_labels", "cuts": "bin_edges"}
_KEY_BY_FIELD = {name: key for key, name in _FIELD_BY_KEY.items()}


@dataclass(frozen=True)
class ColumnEncoding:
    """A column's features: first its bins of numbers or dates, then its categories or tags.

    Attributes:
        value_type: "numbers", "dates", "vectors", "categories" or "tags", which are multi-hot.
        bin_labels: The label of each bin, or the index of each element of a vector.
        bin_edges: The inclusive upper edge of each bin except the last.
        categories: The categories or tags. "" is the missing value.
        missing_values: The lowercase texts that are read as "".
        is_normalized: Whether texts match by `normalize_category`, or only by case folding.
        standardization: If set, there is one bin, whose feature is the value's standard score.
    """

    column: str
    value_type: str
    bin_labels: list[str]
    bin_edges: list[float]
    categories: list[str]
    missing_values: list[str] = field(default_factory=list)
    is_normalized: bool = True
    standardization: Standardization | None = None

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        fields = {_FIELD_BY_KEY.get(key, key): value for key, value in record.items()}
        if "standardization" in fields:
            check_choice("standardized value type", fields["value_type"], PARSERS)
            fields["standardization"] = Standardization(**fields["standardization"])
        encoding = cls(**fields)
        check_choice("value type", encoding.value_type, [*PARSERS, "vectors", "categories", "tags"])
        edges = encoding.bin_edges
        bin_count = len(edges) + 1 if encoding.value_type in PARSERS else 0
        is_vector = encoding.value_type == "vectors"
        if (
            not (is_vector or len(encoding.bin_labels) == bin_count)
            or not (np.diff(edges) > 0).all()
        ):
            raise ValueError("the bin edges must increase and match the bin labels")
        return encoding

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return {_KEY_BY_FIELD.get(name, name): value for name, value in fields.items()}

    @property
    def has_values(self) -> bool:
        """Whether the fitted column contained a non-missing value."""
        return bool(self.bin_labels) or any(self.categories)

    @property
    def is_real(self) -> bool:
        return self.value_type == "vectors" or self.standardization is not None

    @property
    def feature_names(self) -> list[str]:
        labels = self.bin_labels + self.categories
        names = [f"{self.column}={label or MISSING_LABEL}" for label in labels]
        if self.value_type == "vectors":
            names[: len(self.bin_labels)] = [f"{self.column}[{index}]" for index in self.bin_labels]
        return [self.column, *names[1:]] if self.standardization else names

    def write_features(self, table: pd.DataFrame, output: NDArray[Any]) -> None:
        """Write each row's features to `output`, a zero matrix of rows × `feature_names`."""
        if self.value_type == "vectors":
            vectors = parse_vectors(table, self.column, len(self.bin_labels))
            output[:] = np.c_[np.nan_to_num(vectors), np.isnan(vectors[:, 0])][:, : output.shape[1]]
            return
        if self.value_type != "tags":
            indices, values = self._parse_rows(table)
            known_rows = np.flatnonzero(indices >= 0)
            output[known_rows, indices[known_rows]] = 1
            if self.standardization:
                output[:, 0] = self.standardization.apply(values)
            return
        codes, texts = factorize_column(table, self.column)
        separators = get_separators(self.column, self.categories)
        features = np.zeros((len(texts), len(self.categories)), np.int8)
        for row, text in zip(features, texts, strict=True):
            tags = [] if text.casefold() in self.missing_values else split_tags(text, separators)
            tags = drop_missing(tags, self.missing_values)
            indices = np.array([self._find_category(tag) for tag in tags])
            row[indices[indices >= 0]] = 1
        output[:] = features[codes]

    def get_feature_indices(self, table: pd.DataFrame) -> NDArray[np.intp]:
        """Return each row's feature index, or -1 for a category that was not seen in fitting."""
        return self._parse_rows(table)[0]

    def _parse_rows(self, table: pd.DataFrame) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return each row's feature index, and its number or date, or else NaN."""
        codes, texts = factorize_to_arrow(table, self.column)
        values = np.full(len(texts), np.nan)
        if self.value_type in PARSERS:
            values = PARSERS[self.value_type](table, self.column)
            reason = f"is invalid in a column of {self.value_type}"
            raise_for_rows(table, self.column, find_invalid_values(values, texts)[codes], reason)
        indices, is_text = np.searchsorted(self.bin_edges, values), np.isnan(values)
        indices[is_text] = list(map(self._find_category, texts.filter(is_text).to_pylist()))
        return indices[codes], values[codes]

    def _find_category(self, text: str) -> int:
        is_missing = text.casefold() in self.missing_values
        return self._index_by_key.get("" if is_missing else self._get_key(text), -1)

    def _get_key(self, text: str) -> str:
        return normalize_category(text) if self.is_normalized else text.casefold()

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        keys = map(self._get_key, self.categories)
        return {key: index for index, key in enumerate(keys, len(self.bin_labels))}


def find_invalid_values(values: NDArray[np.float64], texts: pa.Array) -> NDArray[np.bool_]:
    """Return a mask of the `texts` that are neither parsed in `values` nor missing values."""
    is_invalid = np.isnan(values)
    is_invalid[is_invalid] = [
        text.casefold() not in NUMERIC_MISSING_VALUES
        for text in texts.filter(is_invalid).to_pylist()
    ]
    return is_invalid


def drop_missing(tags: Iterable[str], missing_values: Collection[str]) -> list[str]:
    """Return the `tags` that are not missing values, or [""] if none remains."""
    return [tag for tag in tags if tag.casefold() not in missing_values] or [""]
