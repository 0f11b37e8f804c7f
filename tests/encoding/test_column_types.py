"""Integer tags, prices and vectors, and the error that lists invalid columns."""

import json

import numpy as np
import pandas as pd
import pytest

from gorthaur_gym import Dataset, Encoder


def fit_features(column, **options):
    return Encoder.fit(pd.DataFrame({"x": column}), **options).feature_names


def test_fit_requires_option_for_numbers_or_tags(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text('x,y\n11,\n"11,24",\n"3,57",\n')
    with pytest.raises(ValueError, match=r"line 3 .* '11,24' .* decimal to ',' .* list x in tags"):
        Encoder.fit(path)
    assert Encoder.fit(path, decimal=",").feature_names == ("x=3.57", "x=11", "x=11.24")
    assert Encoder.fit(path, tags="x").apply(path).tolist() == [
        [0, 1, 0, 0],
        [0, 1, 1, 0],
        [1, 0, 0, 1],
    ]
    path.write_text("x;y\n11;\n11,24;\n")
    assert Encoder.fit(path).feature_names == ("x=11", "x=11.24")


@pytest.mark.parametrize("cell", ["3,11,24", "3;11;24", "3, 11, 24"])
def test_fit_reads_integer_lists_that_are_not_numbers_as_tags(cell):
    assert fit_features(["11", cell, None]) == ("x=3", "x=11", "x=24", "x=(missing)")


def test_tags_option_overrides_inference():
    assert fit_features(["Bars, Food", "Pubs"], tags="x") == ("x=Bars", "x=Food", "x=Pubs")


@pytest.mark.parametrize("price", ["$3.50", "3.50 €", "US$ 3.50", "3.50 USD", "£3.5", "350%"])
def test_fit_reads_price_as_number(price):
    assert fit_features(["2", price, "12.25"], bins=2) == ("x=2 to 3.5", "x=12.25")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["$3.50", "€4.00"], r"mixes the currencies \$, €"),
        (["2.5", "3", "3.50 each"], "'3.50 each' is invalid in a column of numbers"),
        (["[0.5, 1]", "[0.5, 2]", "[1.5]"], r"row 2: x '\[1.5\]' is not a vector of 2 numbers"),
    ],
)
def test_fit_rejects_inconsistent_column(column, message):
    with pytest.raises(ValueError, match=message):
        fit_features(column)


def test_fit_keeps_price_levels_and_thousands_separators():
    assert fit_features(["$", "$$"]) == ("x=$", "x=$$")
    assert fit_features(["1.234,5", "2.000,25"]) == ("x=1234", "x=2000")


@pytest.mark.parametrize("suffix", ["", "csv", "parquet", "jsonl"])
@pytest.mark.parametrize("length", [384, 1536])
def test_from_ratings_reads_vectors_as_real_features(tmp_path, suffix, length):
    vectors = np.random.default_rng(0).normal(size=(30, length)).astype(np.float32)
    items = pd.DataFrame({"item": range(30), "embedding": list(vectors)})
    path = tmp_path / f"items.{suffix}"
    if suffix == "csv":
        items.assign(embedding=vectors.tolist()).to_csv(path)
    elif suffix == "jsonl":
        items.to_json(path, orient="records", lines=True)
    elif suffix:
        items.to_parquet(path)
    ratings = pd.DataFrame({"user": 1, "item": range(30)})
    dataset = Dataset.from_ratings(ratings, items=path if suffix else items)
    np.testing.assert_allclose(dataset.arm_features, vectors, atol=1e-9)
    assert dataset.arm_categories is None


def test_saved_encoder_applies_vectors():
    encoder = Encoder.fit(pd.DataFrame({"x": [[0.5, -1], None, [2, 3]]}))
    encoder = Encoder.from_dict(json.loads(json.dumps(encoder.to_dict())))
    assert (encoder.context_type, encoder.feature_names) == (
        "real",
        ("x[0]", "x[1]", "x=(missing)"),
    )
    assert encoder.apply({"x": np.array([4, 0.25])}).tolist() == [4, 0.25, 0]
    assert encoder.apply({"x": None}).tolist() == [0, 0, 1]


def test_from_ratings_lists_invalid_columns_of_all_tables():
    ids = [f"id{index}" for index in range(30)]
    ratings = pd.DataFrame({"user": ids, "item": ids})
    users = pd.DataFrame({"user": ids, "email": ids})
    items = pd.DataFrame({"item": ids, "sku": ids, "image url": ids, "size": 1})
    with pytest.raises(
        ValueError, match="--ignore email --ignore 'image url' --ignore sku"
    ) as error:
        Dataset.from_ratings(ratings, users, items)
    assert str(error.value).count("looks like an id") == 3
