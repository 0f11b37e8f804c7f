"""The categories, timestamps and real contexts of a `Dataset`."""

from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from gorthaur_gym import Dataset

BASE = Dataset([[1, 0], [0, 1]], [[1.0, 0.0, 0.5], [0.0, 1.0, 0.5]])


@pytest.mark.parametrize(
    "timestamps",
    [
        [0, 86_400],
        np.array([0, 86_400], object),
        np.array(["1970-01-01", "1970-01-02"], "datetime64[D]"),
        [date(1970, 1, 1), date(1970, 1, 2)],
        [datetime(1970, 1, 1), datetime(1970, 1, 2)],
        pd.Series(pd.to_datetime(["1970-01-01 01:00+01:00", "1970-01-02 01:00+01:00"])),
    ],
)
def test_dataset_stores_timestamps_as_read_only_seconds(timestamps):
    stored = replace(BASE, timestamps=timestamps).timestamps
    assert (stored.tolist(), stored.dtype, stored.flags.writeable) == ([0, 86_400], float, False)


def test_dataset_stores_sparse_categories_as_dense():
    dataset = replace(BASE, arm_categories=csr_array(np.eye(3, 2)))
    assert dataset.arm_categories.tolist() == [[1, 0], [0, 1], [0, 0]]
    assert dataset.category_names == ("category 0", "category 1")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"timestamps": [1, 2, 3]}, r"timestamps must have shape \(2,\)"),
        ({"arm_timestamps": [1, 2]}, r"arm_timestamps must have shape \(3,\)"),
        ({"timestamps": [1, np.nan]}, "missing or infinite value at index 1"),
        ({"timestamps": [None, datetime(2024, 1, 1)]}, "missing or infinite value at index 0"),
        ({"timestamps": ["a", "b"]}, "numbers or datetimes"),
        ({"arm_categories": np.eye(2)}, "3 rows"),
        ({"arm_categories": 2 * np.eye(3)}, "arm_categories"),
        ({"arm_categories": np.eye(3), "category_names": ["a"]}, "3 names"),
        ({"category_names": ["a"]}, "requires arm_categories"),
    ],
)
def test_dataset_rejects_invalid_field(fields, message):
    with pytest.raises(ValueError, match=message):
        replace(BASE, **fields)


def test_checksum_is_stable_without_optional_fields():
    assert BASE.checksum.startswith("8c40a6a78d31b244")


def test_checksum_depends_on_optional_fields():
    variants = [
        {},
        {"contexts": np.zeros((2, 4)), "feature_names": ()},
        {"contexts": np.zeros((2, 1)), "feature_names": (), "context_type": "real"},  # equal bytes
        {"timestamps": [1, 2]},
        {"timestamps": [2, 1]},
        {"arm_timestamps": [1, 2, 3]},
        {"arm_categories": np.eye(3)},
        {"arm_categories": 1 - np.eye(3)},
    ]
    assert len({replace(BASE, **fields).checksum for fields in variants}) == len(variants)
