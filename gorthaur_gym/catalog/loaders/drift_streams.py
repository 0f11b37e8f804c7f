"""Three real streams with concept drift, whose labels are the arms."""

from functools import partial
from pathlib import Path

import numpy as np

from gorthaur_gym.catalog.cache import load_cached
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset

# A feature that varies for the first time in row n has a standard score of √(n − 1) there.
_MAX_STANDARD_SCORE = 5.0
_NAMES = {"elec2_data.dat": "Electricity", "NEweather_data.csv": "Weather", "rialto.data": "Rialto"}


def _load_stream(name: str) -> Dataset:
    return load_cached(_parse_stream, *fetch_files(name), version=1)


load_electricity = partial(_load_stream, "electricity")
load_weather = partial(_load_stream, "weather")
load_rialto = partial(_load_stream, "rialto")


def _parse_stream(feature_path: Path, label_path: Path) -> Dataset:
    import pandas as pd

    separator = "," if feature_path.suffix == ".csv" else " "
    features = pd.read_csv(feature_path, sep=separator, header=None)
    history = features.expanding()  # each row and the earlier ones
    standard_scores = (features - history.mean()) / history.std(ddof=0).replace(0, np.inf)
    labels, label_indices = np.unique(np.loadtxt(label_path, int), return_inverse=True)
    return Dataset(
        standard_scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE).to_numpy(),
        np.eye(len(labels))[label_indices],
        arm_names=[f"class {label}" for label in labels],
        timestamps=np.arange(len(features)),
        name=_NAMES[feature_path.name],
    )
