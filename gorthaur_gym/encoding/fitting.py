"""Inference of each column's type, and the fitting of its encoding."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from unicodedata import is_normalized

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gorthaur_gym.encoding.column_encoding import (
    PARSERS,
    ColumnEncoding,
    drop_missing,
    find_invalid_values,
)
from gorthaur_gym.encoding.standardization import Standardization
from gorthaur_gym.encoding.tags import get_separators, infer_tags, split_tags
from gorthaur_gym.encoding.vectors import infer_vector_length, parse_vectors
from gorthaur_gym.tabular.categories import (
    NUMERIC_MISSING_VALUES,
    infer_missing_values,
    normalize_category,
)
from gorthaur_gym.tabular.columns import (
    CURRENCY,
    factorize_column,
    factorize_to_arrow,
    get_natural_sort_key,
    parse_number_texts,
    raise_for_rows,
)
from gorthaur_gym.tabular.text import is_missing_marker

MAX_CATEGORIES = 100
MAX_TAGS = 1000

_LOW_CARDINALITY = 10  # up to this many distinct values are valid categories, even if numeric
_ID_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$")
# A zero-padded code, or a tag list such as `1|2`. `1,2` may be a number, and `1/2/24` a date.
_NON_NUMERIC = r"^0\p{Nd}+$|\|"
_INTEGER_LIST = r"^(0|[1-9]\d*)( ?[,;] ?(0|[1-9]\d*))*$"


def fit_column(
    table: pd.DataFrame, column: str, bins: int, numeric_encoding: str
) -> ColumnEncoding:
    """Fit the first type that `column` has: numbers, dates, vectors, tags or categories."""
    if _has_integer_lists(table, column):
        return fit_tags(table, column)
    if encoding := _fit_numeric(table, column, bins, numeric_encoding):
        return encoding
    texts = factorize_column(table, column)[1]
    missing_values = infer_missing_values(texts)
    texts = [text for text in texts if text.casefold() not in missing_values]
    if length := infer_vector_length(texts):
        categories = [""] if np.isnan(parse_vectors(table, column, length)).any() else []
        return ColumnEncoding(column, "vectors", list(map(str, range(length))), [], categories)
    if (tag_lists := infer_tags(texts, get_separators(column))) is None:
        encoding = fit_categories(table, column, missing_values)
        value_count, limit = len(encoding.categories), MAX_CATEGORIES
        is_unique = value_count == len(table)
    else:
        encoding, tag_count = _fit_tag_lists(
            table, column, dict(zip(texts, tag_lists, strict=True))
        )
        value_count, limit = len(encoding.categories), MAX_TAGS
        is_unique = value_count >= len(table) and 2 * value_count > tag_count
    if value_count > limit or (is_unique and len(table) > 2 * _LOW_CARDINALITY):
        raise ValueError(
            f"{table.attrs['source']}: the column {column!r} looks like an id, with "
            f"{value_count:,} distinct {'tags' if tag_lists else 'values'} in {len(table):,} rows"
        )
    return encoding


def fit_tags(table: pd.DataFrame, column: str) -> ColumnEncoding:
    """Fit a feature to each tag of `column`, whose cells are known to be tag lists."""
    texts, separators = factorize_column(table, column)[1], get_separators(column)
    separator = next((each for each in separators if any(each in text for text in texts)), "")
    missing_values = infer_missing_values(texts)
    tags = {x: split_tags(x, separator) for x in texts if x.casefold() not in missing_values}
    return _fit_tag_lists(table, column, tags)[0]


def _fit_tag_lists(
    table: pd.DataFrame, column: str, tags_by_text: dict[str, list[str]]
) -> tuple[ColumnEncoding, int]:
    """Return the encoding, and the total number of tags in all rows."""
    codes, texts = factorize_column(table, column)
    all_tags = {tag for tags in tags_by_text.values() for tag in tags}
    missing_values = infer_missing_values(texts) & infer_missing_values(all_tags)
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes).tolist(), strict=True):
        counts.update(
            dict.fromkeys(drop_missing(tags_by_text.get(text, ()), missing_values), count)
        )
    categories = _get_canonical_categories(counts.items())
    return ColumnEncoding(
        column, "tags", [], [], categories, sorted(missing_values)
    ), counts.total()


def _has_integer_lists(table: pd.DataFrame, column: str) -> bool:
    """Return whether `column` has lists such as `11,24,3`. Raise if they may also be numbers."""
    texts, decimal = factorize_to_arrow(table, column)[1], table.attrs["decimal"]
    is_match = pc.match_substring_regex(texts, _INTEGER_LIST)
    lists = texts.filter(is_match)
    if not pc.any(pc.match_substring_regex(lists, "[,;]")).as_py():
        return False
    if not all(map(is_missing_marker, texts.filter(pc.invert(is_match)).to_pylist())):
        return False
    marks = [] if _ID_NAME.search(column) else list(decimal or ",.")
    marks = [mark for mark in marks if not np.isnan(parse_number_texts(lists, mark)).any()]
    if marks and not decimal and table.attrs["separator"] != ";":
        is_list = table[column].str.contains(",").to_numpy(bool)
        reason = (
            f"may be a number or a list of tags; set decimal to {' or '.join(map(repr, marks))} "
            f"for numbers, or list {column} in tags"
        )
        raise_for_rows(table, column, is_list, reason)
    return not marks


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
    for value_type, parse_values in PARSERS.items():
        values = parse_values(table, column)
        is_valid, is_invalid = ~np.isnan(values), find_invalid_values(values, texts)
        # A few integers may be categories, as in 1, 2 and 3+, but fractions are measurements.
        has_fractions = value_type == "numbers" and (values % 1 > 0).any()
        invalid_count = is_invalid.sum()
        min_count = invalid_count if has_fractions else max(_LOW_CARDINALITY, 3 * invalid_count)
        if is_valid.sum() > min_count:
            raise_for_rows(
                table, column, is_invalid[codes], f"is invalid in a column of {value_type}"
            )
        if is_valid.any() and not is_invalid.any():
            _check_one_currency(table, column, texts)
            row_values = values[codes[is_valid[codes]]]
            scaling = Standardization.fit(row_values) if numeric_encoding == "standardize" else None
            edges, labels = (
                ([], ["any"]) if scaling else _compute_bins(row_values, bins, value_type)
            )
            categories = [] if is_valid.all() else [""]
            return ColumnEncoding(
                column,
                value_type,
                labels,
                edges,
                categories,
                sorted(NUMERIC_MISSING_VALUES),
                standardization=scaling,
            )
    return None


def _check_one_currency(table: pd.DataFrame, column: str, texts: pa.Array) -> None:
    matches = pc.extract_regex(texts, f"(?P<symbol>{CURRENCY})").drop_null()
    if len(symbols := sorted(matches.field(0).unique().to_pylist())) > 1:
        raise ValueError(
            f"{table.attrs['source']}: the column {column!r} mixes the currencies "
            f"{', '.join(symbols)}"
        )


def _get_canonical_categories(text_counts: Iterable[tuple[str, int]]) -> list[str]:
    """Return the most frequent spelling of each category, sorted, with the missing value last."""
    ordered = sorted(
        text_counts,
        key=lambda pair: (pair[1], is_normalized("NFKC", pair[0]), -len(pair[0]), pair[0]),
    )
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
