"""Mushroom: 8,124 specimens, each labelled edible or poisonous."""

from pathlib import Path

from gorthaur_gym.catalog.cache import load_cached
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset

_FEATURE_COLUMNS = (
    "cap-shape", "cap-surface", "cap-color", "bruises", "odor", "gill-attachment", "gill-spacing",
    "gill-size", "gill-color", "stalk-shape", "stalk-root", "stalk-surface-above-ring",
    "stalk-surface-below-ring", "stalk-color-above-ring", "stalk-color-below-ring", "veil-type",
    "veil-color", "ring-number", "ring-type", "spore-print-color", "population", "habitat",
)  # fmt: skip


def load_dataset() -> Dataset:
    return load_cached(_parse_file, *fetch_files("mushroom"), version=1)


def _parse_file(path: Path) -> Dataset:
    import pandas as pd

    specimens = pd.read_csv(path, names=["class", *_FEATURE_COLUMNS], na_values="?")
    specimens["class"] = specimens["class"].map({"e": "edible", "p": "poisonous"})
    return Dataset.from_labels(specimens, "class", name="Mushroom")
