"""MovieLens 100K: 943 users, their demographics, and their ratings of 1,682 films."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.catalog.cache import load_cached
from gorthaur_gym.catalog.downloads import fetch_files, find_optional_files
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.event_log import EventLog
from gorthaur_gym.datasets.names import make_unique_titles

USER_COUNT, FILM_COUNT = 943, 1682
GENRES = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary",
    "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi",
    "Thriller", "War", "Western",
)  # fmt: skip
_FILM_IDS = tuple(f"film {number}" for number in range(1, FILM_COUNT + 1))
_RATING_THRESHOLD = 4


def load_dataset() -> Dataset:
    return remove_action_mask(load_rated_dataset())


def load_rated_dataset() -> Dataset:
    paths = fetch_files("movielens") + find_optional_files("movielens")
    return load_cached(_parse_files, *paths, version=2)


def load_history() -> Dataset:
    return _add_event_log(load_dataset(), fetch_files("movielens")[0])


@cache
def _add_event_log(dataset: Dataset, ratings_path: Path) -> Dataset:
    user_ids, film_ids, values, timestamps = np.loadtxt(ratings_path, int).T
    log = EventLog(user_ids - 1, film_ids - 1, values >= _RATING_THRESHOLD, timestamps)
    return replace(dataset, event_log=log)


def build_dataset(
    contexts: Any, ratings: NDArray[Any], genres: NDArray[Any] | None, **fields: Any
) -> Dataset:
    """Build a dataset from a user×film matrix of `ratings`, in which 0 means unrated."""
    fields.setdefault("arm_names", _FILM_IDS)
    if genres is not None:
        fields |= {"arm_features": genres, "arm_categories": genres, "category_names": GENRES}
    rewards, is_rated = ratings >= _RATING_THRESHOLD, ratings > 0
    return Dataset(contexts, rewards, offered=is_rated, ratings=ratings, **fields)


@cache
def remove_action_mask(dataset: Dataset) -> Dataset:
    """Return `dataset` with every film available; an unrated film has reward 0."""
    return replace(dataset, offered=None, ratings=None)


def _parse_files(ratings_path: Path, users_path: Path, items_path: Path | None = None) -> Dataset:
    import pandas as pd

    from gorthaur_gym.encoding.encoder import Encoder

    user_ids, film_ids, values, _ = np.loadtxt(ratings_path, int).T
    ratings = np.zeros((USER_COUNT, FILM_COUNT), np.int8)
    ratings[user_ids - 1, film_ids - 1] = values
    users = pd.read_csv(users_path, sep="|", names=["id", "age", "gender", "occupation", "zip"])
    users["zip"] = users["zip"].str.extract(r"^(\d)", expand=False).fillna("other")
    encoder = Encoder.fit(users, bins=5, ignore="id", categorical="zip")
    titles, genres = _parse_items(items_path) if items_path else (None, None)
    return build_dataset(
        encoder.apply(users),
        ratings,
        genres,
        arm_names=titles or _FILM_IDS,
        arm_ids=_FILM_IDS if titles else (),
        users=users["id"],
        feature_names=encoder.feature_names,
        name="MovieLens",
    )


def _parse_items(path: Path) -> tuple[list[str], NDArray[np.bool_]]:
    """Return the unique titles and the genres. The file has no checksum, so it is validated."""
    records = [line.decode("latin-1").split("|") for line in path.read_bytes().splitlines() if line]
    if tuple(f"film {record[0]}" for record in records) != _FILM_IDS or any(
        len(record) != 5 + len(GENRES) or not {*record[5:]} <= {"0", "1"} for record in records
    ):
        raise ValueError(
            f"{path} is corrupt: it must list films 1 to {FILM_COUNT:,}, each with 5 fields and "
            f"{len(GENRES)} genre flags. Delete it, or run `gorthaur data import movielens "
            "ml-100k.zip`."
        )
    titles = make_unique_titles(_FILM_IDS, [record[1].strip() for record in records])
    return titles, np.array([record[5:] for record in records]) == "1"
