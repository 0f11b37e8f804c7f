"""Five UCI classification tables and MNIST from PMLB, with real-valued contexts."""

from functools import partial
from pathlib import Path

import numpy as np

from gorthaur_gym.catalog.cache import load_cached
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset


def _load_table(name: str) -> Dataset:
    return load_cached(_parse_file, *fetch_files(name), version=1)


load_shuttle = partial(_load_table, "shuttle")
load_letter = partial(_load_table, "letter")
load_magic = partial(_load_table, "magic")
load_pendigits = partial(_load_table, "pendigits")
load_satimage = partial(_load_table, "satimage")
load_mnist = partial(_load_table, "mnist")


def _parse_file(path: Path) -> Dataset:
    import pandas as pd

    table = pd.read_csv(path, sep="\t")
    labels, label_indices = np.unique(table.pop("target"), return_inverse=True)
    name = path.name.removesuffix(".tsv.gz")
    contexts = table / 255 if name == "mnist" else (table - table.mean()) / table.std(ddof=0)
    return Dataset(
        contexts.to_numpy(),
        np.eye(len(labels))[label_indices],
        feature_names=table.columns.tolist(),
        arm_names=[f"class {label}" for label in labels],
        name="MNIST" if name == "mnist" else name.capitalize(),
    )
