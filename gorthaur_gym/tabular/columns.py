"""Lookup, parsing and validation of the columns of a `read_table` result."""

import logging
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.tabular.categories import normalize_category
from gorthaur_gym.tabular.cells import format_column
from gorthaur_gym.tabular.dates import parse_dates
from gorthaur_gym.tabular.text import is_missing_marker, normalize_name

_THOUSANDS_SEPARATORS = {".": "[, '’]", ",": "[. '’]"}  # by decimal mark
CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|BRL"
# The spellings of a missing value that databases and spreadsheets export, even among text ids.
_NULL_LITERALS = ("", "NULL", "null", "\\N", "NaN", "nan", "N/A", "n/a", "#N/A", "<NA>")
_TOTAL_LABELS = ("total", "totals", "grandtotal")


class MissingColumnError(ValueError):
    """The required `column` is absent. `column_keys` has the normalized names of the others."""

    column = ""
    column_keys: frozenset[str] = frozenset()


def as_name_list(names: str | Iterable[str]) -> list[str]:
    is_scalar = isinstance(names, str) or not isinstance(names, Iterable)
    return [str(names)] if is_scalar else list(map(str, names))


def match_name(name: str, names: Iterable[str], source: str) -> str:
    """Return the element of `names` that equals `name`, ignoring case and whitespace."""
    name_by_key = {normalize_name(candidate): candidate for candidate in names}
    if normalize_name(name) not in name_by_key:
        try:
            check_choice("column", name, name_by_key.values())
        except ValueError as error:
            missing_error = MissingColumnError(f"{source}: {error}")
            missing_error.column, missing_error.column_keys = name, frozenset(name_by_key)
            raise missing_error from None
    return name_by_key[normalize_name(name)]


def find_column(table: pd.DataFrame, name: str) -> str:
    return match_name(name, table.columns, table.attrs["source"])


def match_columns(names: str | Iterable[str], columns: Iterable[str], source: str) -> set[str]:
    """Return the `columns` in `names`. The name of a nested object selects all of its fields."""
    keys, matches = {column: normalize_name(column) for column in columns}, set()
    for name in as_name_list(names):
        key = normalize_name(name)
        found = [column for column in keys if keys[column] == key]
        found = found or [column for column in keys if keys[column].startswith(f"{key}.")]
        matches.update(found or [match_name(name, keys, source)])
    return matches


def get_concept_columns(table: pd.DataFrame, ontology: Any) -> list[str]:
    """Return the columns that are named after a tree of `ontology`, which may be None."""
    keys = {normalize_name(tree).replace("_", "") for tree in ontology.weights} if ontology else ()
    return [column for column in table if normalize_name(column).replace("_", "") in keys]


def format_row_location(table: pd.DataFrame, row_index: Any) -> str:
    """Return the location of a row in its source, such as "ratings.csv, line 7"."""
    return f"{table.attrs['source']}, {table.index.name} {table.index[row_index]}"


def factorize_column(table: pd.DataFrame, column: str) -> tuple[NDArray[Any], list[str]]:
    """Return each row's index into the distinct texts of `column`, and those texts."""
    codes, texts = factorize_to_arrow(table, column)
    return codes, texts.to_pylist()


def factorize_to_arrow(table: pd.DataFrame, column: str) -> tuple[NDArray[Any], pa.Array]:
    """Like `factorize_column`, without a Python object for each text."""
    values = table[column].array
    is_used = np.zeros(len(values.categories), bool)
    is_used[values.codes] = True
    if is_used.all():
        return values.codes, pa.array(values.categories, pa.large_string())
    codes = (is_used.cumsum(dtype=np.int32) - 1)[values.codes]
    return codes, pa.array(values.categories[is_used], pa.large_string())


