"""MovieTweetings 100K: ratings that 16,554 users tweeted in 2013, with the films' genres."""

from functools import cache
from pathlib import Path

from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset

_RATING_THRESHOLD = 7


def load_dataset() -> Dataset:
    return _parse_files(*fetch_files("movietweetings"))


@cache
def _parse_files(ratings_path: Path, films_path: Path) -> Dataset:
    return Dataset.from_ratings(
        ratings_path,
        items=films_path,
        threshold=_RATING_THRESHOLD,
        column_names=["user", "item", "rating", "timestamp"],
        items_column_names=["item", "title", "genres"],
        tags="genres",
        name="MovieTweetings",
    )
