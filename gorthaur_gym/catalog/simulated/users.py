"""Synthetic user features, latent utilities and binary rewards."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray


def sample_one_hot(rng: Generator, row_count: int, sizes: Sequence[int]) -> NDArray[np.int8]:
    """Sample one-hot variables with `sizes` categories and Dirichlet-distributed frequencies."""
    blocks = []
    for size in sizes:
        categories = rng.choice(size, row_count, p=rng.dirichlet(np.full(size, 2.0)))
        blocks.append(np.eye(size, dtype=np.int8)[categories])
    return np.hstack(blocks)


def sample_linear_utilities(
    rng: Generator, features: NDArray[np.int8], arm_count: int
) -> NDArray[np.float64]:
    """Sample utilities that are linear in `features`, standardized for each arm."""
    utilities = features @ rng.laplace(size=(features.shape[1], arm_count))
    return (utilities - utilities.mean(axis=0)) / utilities.std(axis=0)


def threshold_utilities(
    utilities: NDArray[np.float64], reward_rates: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return reward 1 for the fraction `reward_rates[arm]` of rows with the highest utility."""
    ranks = utilities.argsort(axis=0).argsort(axis=0)
    return ranks >= np.round((1 - reward_rates) * len(utilities))