def raise_for_rows(
    table: pd.DataFrame, column: str, is_invalid: NDArray[np.bool_], reason: str, hint: str = ""
) -> None:
    """Raise `ValueError` with the location and value of the first invalid row, if any.

    `reason` describes a non-empty value, and `hint` follows an empty one too.
    """
    if is_invalid.any():
        first_index, other_count = is_invalid.argmax(), np.count_nonzero(is_invalid) - 1
        text = table[column].iloc[first_index]
        message = f"{column} {text[:60]!r} {reason}" if text else f"{column} is empty"
        suffix = f" (and {other_count:,} more)" if other_count else ""
        raise ValueError(
            f"{format_row_location(table, first_index)}{suffix}: {message}{hint and f'; {hint}'}"
        )


def check_no_totals(table: pd.DataFrame, *columns: str) -> None:
    """Raise `ValueError` if the last row, and no other, has a label such as "Total"."""
    for column in columns:
        label = table[column].iloc[-1]
        is_total = normalize_name(label).rstrip(":") in _TOTAL_LABELS
        if is_total and (has_label := table[column] == label).sum() == 1:
            reason = "looks like a row of totals; remove it, or move it up if it is data"
            raise_for_rows(table, column, has_label.to_numpy(), reason)


def drop_incomplete_rows(
    table: pd.DataFrame,
    columns: Iterable[str],
    incomplete: str,
    missing_texts: dict[str, list[str]] | None = None,
) -> pd.DataFrame:
    """Return the rows that have a value in each of `columns`, and log the number of others.

    Unless `incomplete` is "skip", raise `ValueError` for a missing value instead. `missing_texts`
    replaces the default spellings of a missing value in the columns that it names.
    """
    is_incomplete, counts = np.zeros(len(table), bool), []
    for column in columns:
        values = (
            format_column(table[column])
            if table[column].dtype != "category"
            else table[column].array
        )
        texts = values.categories.astype("str")
        # Among text ids, NA and None may be ids.
        words = texts[~texts.str.fullmatch(r"[-+]?\d[\d.,]*")]
        is_numeric = len(words) < len(texts) and all(map(is_missing_marker, words))
        markers = (missing_texts or {}).get(column, words if is_numeric else _NULL_LITERALS)
        is_missing = texts.isin(markers)[values.codes]
        if incomplete != "skip":
            hint = "set incomplete to 'skip' to leave out such rows"
            raise_for_rows(table, column, is_missing, "is a missing value", hint)
        is_incomplete |= is_missing
        counts += [f"{is_missing.sum():,} without {column}"] if is_missing.any() else []
    if not counts:
        return table
    summary = f"{table.attrs['source']}: skipped {is_incomplete.sum():,} of {len(table):,} rows"
    if is_incomplete.all():
        raise ValueError(f"{summary} ({', '.join(counts)}), so none remains")
    logging.getLogger(__name__).warning("%s (%s).", summary, ", ".join(counts))
    return table[~is_incomplete]


def check_similar_ids(
    table: pd.DataFrame, column: str, distinct_ids: Iterable[str], hint: str
) -> None:
    """Raise `ValueError` for ids that differ only in case, spacing, final punctuation or ".0".

    A pair is valid if both ids are in `distinct_ids`; `hint` tells the user how to declare that.
    """
    (codes, texts), exempt_ids = factorize_column(table, column), set(distinct_ids)
    most_frequent_by_key: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable").tolist():
        text = texts[code]
        similar = most_frequent_by_key.setdefault(normalize_category(text).removesuffix(".0"), text)
        if similar != text and not {similar, text} <= exempt_ids:
            reason = f"looks like {similar!r}; use one spelling, or {hint} if they differ"
            raise_for_rows(table, column, codes == code, reason)


def get_natural_sort_key(text: str) -> tuple[str, str]:
    """Return a sort key that orders `item 2` before `item 10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), text.casefold()), text


def factorize_ids(table: pd.DataFrame, column: str) -> tuple[NDArray[np.int32], list[str]]:
    """Return each row's index into the sorted ids, and those ids. Ids are text: 007 is not 7."""
    codes, texts = factorize_column(table, column)
    if "" in texts:
        raise_for_rows(table, column, codes == texts.index(""), "")
    ids = sorted(texts, key=get_natural_sort_key)
    return pd.Index(ids).get_indexer(texts).astype(np.int32)[codes], ids


