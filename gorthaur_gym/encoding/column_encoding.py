"""The encoding of one table column as features."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.encoding.standardization import Standardization
from gorthaur_gym.encoding.tags import get_separators, infer_tags, split_tags
from gorthaur_gym.tabular.categories import (
    NUMERIC_MISSING_VALUES,
    infer_missing_values,
    normalize_category,
)
from gorthaur_gym.tabular.columns import (
    factorize_column,
    factorize_to_arrow,
    get_natural_sort_key,
    parse_distinct_dates,
    parse_distinct_numbers,
    raise_for_rows,
)

MAX_CATEGORIES = 100
MAX_TAGS = 1000
MISSING_LABEL = "(missing)"
_PARSERS = {"numbers": parse_distinct_numbers, "dates": parse_distinct_dates}  # numeric types

_LOW_CARDINALITY = 10  # up to this many distinct values are valid categories, even if numeric
_ID_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$")
# A zero-padded code, or a tag list such as `1|2`. `1,2` may be a number, and `1/2/24` a date.
_NON_NUMERIC = r"^0\p{Nd}+$|\|"
# The keys of a saved encoder that differ from the field names.
_FIELD_BY_KEY = {"kind": "value_type", "ranges": "bin_labels", "cuts": "bin_edges"}
_KEY_BY_FIELD = {name: key for key, name in _FIELD_BY_KEY.items()}


@dataclass(frozen=True)
class ColumnEncoding:
    """A column's features: first its bins of numbers or dates, then its categories or tags.

    Attributes:
        value_type: "numbers", "dates", "categories" or "tags". Only tags are multi-hot.
        bin_labels: The label of each bin.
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
            check_choice("standardized value type", fields["value_type"], _PARSERS)
            fields["standardization"] = Standardization(**fields["standardization"])
        encoding = cls(**fields)
        check_choice("value type", encoding.value_type, [*_PARSERS, "categories", "tags"])
        edges = encoding.bin_edges
        bin_count = len(edges) + 1 if encoding.value_type in _PARSERS else 0
        if len(encoding.bin_labels) != bin_count or not (np.diff(edges) > 0).all():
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
    def feature_names(self) -> list[str]:
        labels = self.bin_labels + self.categories
        names = [f"{self.column}={label or MISSING_LABEL}" for label in labels]
        return [self.column, *names[1:]] if self.standardization else names

    def write_features(self, table: pd.DataFrame, output: NDArray[Any]) -> None:
        """Write each row's features to `output`, a zero matrix of rows × `feature_names`."""
        if self.value_type != "tags":
            indices, values = self._parse_rows(table)
            known_rows = np.flatnonzero(indices >= 0)
            output[known_rows, indices[known_rows]] = 1
            if self.standardization:
                output[:, 0] = self.standardization.apply(values)
            return
        codes, texts = factorize_column(table, self.column)
        tag_characters = set("".join(self.categories))
        candidates = get_separators(self.column)
        separators = "".join(char for char in candidates if char not in tag_characters)
        features = np.zeros((len(texts), len(self.categories)), np.int8)
        for row, text in zip(features, texts, strict=True):
            tags = [] if text.casefold() in self.missing_values else split_tags(text, separators)
            tags = _drop_missing(tags, self.missing_values)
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
        if self.value_type in _PARSERS:
            values = _PARSERS[self.value_type](table, self.column)
            reason = f"is invalid in a column of {self.value_type}"
            raise_for_rows(table, self.column, _find_invalid_values(values, texts)[codes], reason)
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


def fit_column(
    table: pd.DataFrame, column: str, bins: int, numeric_encoding: str
) -> ColumnEncoding:
    """Fit `numeric_encoding` to numbers or dates, tags to tag lists, and otherwise categories."""
    if encoding := _fit_numeric(table, column, bins, numeric_encoding):
        return encoding
    codes, texts = factorize_column(table, column)
    missing_values = infer_missing_values(texts)
    counts = dict(zip(texts, np.bincount(codes).tolist(), strict=True))
    present_texts = [text for text in texts if text.casefold() not in missing_values]
    if (tag_lists := infer_tags(present_texts, get_separators(column))) is None:
        encoding = fit_categories(table, column, missing_values)
        value_count, limit = len(encoding.categories), MAX_CATEGORIES
        is_unique = value_count == len(table)
    else:
        missing_values &= infer_missing_values({tag for tags in tag_lists for tag in tags})
        tags_by_text = dict(zip(present_texts, tag_lists, strict=True))
        tag_counts: Counter[str] = Counter()
        for text, count in counts.items():
            for tag in _drop_missing(tags_by_text.get(text, ()), missing_values):
                tag_counts[tag] += count
        categories = _get_canonical_categories(tag_counts.items())
        encoding = ColumnEncoding(column, "tags", [], [], categories, sorted(missing_values))
        value_count, limit = len(categories), MAX_TAGS
        is_unique = value_count >= len(table) and 2 * value_count > tag_counts.total()
    if value_count > limit or (is_unique and len(table) > 2 * _LOW_CARDINALITY):
        raise ValueError(
            f"{table.attrs['source']}: the column {column!r} looks like an id, with "
            f"{value_count:,} distinct {'tags' if tag_lists else 'values'} in {len(table):,} "
            "rows; list it in ignore to exclude it, or in categorical for one feature per value"
        )
    return encoding


