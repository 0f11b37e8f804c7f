import json

import numpy as np
import pytest

from gorthaur_gym.situations import Ontology, builtin_ontology

TREES = {
    "location": {"anywhere": ["work", "home"], "work": ["office", "lab"], "lab": ["clean room"]},
    "social": {"anyone": ["client", "friend"]},
}
CSV_TEXT = """tree,concept,parent,criticality
location,anywhere,,
location,work,anywhere,0.5
location,home,anywhere,
location,office,work,
location,lab,work,
location,clean room,lab,
social,anyone,,
social,client,anyone,
social,friend,anyone,
"""


def load_ontology(tmp_path, text):
    (tmp_path / "concepts.csv").write_text(text, encoding="utf-8")
    return Ontology.from_file(tmp_path / "concepts.csv")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("office", "office", 1),
        ("office", "lab", 2 * 2 / (3 + 3)),
        ("office", "clean room", 2 * 2 / (3 + 4)),
        ("clean room", "lab", 2 * 3 / (4 + 3)),
        ("clean room", "home", 2 * 1 / (4 + 2)),
        ("anywhere", "office", 2 * 1 / (1 + 3)),
    ],
)
def test_similarity_matches_wu_palmer_formula(first, second, expected):
    ontology = Ontology({"location": TREES["location"]})
    similarity = ontology.similarity({"location": first}, {"location": second})
    assert similarity == pytest.approx(expected)


def test_similarity_weights_trees_and_defaults_to_roots():
    ontology = Ontology(TREES, weights={"location": 3})
    first, second = {"location": "office", "social": "client"}, {"location": "lab"}
    assert ontology.similarity(first, second) == pytest.approx(3 * 4 / 6 + 2 / 3)


def test_criticality_is_maximum_over_ancestors_and_trees():
    ontology = Ontology(TREES, criticality={"location=work": 0.5, "social=client": 0.8})
    assert ontology.criticality({"location": "clean room", "social": "friend"}) == 0.5
    assert ontology.criticality({"location": "clean room", "social": "client"}) == 0.8
    assert ontology.criticality({"location": "home"}) == 0


def test_critical_mask_ignores_missing_value_feature():
    features = ["location=lab", "location=(missing)", "social=client"]
    criticality = {"location=work": 0.5, "social=client": 0.4}
    ontology = Ontology(TREES, criticality=criticality, features=features)
    assert ontology.get_critical_mask(np.eye(3, dtype=np.int8)).tolist() == [True, False, False]


def test_encode_falls_back_to_ancestor_feature():
    ontology = Ontology(TREES).with_features(["age=30", "Location=Work", "social=client"])
    assert ontology.encode({"location": "Clean_Room", "social": "friend"}).tolist() == [0, 1, 0]


def test_from_dict_restores_json_with_sorted_keys():
    ontology = builtin_ontology().with_features(["social=client", "other"])
    record = json.loads(json.dumps(ontology.to_dict(), sort_keys=True))
    assert Ontology.from_dict(record) == ontology
    with pytest.raises(ValueError, match="version 2"):
        Ontology.from_dict(ontology.to_dict() | {"version": 2})


@pytest.mark.parametrize(
    ("trees", "options", "message"),
    [
        ({}, {}, "at least one tree"),
        ({"t": {"a": ["b"], "c": ["d"]}}, {}, "one root"),
        ({"t": {"a": ["b"], "c": ["d"], "d": ["c"]}}, {}, "cycle"),
        ({"t": {"a": ["b", "c"], "b": ["c"]}}, {}, "twice"),
        ({"t": {"a": ["b", "B"]}}, {}, "name the same concept"),
        ({"t": {"a": "b"}}, {}, "list of names"),
        (TREES, {"criticality": {"social=clients": 1}}, "did you mean social=client"),
        (TREES, {"criticality": {"social=client": 2}}, "at most 1"),
        (TREES, {"weights": {"time": 1}}, "unknown tree"),
        (TREES, {"features": ["location=ofice"]}, "did you mean office"),
        (TREES, {"features": ["age=30"]}, "no feature names a concept"),
    ],
)
def test_ontology_rejects_invalid_arguments(trees, options, message):
    with pytest.raises(ValueError, match=message):
        Ontology(trees, **options)


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        "\ufeffMy concepts\n\n" + CSV_TEXT.replace("tree,concept", "Tree, Concept") + "\n,,,\n",
        CSV_TEXT.replace(",", ";").replace("0.5", "0,5").replace("criticality", "CRITICALITY"),
        CSV_TEXT.replace("location,office,work", "Location,office, Work")
        + "social,Client,anyone,\n",
        CSV_TEXT.replace("location,anywhere,,\n", ""),
    ],
)
def test_from_file_accepts_format_variants(tmp_path, text):
    assert load_ontology(tmp_path, text) == Ontology(TREES, criticality={"location=work": 0.5})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("location,lab,home,", "line 11: 'lab' was listed with another parent"),
        ("location,,home,", "line 11: tree and concept must not be empty"),
        ("location,attic,home,3", "line 11: criticality"),
        ("location,attic,home,high", "line 11.*not a number"),
        ("location,attic,hom,", "one root"),
    ],
)
def test_from_file_rejects_invalid_row(tmp_path, row, message):
    with pytest.raises(ValueError, match=message):
        load_ontology(tmp_path, CSV_TEXT + row)


@pytest.mark.parametrize("marker", ["NULL", "NA", "-", "\\N"])
def test_from_file_reads_missing_value_markers(tmp_path, marker):
    (tmp_path / "trees.csv").write_text(
        "tree,concept,parent,criticality\n"
        f"region,world,{marker},{marker}\nregion,EU,world,0.5\n"
        "country,US,NA,0\ncountry,CA,NA,0\n"
    )
    ontology = Ontology.from_file(tmp_path / "trees.csv")
    assert [ontology.get_concept(tree).name for tree in ("region", "country")] == ["world", "NA"]


def test_from_file_merges_spellings_of_tree_name(tmp_path):
    (tmp_path / "trees.csv").write_text("tree,concept,parent\ncity,a,all\nCity.,b,all\n")
    assert list(Ontology.from_file(tmp_path / "trees.csv").weights) == ["city"]
