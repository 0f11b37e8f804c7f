"""Concepts, and the construction and validation of a concept tree."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gorthaur_gym.tabular.text import normalize_name

type Children = Mapping[str, Sequence[str]]  # the names of each parent's children


class Concept(NamedTuple):
    tree: str
    name: str
    parent: str | None
    depth: int  # 1 at the root
    criticality: float  # the maximum over the concept and its ancestors

    @property
    def feature(self) -> str:
        return f"{self.tree}={self.name}"


def get_name_key(name: object) -> str:
    """Return the lookup key of a tree, concept or contact. An underscore counts as a space."""
    return normalize_name(str(name).replace("_", " "), word_separator=" ")


def build_tree(
    tree: str, children: Children, criticality: Mapping[str, float]
) -> dict[str, Concept]:
    """Return the concepts of `tree` by `get_name_key`, in breadth-first order."""
    queue, concepts = [(_find_root(tree, children), Concept(tree, "", None, 0, 0.0))], {}
    for name, parent in queue:
        maximum = max(float(criticality.get(f"{tree}={name}", 0)), parent.criticality)
        concept = Concept(tree, name, parent.name or None, parent.depth + 1, maximum)
        concepts[get_name_key(name)] = concept
        queue += [(child, concept) for child in children.get(name, ())]
    if unreachable := [name for name in children if get_name_key(name) not in concepts]:
        raise ValueError(f"in the tree {tree!r}, the ancestors of {unreachable[0]!r} form a cycle")
    return concepts


def _find_root(tree: str, children: Children) -> str:
    """Validate the names in `children`, and return the only one without a parent."""
    if not isinstance(tree, str) or not tree or "=" in tree:
        raise ValueError(f"a tree name must be a non-empty string without '=', not {tree!r}")
    if not isinstance(children, Mapping):
        raise ValueError(f"the tree {tree!r} must map concepts to their children")
    child_names: set[str] = set()
    for parent, names in children.items():
        is_list = isinstance(names, list | tuple)
        if not is_list or not all(isinstance(name, str) and name for name in (parent, *names)):
            raise ValueError(f"in the tree {tree!r}, {parent!r} must have a list of names")
        for name in names:
            if name in child_names:
                raise ValueError(f"in the tree {tree!r}, {name!r} is listed twice as a child")
            child_names.add(name)
    name_by_key: dict[str, str] = {}
    for name in (*children, *sorted(child_names)):
        if (other := name_by_key.setdefault(get_name_key(name), name)) != name:
            raise ValueError(f"in the tree {tree!r}, {other!r} and {name!r} name the same concept")
    roots = [name for name in children if name not in child_names]
    if len(roots) != 1:
        raise ValueError(f"the tree {tree!r} must have one root, not {roots[:5] or 'none'}")
    return roots[0]
