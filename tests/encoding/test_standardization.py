"""`numeric_encoding="standardize"`."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore

from gorthaur_gym import Encoder
from gorthaur_gym.encoding.standardization import Standardization


def fit_encoder(table):
    return Encoder.fit(table, numeric_encoding="standardize")


def test_standardize_matches_scipy_in_dimension_order():
    values = np.random.default_rng(0).normal(size=(200, 12)) * 10.0 ** np.arange(-6, 6)
    table = pd.DataFrame(values).add_prefix("e")
    encoder = fit_encoder(table)
    contexts = encoder.apply(table)
    assert (encoder.feature_names, contexts.dtype) == (tuple(table), np.float32)
    np.testing.assert_allclose(contexts, zscore(values), atol=1e-6)


def test_standardize_encodes_missing_constant_date_and_text_columns():
    table = pd.DataFrame(
        {
            "age": [20, None, 40],
            "city": ["a", "b", "a"],
            "constant": [0.1] * 3,
            "day": ["2024-01-01", "2024-01-02", "2024-01-03"],
        }
    )
    encoder = fit_encoder(table)
    assert encoder.feature_names == ("age", "age=(missing)", "city=a", "city=b", "constant", "day")
    expected = [[-1, 0, 1, 0, 0, -(1.5**0.5)], [0, 1, 0, 1, 0, 0], [1, 0, 1, 0, 0, 1.5**0.5]]
    np.testing.assert_allclose(encoder.apply(table), expected, atol=1e-6)
    row = {"age": 50, "city": "c", "constant": 7, "day": None}
    assert encoder.apply(row).tolist() == [2, 0, 0, 0, 0, 0]


def test_standardize_limits_effect_of_outlier():
    table = pd.DataFrame({"x": np.r_[np.random.default_rng(0).normal(size=999), 1e300]})
    contexts = fit_encoder(table).apply(table)
    assert contexts[:-1].std() > 0.8
    assert contexts[:-1].max() < contexts[-1, 0] < 20


def test_standardize_keeps_rare_values():
    table = pd.DataFrame({"x": [0] * 999 + [5]})
    np.testing.assert_allclose(fit_encoder(table).apply(table), zscore(table), atol=1e-5)


def test_load_restores_standardization(tmp_path):
    encoder = fit_encoder(pd.DataFrame({"x": [1, 2, 4]}))
    encoder.save(tmp_path / "encoder.json")
    assert Encoder.load(tmp_path / "encoder.json") == encoder
    record = encoder.to_dict()
    record["variables"][0]["standardization"]["standard_deviation"] = 0
    with pytest.raises(ValueError, match="corrupt"):
        Encoder.from_dict(record)


def test_fit_rejects_unknown_numeric_encoding():
    with pytest.raises(ValueError, match="did you mean standardize"):
        Encoder.fit(pd.DataFrame({"x": [1]}), numeric_encoding="standardise")


@pytest.mark.parametrize(
    ("ordinary_values", "outlier_count"),
    [(np.arange(10.0), 1), (np.linspace(-1, 1, 500), 25), (np.arange(500) < 3, 1)],
    ids=["short", "frequent", "sparse"],
)
def test_sentinel_does_not_compress_other_values(ordinary_values, outlier_count):
    values = np.r_[ordinary_values, np.full(outlier_count, 99999.0)]
    scores = Standardization.fit(values).apply(values)
    assert np.ptp(scores[:-outlier_count]) > 0.9
