"""Normalization of cell text and names. Does not import pandas or Arrow."""

import unicodedata

from gorthaur_gym.tabular.categories import NUMERIC_MISSING_VALUES


def is_missing_marker(text: str) -> bool:
    """Return whether `text` denotes a missing value, as `NA`, `null` and `?` do."""
    return text.casefold() in NUMERIC_MISSING_VALUES


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC, stripped, with no-break spaces replaced by spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ").strip()


def normalize_name(name: object, word_separator: str = "") -> str:
    """Return the lookup key of `name`: its case-folded words, joined by `word_separator`."""
    return word_separator.join(normalize_text(str(name)).split()).casefold()
