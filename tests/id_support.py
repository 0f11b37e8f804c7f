"""Parametrization and fixtures for tests of every id."""

import gymnasium as gym
import numpy as np
import pooch
import pytest

from gorthaur_gym.catalog.loaders.food import import_food
from gorthaur_gym.envs.ids import get_presets
from support import make_small_dataset

SYNTHETIC_ID_PREFIXES = ("sim/", "Control-", "Situations-", "Food-", "Table-")
parametrize_ids = pytest.mark.parametrize(
    "id_",
    [
        pytest.param(
            id_, marks=() if id_.startswith(SYNTHETIC_ID_PREFIXES) else pytest.mark.real_data
        )
        for id_ in [*get_presets(), "Table-v0"]
    ],
)


def make_action(space, arm):
    """Return the action of `space` that shows `arm`, followed in a slate by the next arms."""
    if isinstance(space, gym.spaces.Discrete):
        return arm % space.n
    return (arm + np.arange(len(space.nvec))) % space.nvec


def write_three_files(directory, rewards=("1", "0", "0", "1", "1", "1")):
    """Write a three-file dataset with three rows, two users, two features and two arms."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "classes.txt").write_text("1;soup;1;0\n2;rice;0;1\n")
    (directory / "descriptions.txt").write_text("1;1;0;7\n2;0;1;7\n3;1;1;8\n")
    entries = [(row, arm, user) for row, user in ((1, 7), (2, 7), (3, 8)) for arm in (1, 2)]
    lines = [
        f"{row};{arm};{reward};{user}\n"
        for (row, arm, user), reward in zip(entries, rewards, strict=True)
    ]
    (directory / "predictions.txt").write_text("".join(lines))
    return directory


@pytest.fixture
def get_env_options(tmp_path, monkeypatch):
    """Return a function from an id to its `gym.make` options. Downloads fail the test."""
    monkeypatch.setattr(pooch, "HTTPDownloader", lambda **_: pytest.fail("a real file is missing"))

    def get_options(id_):
        if id_ == "Food-v0":
            monkeypatch.setenv("GORTHAUR_DATA", str(tmp_path / "data"))
            import_food([write_three_files(tmp_path / "food")])
        return {"dataset": make_small_dataset(masked=True)} if id_ == "Table-v0" else {}

    return get_options
