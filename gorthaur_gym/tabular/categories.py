"""Equivalent spellings of categories and of missing values."""

import re
from collections.abc import Iterable
from unicodedata import normalize

# Lowercase spellings that denote a missing value in any column.
_MISSING_VALUES = frozenset(
    {"", ".", "..", "...", "?", "??", "--", "---", "–", "—", "\\n", "(blank)", "(missing)"}
    | {"n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "(null)", "<null>"}
    | {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # spreadsheet errors
)
# These can be categories in a text column, but not among numbers or dates.
NUMERIC_MISSING_VALUES = _MISSING_VALUES | {
    *("-", "na", "nat", "nil", "none", "missing", "undefined", "unknown", "not available")
}

_CODE = re.compile(r"[A-Z]{2,5}")
_PUNCTUATION = str.maketrans("‘’“”‐–—−", "''\"\"----")
_SPACING = re.compile(r"(?<!\d)\s+|\s+(?!\d)")  # `1 1/2` is not `11/2`


def normalize_category(text: str) -> str:
    """Return a key that ignores case, spacing, typographic variants and final punctuation.

    >>> normalize_category("Late  Evening."), normalize_category("A-")
    ('lateevening', 'a-')
    """
    if not text.isascii():
        text = normalize("NFKC", text).translate(_PUNCTUATION)
    key = _SPACING.sub("", text).casefold()
    return key.rstrip(".,;") or key


def infer_missing_values(texts: Iterable[str]) -> frozenset[str]:
    """Return the lowercase spellings of a missing value in a column that contains `texts`.

    >>> "na" in infer_missing_values(["red", "NA"]), "na" in infer_missing_values(["FR", "NA"])
    (True, False)
    """
    values = {text for text in texts if text.casefold() not in NUMERIC_MISSING_VALUES}
    missing_values = set(_MISSING_VALUES)
    # In a column of codes, NA is Namibia or North America.
    if not (any(map(_CODE.fullmatch, values)) or all(len(value) == 2 for value in values)):
        missing_values.add("na")
    if "+" not in values:
        missing_values.add("-")
    return frozenset(missing_values)
