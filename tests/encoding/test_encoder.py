import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gorthaur_gym as gg
from gorthaur_gym import Encoder


def fit_feature_labels(column, name="x", **options):
    encoder = Encoder.fit(pd.DataFrame({name: column}), **options)
    return [feature.removeprefix(f"{name}=") for feature in encoder.feature_names]


def test_fit_bins_match_pandas_qcut():
    table = pd.DataFrame({"x": np.random.default_rng(0).lognormal(size=400)})
    expected = pd.get_dummies(pd.qcut(table["x"], 4)).to_numpy()
    assert (Encoder.fit(table).apply(table) == expected).all()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (range(1, 9), ["1 to 2", "3 to 4", "5 to 6", "7 to 8"]),
        ([0] * 50 + [1, 2], ["0", "1", "2"]),
        ([0] * 50 + [1, 2, 3, 4], ["0", "1 to 4"]),
        ([9] * 50 + [1, 2, 3, 4], ["1 to 4", "9"]),
        ([1.00001, 1.00002], ["1.00001", "1.00002"]),
        ([1, 2, None, "NA"], ["1", "2", "(missing)"]),
        ([1, 2, "n/a", "NULL", "?", "-", "#N/A", "\\N", "unknown"], ["1", "2", "(missing)"]),
        ([1.5, "#DIV/0!", "#VALUE!"], ["1.5", "(missing)"]),
        (["2024-01-02", "NaT", "N/A"], ["2024-01-02", "(missing)"]),
        (["None", "NA", None, "cat"], ["cat", "None", "(missing)"]),
        (["yes", "no", "NA", "N/A", "nan", "?", "-", "<NA>"], ["no", "yes", "(missing)"]),
        (["FR", "NA", "n/a", None], ["FR", "NA", "(missing)"]),
        (["fr", "na", None], ["fr", "na", "(missing)"]),
        (["EMEA", "NA", None], ["EMEA", "NA", "(missing)"]),
        (["+", "-", None], ["+", "-", "(missing)"]),
        (["n/a", "null"], ["constant"]),
        (["evening.", "evening", "ｅｖｅｎｉｎｇ", "evening,", "evening"], ["evening"]),
        (["New York", "New  York", "New York", "NewYork"], ["New York"]),
        (["women's", "women’s", "women's"], ["women's"]),
        (["A", "A+", "A-", "1 1/2", "11/2"], ["1 1/2", "11/2", "A", "A+", "A-"]),
        (["Paris", "paris ", "Paris", "PARIS"], ["Paris"]),
        (["007", "7", "8", "9", "10"], ["007", "7", "8", "9", "10"]),
        (["1", "2", "3+"], ["1", "2", "3+"]),
        ([None, None], ["constant"]),
    ],
)
def test_fit_infers_feature_labels(column, expected):
    assert fit_feature_labels(column) == expected


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.none() | st.floats(-1e30, 1e30), min_size=1, max_size=30), st.integers(2, 6))
def test_apply_is_one_hot_without_empty_bins(column, bins):
    table = pd.DataFrame({"x": column})
    encoder = Encoder.fit(table, bins=bins)
    contexts = encoder.apply(table)
    assert (contexts.sum(axis=1) == 1).all()
    assert contexts.any(axis=0).all()
    assert len(set(encoder.feature_names)) == contexts.shape[1] <= bins + 1


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]
)
def test_fit_bins_dates_independently_of_format(date_format):
    days = pd.date_range("2024-01-02", periods=40)
    expected = ["2024-01-02 to 2024-01-21", "2024-01-22 to 2024-02-10"]
    assert (
        fit_feature_labels(days.strftime(date_format), bins=2)
        == fit_feature_labels(days, bins=2)
        == expected
    )


def test_fit_rejects_ambiguous_dates():
    with pytest.raises(ValueError, match="'01/02/2024' may have its day or its month first"):
        fit_feature_labels(["01/02/2024", "03/04/2024"])


