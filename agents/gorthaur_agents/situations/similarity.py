"""Extraction of the situation from a context, and its similarity to the stored cases."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.context_index import allocate_table
from gorthaur_gym.compiled import Round, kernel
from gorthaur_gym.compiled.round import Floats, Ints, hash_context, remove_feature_from_hash
from gorthaur_gym.situations.ontology import Ontology

SEARCHED_CASE_COUNT = 4096  # bounds the time that a new situation takes
_NO_CONCEPT = -1


class Trees(NamedTuple):
    """An ontology's concepts by index, parents first. With no ontology there are none."""

    feature_concepts: Ints
    roots: Ints
    concept_trees: Ints
    parents: Ints
    depths: Ints
    weights: Floats
    criticalities: Floats

    @classmethod
    def create(cls, ontology: Ontology | None, n_features: int) -> Trees:
        concepts, weights = (ontology.concepts, ontology.weights) if ontology else ((), {})
        columns = ontology.feature_concepts if ontology else (None,) * n_features
        if len(columns) != n_features:
            raise ValueError(
                f"the ontology names {len(columns):,} features but contexts have {n_features:,}; "
                "tie it to their names with ontology.with_features(names)"
            )
        concept_indices = {(concept.tree, concept.name): n for n, concept in enumerate(concepts)}
        tree_indices = {tree: n for n, tree in enumerate(weights)}

        def to_array(values: Any) -> Ints:
            return np.fromiter(values, np.int64)

        return cls(
            to_array(
                concept_indices[column.tree, column.name] if column else _NO_CONCEPT
                for column in columns
            ),
            to_array(n for n, concept in enumerate(concepts) if concept.parent is None),
            to_array(tree_indices[concept.tree] for concept in concepts),
            to_array(
                concept_indices.get((concept.tree, concept.parent or ""), _NO_CONCEPT)
                for concept in concepts
            ),
            to_array(concept.depth for concept in concepts),
            np.fromiter(weights.values(), float),
            np.array([concept.criticality for concept in concepts], float),
        )


class Situations(NamedTuple):
    """Each case's situation: one concept per tree or, with no ontology, its active features."""

    trees: Trees
    concepts: NDArray[np.uint32]  # [tree, case]
    has_feature: NDArray[np.int8]  # [feature, case]
    sizes: NDArray[np.float32]  # how many features each case has
    # Scratch buffers.
    current: NDArray[np.uint32]  # the concepts of the last context
    common_depths: Ints
    concept_similarities: Floats  # of each concept to the current one of its tree
    overlaps: NDArray[np.float32]
    similarities: Floats  # of each searched case to the current situation

    @classmethod
    def create(cls, ontology: Ontology | None, n_features: int, case_count: int) -> Situations:
        trees = Trees.create(ontology, n_features)
        tree_count, concept_count = len(trees.roots), len(trees.parents)
        return cls(
            trees,
            allocate_table((tree_count, case_count), np.uint32),
            allocate_table((0 if ontology else n_features, case_count), np.int8),
            allocate_table((case_count,), np.float32),
            np.zeros(tree_count, np.uint32),
            np.zeros(concept_count, np.int64),
            np.zeros(concept_count),
            np.zeros(SEARCHED_CASE_COUNT, np.float32),
            np.zeros(SEARCHED_CASE_COUNT),
        )


@kernel
def read_situation(situations: Situations, round_input: Round) -> Any:
    """Store each tree's deepest active concept, or its root. Return the situation's hash."""
    trees, current = situations.trees, situations.current
    if len(current) == 0:
        return _hash_active_features(round_input)
    for tree in range(len(current)):
        current[tree] = trees.roots[tree]
    for index in range(len(round_input.features) - 1):  # the last is the intercept
        concept = trees.feature_concepts[round_input.features[index]]
        if concept != _NO_CONCEPT and round_input.values[index] > 0:
            tree = trees.concept_trees[concept]
            if trees.depths[concept] > trees.depths[current[tree]]:
                current[tree] = concept
    return hash_context(current)


@kernel
def _hash_active_features(round_input: Round) -> Any:
    """Return the hash of the binary context that is 1 where this one is positive."""
    key = hash_context(round_input.features)
    for index in range(len(round_input.features)):
        if round_input.values[index] < 0:
            key = remove_feature_from_hash(key, round_input.features[index])
    return key


@kernel
def compute_criticality(situations: Situations) -> float:
    """Return the criticality of the current situation."""
    max_criticality = 0.0
    for tree in range(len(situations.current)):
        max_criticality = max(
            max_criticality, situations.trees.criticalities[situations.current[tree]]
        )
    return max_criticality


@kernel
def store_situation(situations: Situations, round_input: Round, case: int) -> None:
    """Store the current situation as that of `case`."""
    for tree in range(len(situations.current)):
        situations.concepts[tree, case] = situations.current[tree]
    if len(situations.has_feature):
        for feature in range(len(situations.has_feature)):
            if situations.has_feature[feature, case]:  # a write would take a page of memory
                situations.has_feature[feature, case] = 0
        situations.sizes[case] = 0
        for index in range(len(round_input.features) - 1):
            if round_input.values[index] > 0:
                situations.has_feature[round_input.features[index], case] = 1
                situations.sizes[case] += 1


@kernel
def write_similarities(situations: Situations, round_input: Round, start: int, stop: int) -> None:
    """Write the similarity of the cases from `start` to `stop` to the current situation."""
    if len(situations.current):
        _compare_concepts(situations, start, stop)
    else:
        _compare_features(situations, round_input, start, stop)


@kernel
def _compare_concepts(situations: Situations, start: int, stop: int) -> None:
    """Wu and Palmer: 2·depth(lowest common ancestor) / (depth₁ + depth₂), summed with weights."""
    trees, common = situations.trees, situations.common_depths
    for concept in range(len(common)):
        common[concept] = 0
    for tree in range(len(situations.current)):
        ancestor = np.int64(situations.current[tree])
        while ancestor != _NO_CONCEPT:
            common[ancestor] = trees.depths[ancestor]
            ancestor = trees.parents[ancestor]
    for concept in range(len(common)):
        if common[concept] == 0:
            common[concept] = common[trees.parents[concept]]
        tree = trees.concept_trees[concept]
        both_depths = trees.depths[concept] + trees.depths[situations.current[tree]]
        situations.concept_similarities[concept] = (
            trees.weights[tree] * 2 * common[concept] / both_depths
        )
    for case in range(stop - start):
        total = 0.0
        for tree in range(len(situations.current)):
            total += situations.concept_similarities[situations.concepts[tree, start + case]]
        situations.similarities[case] = total


@kernel
def _compare_features(situations: Situations, round_input: Round, start: int, stop: int) -> None:
    """Write the Jaccard similarity of the active features."""
    overlaps, sizes, size = situations.overlaps, situations.sizes[start:stop], 0
    for case in range(stop - start):
        overlaps[case] = 0
    for index in range(len(round_input.features) - 1):
        if round_input.values[index] > 0:
            size += 1
            has_feature = situations.has_feature[round_input.features[index]][start:stop]
            for case in range(stop - start):
                overlaps[case] += np.float32(has_feature[case])
    for case in range(stop - start):
        union_size = size + sizes[case] - overlaps[case]
        situations.similarities[case] = overlaps[case] / max(union_size, 1.0)
