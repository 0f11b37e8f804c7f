"""Diversity metrics. Both NumPy and Numba can evaluate `compute_diversity_from_sums`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def compute_diversity_from_sums(pull_sum: Any, squared_pull_sum: Any, arm_count: int) -> Any:
    """Return 1 − (s / m) / √k, from the sum of the k pull counts and the sum of their squares.

    m and s are the mean and the sample standard deviation of the counts. The result is 0 if k = 1.
    """
    concentration = squared_pull_sum / np.maximum(1.0 * pull_sum * pull_sum, 1.0)
    excess = np.maximum(arm_count * concentration - 1.0, 0.0) / max(arm_count - 1, 1)
    return (1.0 - np.sqrt(excess)) * (pull_sum > 0) * (arm_count > 1)


def compute_diversity(pull_counts: ArrayLike) -> float:
    """Return the diversity of `pull_counts`: 0 if one arm has all pulls, 1 if they are uniform.

    >>> compute_diversity([10, 0, 0]), compute_diversity([5, 5, 5])
    (0.0, 1.0)
    """
    counts = np.asarray(pull_counts, dtype=float)
    return float(compute_diversity_from_sums(counts.sum(), counts @ counts, len(counts)))


def compute_gini(pull_counts: ArrayLike) -> float:
    """Return the Gini index of k counts: 0 if they are uniform, 1 − 1/k if one arm has all pulls.

    >>> compute_gini([5, 5, 5, 5]), compute_gini([8, 0, 0, 0])
    (0.0, 0.75)
    """
    counts = np.sort(np.asarray(pull_counts, dtype=float))
    weights = np.arange(1 - len(counts), len(counts), 2)
    return float(weights @ counts / (len(counts) * counts.sum()))


def compute_entropy(pull_counts: ArrayLike) -> float:
    """Return the Shannon entropy of k counts divided by ln k, or 0 if k = 1."""
    counts = np.asarray(pull_counts, dtype=float)
    shares = counts[counts > 0] / counts.sum()
    return min(float(shares @ np.log(1 / shares) / np.log(max(len(counts), 2))), 1.0)


def compute_jaccard_distances(categories: ArrayLike) -> Any:
    """Map binary (..., items, categories) to (..., items, items). Two empty sets are equal."""
    sets = np.asarray(categories, dtype=float)
    intersections, sizes = sets @ sets.mT, sets.sum(axis=-1)
    unions = sizes[..., None] + sizes[..., None, :] - intersections
    return (unions - intersections) / np.maximum(unions, 1)
