"""Jester 1: 24,983 users, 100 jokes, and no context."""

import io
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.catalog.cache import load_cached
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset

JOKE_NAMES = [f"joke {number}" for number in range(1, 101)]
_RATING_THRESHOLD = 2.5
_UNRATED = 99


def load_dataset() -> Dataset:
    return load_cached(_parse_archive, *fetch_files("jester"), version=1)


def load_complete_dataset() -> Dataset:
    """Return the users who rated all jokes."""
    return load_cached(_parse_complete_rows, *fetch_files("jester"), version=1)


def _parse_archive(path: Path) -> Dataset:
    return _build_dataset(_read_ratings(path))


def _parse_complete_rows(path: Path) -> Dataset:
    ratings = _read_ratings(path)
    return _build_dataset(ratings[(ratings != _UNRATED).all(axis=1)])


def _read_ratings(path: Path) -> NDArray[np.float64]:
    from python_calamine import CalamineWorkbook

    with zipfile.ZipFile(path) as archive:
        workbook = io.BytesIO(archive.read("jester-data-1.xls"))
    with CalamineWorkbook.from_filelike(workbook) as book:
        sheet = np.array(book.get_sheet_by_index(0, load_merged_cells=False).to_python())
    return sheet[:, 1:]  # the first column counts the ratings


def _build_dataset(ratings: NDArray[np.float64]) -> Dataset:
    rewards = (ratings >= _RATING_THRESHOLD) & (ratings != _UNRATED)
    return Dataset(None, rewards, arm_names=JOKE_NAMES, name="Jester")
