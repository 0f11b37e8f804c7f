"""Cells that contain a vector of numbers, such as the embedding `[0.12, -0.5, 0.33]`."""

import re
from collections.abc import Sequence
from statistics import mode

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.tabular.columns import factorize_column, raise_for_rows
from gorthaur_gym.tabular.text import is_missing_marker

_SEPARATORS = str.maketrans(dict.fromkeys("[](){},;'\"", " "))
_MAX_MAGNITUDE = np.finfo(np.float32).max
# Without brackets, the first element needs a decimal point: `1,5` and `1 500` are not vectors.
_VECTOR_START = re.compile(r"[\[({]|[-+]?\d*\.\d+(?:[eE][-+]?\d+)?[\s,;]")


def infer_vector_length(texts: Sequence[str]) -> int:
    """Return the length of the vectors in a column's non-missing `texts`, or 0 if it has none.

    Lists of integers are tags, unless their lengths are equal and one repeats an element.

    >>> [infer_vector_length(x) for x in (["[0.5, 1]"], ["[1, 0, 0]"], ["[3, 7]", "[7, 9]"])]
    [2, 3, 0]
    """
    if 2 * sum(bool(_VECTOR_START.match(text)) for text in texts) <= len(texts):
        return 0
    vectors = [vector for vector in map(_parse_vector, texts) if len(vector)]
    lengths = list(map(len, vectors))
    if 2 * lengths.count(length := mode(lengths or [0])) <= len(texts) or length < 2:
        return 0
    has_fractions = any((vector % 1).any() for vector in vectors)
    has_repeats = len(set(lengths)) == 1 and any(len(set(vector)) < length for vector in vectors)
    return length if has_fractions or has_repeats else 0


def parse_vectors(table: pd.DataFrame, column: str, length: int) -> NDArray[np.float32]:
    """Return a matrix with each row's vector, or with NaN if it is missing."""
    codes, texts = factorize_column(table, column)
    vectors = np.full((len(texts), length), np.nan, np.float32)
    is_invalid = np.zeros(len(texts), bool)
    for index, text in enumerate(texts):
        if len(vector := _parse_vector(text)) == length:
            vectors[index] = vector
        else:
            is_invalid[index] = not is_missing_marker(text.strip("[]"))
    raise_for_rows(table, column, is_invalid[codes], f"is not a vector of {length:,} numbers")
    return vectors[codes]


def _parse_vector(text: str) -> NDArray[np.float64]:
    """Return the elements of `text`, or no elements if one is not a finite `float32`."""
    try:
        vector = np.array(text.translate(_SEPARATORS).split(), float)
    except ValueError:
        return np.empty(0)
    return vector if (abs(vector) <= _MAX_MAGNITUDE).all() else np.empty(0)