def test_fit_reports_row_of_non_numeric_value():
    with pytest.raises(ValueError, match="row 20: x 'about 5' is invalid in a column of numbers"):
        fit_feature_labels([*range(20), "about 5"])


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("email", [f"{i}@example.org" for i in range(30)]),
        ("session", [f"s{i // 3}" for i in range(6000)]),
        ("orderId", range(3000)),
        ("zip", [f"{i:05d}" for i in range(3000)]),
    ],
)
def test_fit_rejects_id_column_unless_ignored_or_categorical(name, column):
    with pytest.raises(ValueError, match=f"'{name}' looks like an id, with {len(set(column)):,}"):
        fit_feature_labels(column, name)
    assert fit_feature_labels(column, name, ignore=name.upper()) == ["constant"]
    assert len(fit_feature_labels(column, name, categorical=[name])) == len(set(column))


def test_apply_enforces_size_limit():
    table = pd.DataFrame({"id": range(100_000)})
    with pytest.raises(ValueError, match=r"100,000 rows of 100,000 features would need 9\.3 GiB"):
        Encoder.fit(table, categorical="id").apply(table)


@pytest.fixture(scope="module")
def encoder():
    table = pd.DataFrame({"city": ["Köln", "Lyon", None, "Lyon"], "age": [20, 30, 40, 50]})
    return Encoder.fit(table, bins=2)


def test_apply_encodes_unseen_rows(encoder):
    rows = pd.DataFrame({"CITY ": ["köln", "Oslo", None], "Age": [-5, 99, None], "other": 1})
    assert encoder.apply(rows).tolist() == [[1, 0, 1, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, 0, 1]]
    assert encoder.apply({"age": "30", "city": "Lyon"}).tolist() == [1, 0, 0, 1, 0]
    assert encoder.apply({"age": None, "city": None}).tolist() == [0, 0, 0, 0, 1]
    assert encoder.apply(rows[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"age": 30}, "unknown column 'city'"),
        ({"age": "old", "city": "Lyon"}, "age 'old' is invalid in a column of numbers"),
        ({"age": 30, "city": ["Lyon", "Köln"]}, "several rows as a DataFrame"),
    ],
)
def test_apply_rejects_invalid_row(encoder, row, message):
    with pytest.raises(ValueError, match=message):
        encoder.apply(row)


def test_load_restores_saved_encoder(encoder, tmp_path):
    encoder.save(tmp_path / "encoder.json")
    assert gg.Encoder.load(tmp_path / "encoder.json") == encoder


