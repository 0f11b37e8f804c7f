"""RS-ASM: 1,076 users in two seasons, with binary rewards for 18 city services."""

from dataclasses import replace
from pathlib import Path

from gorthaur_gym.catalog.cache import load_cached
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset

# The paper's sparse variant drops the preferences and hobbies, columns 22 to 52.
_SPARSE_COLUMNS = [*range(22), 53, 54]
# The file does not name its category flags; these names describe the services in each.
CATEGORY_NAMES = (
    "sport", "music", "clothing", "books", "food and drink", "city conditions", "science", "news",
)  # fmt: skip


def load_dataset() -> Dataset:
    return load_cached(_parse_files, *fetch_files("rsasm"), version=2)


def load_sparse_dataset() -> Dataset:
    return drop_preference_features(load_dataset())


def drop_preference_features(dataset: Dataset) -> Dataset:
    return replace(
        dataset,
        contexts=dataset.contexts[:, _SPARSE_COLUMNS],
        feature_names=[dataset.feature_names[column] for column in _SPARSE_COLUMNS],
    )


def _parse_files(*paths: Path) -> Dataset:
    from gorthaur_gym.catalog.loaders.three_files import read_three_files  # imports pandas

    dataset = read_three_files(*paths, name="RS-ASM")
    return replace(dataset, arm_categories=dataset.arm_features, category_names=CATEGORY_NAMES)
