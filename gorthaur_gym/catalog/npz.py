"""Serialization of a small dataset as one `.npz` file, for Food and for the parse cache."""

from pathlib import Path

import numpy as np

from gorthaur_gym.core.validation import check_size
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.matrices import is_sparse

FORMAT_VERSION = 2  # version 1 lacks the fields from `arm_categories` and `context_type` on
_MATRIX_FIELDS = (
    "contexts",
    "rewards",
    "offered",
    "ratings",
    "arm_features",
    "arm_categories",
    "timestamps",
    "arm_timestamps",
)
_METADATA_FIELDS = (
    "users",
    "feature_names",
    "arm_names",
    "name",
    "simulated",
    "context_type",
    "arm_ids",
    "category_names",
)


def save_npz(dataset: Dataset, path: Path) -> None:
    check_size(f"the rewards of {dataset.name}", 8 * dataset.n_rows * dataset.n_arms)
    arrays = {
        name: np.array(np.asarray(getattr(dataset, name)).tolist()) for name in _METADATA_FIELDS
    }
    for name in _MATRIX_FIELDS:
        if (matrix := getattr(dataset, name)) is not None:
            matrix = matrix.toarray() if is_sparse(matrix) else matrix
            int8_matrix = matrix.clip(-128, 127).astype(np.int8)
            arrays[name] = int8_matrix if np.array_equal(int8_matrix, matrix) else matrix
    with path.open("wb") as file:
        np.savez(file, format=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]


def load_npz(path: Path) -> Dataset:
    with path.open("rb") as file:
        try:
            arrays = dict(np.load(file))
            version = arrays.pop("format")
        except Exception as error:  # corrupt zip data raises many exception types
            raise ValueError(f"{path} is corrupt ({error})") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format {version}, and this release reads formats 1 to {FORMAT_VERSION}"
        )
    metadata = {name: arrays[name].tolist() for name in _METADATA_FIELDS if name in arrays}
    return Dataset(**arrays | metadata)