def parse_numbers(table: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Parse a column of finite numbers or of Booleans. Raise `ValueError` for any other value."""
    codes, texts = factorize_to_arrow(table, column)
    flags = pc.index_in(pc.ascii_lower(texts), pa.array(["false", "true"], texts.type))
    values = parse_distinct_numbers(table, column) if flags.null_count else np.asarray(flags, float)
    numbers = values[codes]
    raise_for_rows(table, column, np.isnan(numbers), "is not a number")
    return numbers


def parse_distinct_numbers(table: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Parse each distinct text of `column` as a number, or NaN.

    Unless `read_table` was given `decimal`, use the decimal mark that parses the most texts.
    """
    codes, texts = factorize_to_arrow(table, column)
    if decimal := table.attrs.get("decimal"):
        return parse_number_texts(texts, decimal)
    default_mark, other_mark = (",", ".") if table.attrs.get("separator") == ";" else (".", ",")
    numbers = parse_number_texts(texts, default_mark)
    has_other_mark = np.asarray(pc.match_substring_regex(texts, f"[{other_mark}．]"))
    if not has_other_mark.any():
        return numbers
    alternatives = parse_number_texts(texts, other_mark)
    extra_error_count = np.isnan(alternatives).sum() - np.isnan(numbers).sum()
    if extra_error_count == 0:  # a text such as 1,234 is valid with either mark
        is_ambiguous = has_other_mark & (abs(numbers - alternatives) > 0)
        reason = "has an ambiguous decimal or thousands separator; set decimal to '.' or ','"
        raise_for_rows(table, column, is_ambiguous[codes], reason)
    return alternatives if extra_error_count < 0 else numbers


def parse_distinct_dates(table: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Parse each distinct text of `column` as a date in Unix seconds, or NaN."""
    candidates = parse_dates(factorize_column(table, column)[1])
    check_date_order(table, column, candidates)
    return candidates[0]


def check_date_order(
    table: pd.DataFrame, column: str, candidates: list[NDArray[np.float64]]
) -> None:
    """Raise `ValueError` if the `candidates` from `parse_dates` disagree on a date."""
    is_ambiguous = (abs(np.array(candidates) - candidates[0]) > 0).any(axis=0)
    reason = "may have its day or its month first; write dates like 2024-01-31"
    raise_for_rows(table, column, is_ambiguous[factorize_to_arrow(table, column)[0]], reason)


def parse_number_texts(texts: pa.Array, decimal: str) -> NDArray[np.float64]:
    """Parse numbers with the `decimal` mark, and with an optional currency or percent sign."""
    thousands, mark = _THOUSANDS_SEPARATORS[decimal], f"[{decimal}]"
    integer_part = rf"(\d+|[1-9]\d?\d?({thousands}\d\d\d)+)"
    pattern = rf"^[-+]?({integer_part}({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?$"
    array = pc.replace_substring(texts, "−", "-")
    array = pc.replace_substring_regex(
        array, rf"^(-?)(?:{CURRENCY}) ?| ?(?:{CURRENCY}|%)$", r"\1", max_replacements=1
    )
    if not pc.all(pc.string_is_ascii(array)).as_py():
        for full_width, character in zip("０１２３４５６７８９．", "0123456789.", strict=True):
            array = pc.replace_substring(array, full_width, character)
    array = pc.if_else(pc.match_substring_regex(array, pattern), array, None)
    array = pc.replace_substring(pc.replace_substring_regex(array, thousands, ""), decimal, ".")
    numbers = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
    numbers = numbers / np.where(pc.ends_with(texts, "%"), 100, 1)
    return np.where(np.isfinite(numbers), numbers, np.nan)
