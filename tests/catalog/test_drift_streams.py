"""The streams with real drift, and MNIST."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.catalog.loaders.drift_streams import _parse_stream


def parse_rows(directory, rows):
    paths = directory / "rialto.data", directory / "rialto.labels"
    np.savetxt(paths[0], rows)
    np.savetxt(paths[1], np.arange(len(rows)) % 2, "%d")
    return _parse_stream(*paths).contexts


def test_row_is_standardized_without_later_rows(tmp_path):
    rows = [[1, 0.3], [3, 0.3], [8, 0.3], [1000, -5]]
    expected = [[0, 0], [1, 0], [4 / (26 / 3) ** 0.5, 0]]
    for row_count in 3, 4:
        assert parse_rows(tmp_path, rows[:row_count])[:3] == pytest.approx(np.array(expected))


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "shape"),
    [("Electricity", (45_312, 8, 2)), ("Weather", (18_159, 8, 2)), ("Rialto", (82_250, 27, 10))],
)
def test_stream_presents_each_label_once_in_file_order(name, shape):
    env, labels = gym.make(f"{name}-v0"), np.loadtxt(fetch_files(name.lower())[1])
    dataset, result = env.unwrapped.dataset, gg.run(env, "random", seed=3)
    assert (len(result.actions), dataset.n_features, dataset.n_arms) == shape
    assert np.array_equal(result.rewards, np.unique(labels)[result.actions] == labels)


@pytest.mark.real_data
def test_mnist_has_pixels_from_0_to_1():
    env = gym.make("MNIST-v0").unwrapped
    assert (env.dataset.contexts.shape, env.dataset.n_arms) == ((70_000, 784), 10)
    assert (env.dataset.contexts.min(), env.dataset.contexts.max(), env.horizon) == (0, 1, 10_000)
    assert env.dataset.contexts.mean(dtype=float) == pytest.approx(0.131, abs=0.001)
