"""Concept trees, and the similarity and criticality of situations."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_choice, check_number
from gorthaur_gym.situations.concepts import Children, Concept, build_tree, get_name_key

if TYPE_CHECKING:
    from gorthaur_gym.tabular.reading import Source

# A concept name by tree name. An omitted tree defaults to its root.
Situation = Mapping[str, str]

_CRITICALITY_THRESHOLD = 0.5
_FORMAT_VERSION = 1
_MISSING_LABELS = ("", "(missing)")  # `Encoder` labels a missing value "(missing)"


class Ontology:
    """Concept trees, and the mapping from context features to their concepts.

    A situation maps tree names to concept names, in any case. In a context, a tree with no active
    feature takes its root, and one with several takes the deepest.

    Args:
        trees: For each tree, the children of each non-leaf concept.
        criticality: A value from 0 to 1, by "tree=concept". Descendants inherit it.
        weights: The weight of each tree in `similarity`. Default: 1.
        features: The feature names of a context; "tree=concept", in any case, denotes a concept.
            Default: one feature per non-root concept.

    >>> places = {"anywhere": ["work", "home"], "work": ["office", "lab"]}
    >>> ontology = Ontology({"location": places}, criticality={"location=work": 0.5})
    >>> round(ontology.similarity({"location": "office"}, {"location": "lab"}), 3)
    0.667
    >>> ontology.criticality({"location": "lab"})
    0.5
    """

    def __init__(
        self,
        trees: Mapping[str, Children],
        *,
        criticality: Mapping[str, float] | None = None,
        weights: Mapping[str, float] | None = None,
        features: Iterable[str] | None = None,
    ) -> None:
        if not isinstance(trees, Mapping) or not trees:
            raise ValueError("trees must contain at least one tree: {tree: {concept: children}}")
        criticality, weights = dict(criticality or {}), dict(weights or {})
        for feature, value in criticality.items():
            check_number(f"the criticality of {feature}", value, 0, 1)
        for tree, weight in weights.items():
            check_choice("tree", tree, trees)
            check_number(f"the weight of {tree}", weight)

        self._trees = {
            get_name_key(tree): build_tree(tree, trees[tree], criticality) for tree in trees
        }
        if len(self._trees) < len(trees):
            raise ValueError(f"two of the trees {list(trees)} have the same name")
        self.weights = {tree: float(weights.get(tree, 1)) for tree in trees}
        # Parents precede their children.
        self.concepts = tuple(concept for tree in self._trees.values() for concept in tree.values())
        concept_features = {concept.feature for concept in self.concepts}
        for feature in criticality.keys() - concept_features:
            check_choice("concept", feature, concept_features)
        if features is None:
            features = [concept.feature for concept in self.concepts if concept.parent]
        self.features = tuple(map(str, features))
        # The concept that each feature denotes, or None.
        self.feature_concepts = tuple(map(self._parse_feature, self.features))
        if not any(self.feature_concepts):
            example = self.concepts[-1].feature
            raise ValueError(f"no feature names a concept; expected a name such as {example!r}")
        self._feature_indices = {
            concept: index for index, concept in enumerate(self.feature_concepts)
        }
        self._arguments: dict[str, Any] = {
            "trees": {
                tree: {parent: list(names) for parent, names in children.items()}
                for tree, children in trees.items()
            },
            "criticality": {name: float(criticality[name]) for name in sorted(criticality)},
            "weights": dict(self.weights),
            "features": list(self.features),
        }

    @classmethod
    def from_file(
        cls,
        table: "Source",
        *,
        weights: Mapping[str, float] | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Read a table with one row per concept.

        Args:
            table: A file or DataFrame with `tree`, `concept`, `parent` and optional `criticality`.
            weights: The weight of each tree in `similarity`. Default: 1.
            encoding: The codec of a text file that is neither Unicode nor Windows-1252.

        Returns:
            The ontology.

        Raises:
            ValueError: If a row is invalid, or the rows do not form trees.
        """
        from gorthaur_gym.situations.concept_table import read_trees  # imports pandas

        trees, criticality = read_trees(table, encoding)
        return cls(trees, criticality=criticality, weights=weights)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Deserialize an ontology.

        Args:
            stored: A result of `to_dict`.

        Returns:
            The ontology.

        Raises:
            ValueError: If `stored` has another format version.
        """
        arguments = dict(stored)
        if (version := arguments.pop("version", None)) != _FORMAT_VERSION:
            raise ValueError(f"cannot read ontology version {version!r}, only {_FORMAT_VERSION}")
        return cls(dict(arguments.pop("trees")), **arguments)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the ontology.

        Returns:
            A JSON-serializable record for `from_dict`.
        """
        arguments = deepcopy(self._arguments)
        # Trees are stored as pairs, since their order matters and JSON objects are unordered.
        trees = [list(pair) for pair in arguments.pop("trees").items()]
        return {"version": _FORMAT_VERSION, "trees": trees, **arguments}

    def with_features(self, features: Iterable[str]) -> Self:
        """Map the concepts to other contexts.

        Args:
            features: The feature names of those contexts.

        Returns:
            A copy with these `features`.

        Raises:
            ValueError: If no feature names a concept, or one names an unknown concept.
        """
        return self.from_dict(self.to_dict() | {"features": features})

    def get_concept(self, tree: str, name: str | None = None) -> Concept:
        """Look up a concept, ignoring case.

        Args:
            tree: The name of its tree.
            name: Its name, or None for the root.

        Returns:
            The concept, with its parent, depth and criticality.

        Raises:
            ValueError: If a tree or a concept is unknown.
        """
        if get_name_key(tree) not in self._trees:
            check_choice("tree", tree, self.weights)
        concepts = self._trees[get_name_key(tree)]
        if name is None:
            return next(iter(concepts.values()))
        if get_name_key(name) not in concepts:
            check_choice(f"{tree} concept", name, [concept.name for concept in concepts.values()])
        return concepts[get_name_key(name)]

    def get_path_to_root(self, concept: Concept) -> list[Concept]:
        """List the ancestors of a concept.

        Args:
            concept: A result of `get_concept`.

        Returns:
            `concept` and its ancestors, ending with the root.
        """
        path = [concept]
        while path[-1].parent is not None:
            path.append(self.get_concept(concept.tree, path[-1].parent))
        return path

    def similarity(self, first: Situation, second: Situation) -> float:
        """Compare two situations.

        Args:
            first: A concept name by tree name. An omitted tree has its root.
            second: The other situation.

        Returns:
            The weighted sum over the trees of the Wu–Palmer similarity.

        Raises:
            ValueError: If a tree or a concept is unknown.
        """
        total = 0.0
        for left, right in zip(self._get_concepts(first), self._get_concepts(second), strict=True):
            common_depth = len({*self.get_path_to_root(left)} & {*self.get_path_to_root(right)})
            total += self.weights[left.tree] * 2 * common_depth / (left.depth + right.depth)
        return total

    def criticality(self, situation: Situation) -> float:
        """Compute the criticality of a situation.

        Args:
            situation: A concept name by tree name. An omitted tree has its root.

        Returns:
            The maximum over its concepts, from 0 to 1.

        Raises:
            ValueError: If a tree or a concept is unknown.
        """
        return max(concept.criticality for concept in self._get_concepts(situation))

    def get_critical_mask(self, contexts: NDArray[np.int8]) -> NDArray[np.bool_]:
        """Find the critical contexts.

        Args:
            contexts: A matrix with a column for each of `features`.

        Returns:
            A mask of the rows whose criticality is at least 0.5.
        """
        is_critical = [
            concept is not None and concept.criticality >= _CRITICALITY_THRESHOLD
            for concept in self.feature_concepts
        ]
        has_critical_root = self.criticality({}) >= _CRITICALITY_THRESHOLD
        return (contexts[:, is_critical].sum(axis=1) > 0) | has_critical_root

    def encode(self, situation: Situation) -> NDArray[np.int8]:
        """Encode a situation. A concept without a feature sets that of its nearest ancestor.

        Args:
            situation: A concept name by tree name. An omitted tree has its root.

        Returns:
            A binary context, with an element for each of `features`.

        Raises:
            ValueError: If a tree or a concept is unknown.
        """
        context = np.zeros(len(self.features), np.int8)
        for concept in self._get_concepts(situation):
            for ancestor in self.get_path_to_root(concept):
                if ancestor in self._feature_indices:
                    context[self._feature_indices[ancestor]] = 1
                    break
        return context

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ontology) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.concepts)

    def __repr__(self) -> str:
        return f"Ontology({', '.join(f'{k}={v!r}' for k, v in self._arguments.items())})"

    def _get_concepts(self, situation: Situation) -> list[Concept]:
        by_tree = {
            get_name_key(tree): self.get_concept(tree, name) for tree, name in situation.items()
        }
        return [by_tree.get(tree) or self.get_concept(tree) for tree in self._trees]

    def _parse_feature(self, feature: str) -> Concept | None:
        tree, _, name = feature.partition("=")
        is_concept = get_name_key(tree) in self._trees and name not in _MISSING_LABELS
        return self.get_concept(tree, name) if is_concept else None