def fit_categories(
    table: pd.DataFrame, column: str, missing_values: Collection[str] = ()
) -> ColumnEncoding:
    """Fit a category to each value of `column`, and one to all of `missing_values`."""
    codes, texts = factorize_column(table, column)
    texts = ["" if text.casefold() in missing_values else text for text in texts]
    categories = _get_canonical_categories(zip(texts, np.bincount(codes).tolist(), strict=True))
    return ColumnEncoding(column, "categories", [], [], categories, sorted(missing_values))


def _fit_numeric(
    table: pd.DataFrame, column: str, bins: int, numeric_encoding: str
) -> ColumnEncoding | None:
    """Return None if `column` contains neither numbers nor dates."""
    codes, texts = factorize_to_arrow(table, column)
    if _ID_NAME.search(column) or pc.any(pc.match_substring_regex(texts, _NON_NUMERIC)).as_py():
        return None
    for value_type, parse_values in _PARSERS.items():
        values = parse_values(table, column)
        is_valid, is_invalid = ~np.isnan(values), _find_invalid_values(values, texts)
        if is_valid.sum() > max(_LOW_CARDINALITY, 3 * is_invalid.sum()):
            reason = (
                f"is invalid in a column of {value_type}; "
                "correct it, or list the column in categorical or ignore"
            )
            raise_for_rows(table, column, is_invalid[codes], reason)
        if is_valid.any() and not is_invalid.any():
            row_values = values[codes[is_valid[codes]]]
            scaling = Standardization.fit(row_values) if numeric_encoding == "standardize" else None
            edges, labels = (
                ([], ["any"]) if scaling else _compute_bins(row_values, bins, value_type)
            )
            categories = [] if is_valid.all() else [""]
            missing_values = sorted(NUMERIC_MISSING_VALUES)
            return ColumnEncoding(
                column,
                value_type,
                labels,
                edges,
                categories,
                missing_values,
                standardization=scaling,
            )
    return None


def _find_invalid_values(values: NDArray[np.float64], texts: pa.Array) -> NDArray[np.bool_]:
    """Return a mask of the `texts` that are neither parsed in `values` nor missing values."""
    is_invalid = np.isnan(values)
    is_invalid[is_invalid] = [
        text.casefold() not in NUMERIC_MISSING_VALUES
        for text in texts.filter(is_invalid).to_pylist()
    ]
    return is_invalid


def _drop_missing(tags: Iterable[str], missing_values: Collection[str]) -> list[str]:
    """Return the `tags` that are not missing values, or [""] if none remains."""
    return [tag for tag in tags if tag.casefold() not in missing_values] or [""]


def _get_canonical_categories(text_counts: Iterable[tuple[str, int]]) -> list[str]:
    """Return the most frequent spelling of each category, sorted, with the missing value last."""
    ordered = sorted(text_counts, key=lambda pair: (pair[1], -len(pair[0]), pair[0]))
    spelling_by_key = {normalize_category(text): text for text, _ in ordered}
    return sorted(spelling_by_key.values(), key=lambda text: (not text, get_natural_sort_key(text)))


def _compute_bins(
    values: NDArray[np.float64], bins: int, value_type: str
) -> tuple[list[float], list[str]]:
    """Return quantile bin edges, and a label with the minimum and maximum of each bin."""
    distinct = np.unique(values)
    edges = distinct[:-1]
    if len(distinct) > bins:
        quantiles = np.quantile(values, np.arange(1, bins) / bins, method="inverted_cdf")
        edges = np.unique(np.minimum(quantiles, distinct[-2]))  # so that no bin is empty
    groups = np.split(distinct, distinct.searchsorted(edges, "right"))
    intervals = np.array([(group[0], group[-1]) for group in groups])
    bounds = np.unique(intervals)
    text_by_bound = dict(zip(bounds, _format_values(bounds, value_type), strict=True))
    labels = [" to ".join(text_by_bound[bound] for bound in np.unique(pair)) for pair in intervals]
    return edges.tolist(), labels


def _format_values(values: NDArray[np.float64], value_type: str) -> list[str]:
    """Format `values` with the fewest digits, from 4, that keep them distinct."""
    if value_type == "dates":
        return np.datetime_as_string((values * 1e6).astype("datetime64[us]"), "auto").tolist()
    for digits in range(4, 18):
        texts = [f"{x:.0f}" if 10**digits <= abs(x) < 1e16 else f"{x:.{digits}g}" for x in values]
        if len(set(texts)) == len(texts):
            break
    return texts
