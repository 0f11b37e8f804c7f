"""Reader for a table of concepts."""

from collections import Counter

import pandas as pd

from gorthaur_gym.core.validation import check_number
from gorthaur_gym.situations.concepts import get_name_key
from gorthaur_gym.situations.table_parsing import add_row_location, parse_optional_numbers
from gorthaur_gym.tabular.categories import normalize_category
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import is_missing_marker


def read_trees(
    source: Source, encoding: str | None
) -> tuple[dict[str, dict[str, list[str]]], dict[str, float]]:
    """Return `trees` and `criticality` for `Ontology`, with the first spelling of each name."""
    table = read_table(source, ("tree", "concept", "parent"), role="concepts", encoding=encoding)
    values = parse_optional_numbers(table, "criticality", 0.0)
    trees: dict[str, dict[str, list[str]]] = {}
    definitions: dict[str, tuple[str, float]] = {}  # parent and criticality, by feature name
    spellings: dict[tuple[str, ...], str] = {}

    def get_spelling(*path: str) -> str:
        return spellings.setdefault(tuple(map(normalize_category, path)), path[-1])

    rows = zip(table["tree"], table["concept"], _get_parents(table), values, strict=True)
    for row_index, (tree, concept, parent, criticality) in enumerate(rows):
        with add_row_location(table, row_index):
            if not (tree and concept):
                raise ValueError("tree and concept must not be empty")
            check_number("criticality", criticality, 0, 1)
            tree = get_spelling(tree)
            concept, parent = get_spelling(tree, concept), get_spelling(tree, parent)
            feature = f"{tree}={concept}"
            if feature not in definitions:
                definitions[feature] = parent, criticality
                children = trees.setdefault(tree, {})
                children.setdefault(parent or concept, []).extend([concept] if parent else [])
            elif definitions[feature] != (parent, criticality):
                raise ValueError(f"{concept!r} was listed with another parent or criticality")
    return trees, {feature: value for feature, (_, value) in definitions.items() if value}


def _get_parents(table: pd.DataFrame) -> list[str]:
    """Return each row's parent, or "" if it is a missing value marker such as `NULL`."""
    trees = list(map(get_name_key, table["tree"]))
    # A marker that occurs twice in its tree is a concept, such as NA for North America.
    counts = Counter(
        (tree, get_name_key(name))
        for column in ("concept", "parent")
        for tree, name in zip(trees, table[column], strict=True)
    )
    return [
        "" if is_missing_marker(parent) and counts[tree, get_name_key(parent)] == 1 else parent
        for tree, parent in zip(trees, table["parent"], strict=True)
    ]