def test_load_rejects_newer_and_corrupt_files(tmp_path):
    age = {"column": "age", "kind": "numbers", "ranges": ["a", "b"], "cuts": [3], "categories": []}
    record = {"format": "gorthaur-encoder", "version": 1, "variables": [age]}
    path = tmp_path / "encoder.json"
    path.write_text(json.dumps(record))
    assert Encoder.load(path).apply({"age": 4}).tolist() == [0, 1]
    for text, message in [
        (json.dumps(record | {"version": 3}), "format version 3"),
        (json.dumps(record | {"variables": [age | {"cuts": []}]}), "corrupt"),
        ("[]", "not an encoder"),
        ("{", "cannot load an encoder from"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            Encoder.load(path)


def test_load_version_1_gives_released_contexts(tmp_path):
    """Release 0.1.0 wrote the fixture's encoder (from the first six users) and its contexts."""
    directory = Path(__file__).parent.parent / "fixtures" / "encoder-v1"
    expected = pd.read_csv(directory / "contexts.csv")
    loaded = Encoder.load(directory / "encoder.json")
    loaded.save(tmp_path / "encoder.json")
    for encoder in (loaded, Encoder.load(tmp_path / "encoder.json")):
        assert encoder.feature_names == tuple(expected.columns)
        assert encoder.apply(directory / "users.csv").tolist() == expected.to_numpy().tolist()


def test_load_expands_home_directory(encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    encoder.save(tmp_path / "encoder.json")
    assert Encoder.load("~/encoder.json") == encoder


def test_apply_normalizes_new_spellings(encoder):
    assert encoder.apply({"age": "N/A", "city": "lyon."}).tolist() == [0, 0, 0, 1, 0]
    assert encoder.apply({"age": 20, "city": "null"}).tolist() == [1, 0, 0, 0, 1]


def test_categorical_keeps_missing_markers_and_tag_lists():
    assert fit_feature_labels(["NA", "Asia", "a|b"], categorical="x") == ["Asia", "a|b", "NA"]


GENRES = ["Action", "Children's", "Comedy", "Crime", "Drama", "Film noir", "Horror", "Sci-Fi"]
TAG_FORMATS = {
    **{separator: separator.join for separator in ("|", " | ", ";", "; ", ",", ", ", "/")},
    "trailing separator": lambda tags: "".join(f"{tag}|" for tag in tags),
    "list": list,
    "tuple": tuple,
    "set": set,
    "array": np.array,
    "list of NumPy strings": lambda tags: list(np.array(tags)),
    "repr": repr,
    "JSON": json.dumps,
    "PostgreSQL": lambda tags: "{" + ",".join(f'"{t}"' if " " in t else t for t in tags) + "}",
}


@pytest.fixture(scope="module")
def tag_lists():
    """300 lists in random order, with over 100 combinations."""
    rng = np.random.default_rng(0)
    return [rng.permutation(GENRES)[: rng.integers(0, 6)].tolist() for _ in range(300)]


def build_tag_matrix(tag_lists):
    return [[*(genre in tags for genre in GENRES), not tags] for tags in tag_lists]


@pytest.mark.parametrize("format_tags", TAG_FORMATS.values(), ids=TAG_FORMATS)
def test_fit_gives_one_feature_per_tag(tag_lists, format_tags):
    table = pd.DataFrame({"x": [format_tags(tags) if tags else None for tags in tag_lists]})
    encoder = Encoder.fit(table)
    assert encoder.feature_names == tuple(f"x={name}" for name in [*GENRES, "(missing)"])
    assert encoder.apply(table).tolist() == build_tag_matrix(tag_lists)


def test_fit_reads_parquet_list_column(tag_lists, tmp_path):
    path = tmp_path / "users.parquet"
    pd.DataFrame({"x": tag_lists}).to_parquet(path)
    for source in (path, pd.read_parquet(path)):
        assert Encoder.fit(source).apply(source).tolist() == build_tag_matrix(tag_lists)


@pytest.mark.parametrize(
    "value", ["Comedy|Action", "comedy, action.", ["Comedy", "Action"], "Action|Western|Comedy"]
)
def test_apply_sets_each_known_tag(value):
    encoder = Encoder.fit(pd.DataFrame({"genres": ["Action|Comedy", "Drama"]}))
    encoder = Encoder.from_dict(json.loads(json.dumps(encoder.to_dict())))
    assert encoder.apply({"genres": value}).tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["1|2", "2", "10|1"], ["1", "2", "10"]),
        ([np.array([1, 2]), np.array([10])], ["1", "2", "10"]),
        (["a|b", "a, b", "b"], ["a", "b"]),
        (["AC/DC|Crosby, Stills", "Abba"], ["Abba", "AC/DC", "Crosby, Stills"]),
        (["FR|NA", "n/a"], ["FR", "NA", "(missing)"]),
        ([json.dumps(["Comédie", "a, b"])], ["a, b", "Comédie"]),
        (["Lyon, France", "Paris, France"], ["Lyon, France", "Paris, France"]),
        (["Yes, often", "No, never", "No"], ["No", "No, never", "Yes, often"]),
        (["AC/DC", "Abba"], ["Abba", "AC/DC"]),
        (["1/2", "2/3", "3"], ["1/2", "2/3", "3"]),
        (["Tea &amp; jam", "Oil"], ["Oil", "Tea &amp; jam"]),
        (["(0, 10]", "(10, 20]"], ["(0, 10]", "(10, 20]"]),
        (["1,05", "2,5", "5"], ["1.05", "2.5", "5"]),
    ],
)
def test_fit_splits_only_tag_lists(column, expected):
    assert fit_feature_labels(column) == expected


def test_fit_splits_at_spaces_only_in_token_seq_column():
    table = pd.DataFrame({"likes:token_seq": ["a b", "b"], "text": ["a b", "b"]})
    assert Encoder.fit(table).apply(table).tolist() == [[1, 1, 1, 0], [0, 1, 0, 1]]


def test_fit_rejects_unique_tags():
    with pytest.raises(ValueError, match="looks like an id, with 60 distinct tags in 30 rows"):
        fit_feature_labels([f"a{index}|b{index}" for index in range(30)])
