"""Matching and formatting of lists of names."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.tabular.categories import normalize_category


def match_names(names: Sequence[str], known_names: Sequence[str]) -> NDArray[np.intp]:
    """Return each name's index in `known_names`, or -1 if it has no unique match.

    An exact match takes precedence over one by `normalize_category`.

    >>> match_names(["tea", "Jam.", "oil"], ["jam", "Tea", "tea"]).tolist()
    [2, 0, -1]
    """
    indices = np.full(len(names), -1)
    for normalize in (str, normalize_category):
        index_by_key: dict[str, int] = {}
        for index, key in enumerate(map(normalize, known_names)):
            index_by_key[key] = -1 if not key or key in index_by_key else index
        for index in np.flatnonzero(indices < 0).tolist():
            indices[index] = index_by_key.get(normalize(names[index]), -1)
    return indices


def make_unique_titles(ids: Sequence[str], titles: Sequence[str]) -> list[str]:
    """Return `titles`, with the id appended to a duplicate and in place of an empty one."""
    pairs = [(id_, title or id_) for id_, title in zip(ids, titles, strict=True)]
    counts = Counter(title for _, title in pairs)
    return [title if counts[title] == 1 else f"{title} ({id_})" for id_, title in pairs]


def format_names(names: Sequence[str], limit: int = 5) -> str:
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix
