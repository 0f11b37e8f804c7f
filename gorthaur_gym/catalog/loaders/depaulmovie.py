"""DePaulMovie: 97 users' ratings of 79 films. A row is a user in a situation."""

from pathlib import Path
from zipfile import ZipFile

from gorthaur_gym.catalog.cache import load_cached
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset

_SITUATION_COLUMNS = ["Time", "Location", "Companion"]
_RATING_THRESHOLD = 4


def load_dataset() -> Dataset:
    return load_cached(_parse_archive, *fetch_files("depaulmovie"), version=1)


def _parse_archive(path: Path) -> Dataset:
    import pandas as pd

    with ZipFile(path) as archive, archive.open("Movie_DePaulMovie/ratings.txt") as file:
        records = pd.read_csv(file).fillna(dict.fromkeys(_SITUATION_COLUMNS, "unspecified"))
    table = records.pivot_table("rating", ["userid", *_SITUATION_COLUMNS], "itemid", "last")
    rows, ratings = table.index.to_frame(), table.fillna(0).to_numpy()
    contexts = pd.get_dummies(rows[_SITUATION_COLUMNS], prefix_sep="=")
    return Dataset(
        contexts.to_numpy(),
        ratings >= _RATING_THRESHOLD,
        users=rows["userid"],
        offered=ratings > 0,
        ratings=ratings,
        feature_names=contexts.columns.tolist(),
        arm_names=table.columns.tolist(),
        name="DePaulMovie",
    )
