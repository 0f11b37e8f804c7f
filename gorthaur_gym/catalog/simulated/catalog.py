"""A synthetic shop: user embeddings, a large item catalogue with features, and click rates."""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gorthaur_gym.datasets.dataset import Dataset

_USER_COUNT, _SEGMENT_COUNT, _ITEM_COUNT, _EMBEDDING_SIZE = 500, 6, 10_000, 8
_CATEGORY_NAMES = (
    *("clothing", "home", "electronics", "books", "beauty", "sports"),
    *("toys", "grocery", "garden", "music", "pets", "office"),
)
_SECOND_CATEGORY_RATE = 0.3
# The log odds of a click: a constant, and the standard deviations of the terms that are added.
_BASE_LOG_ODDS = -2.5
_INTERACTION_STD, _ITEM_FEATURE_STD, _ITEM_RESIDUAL_STD, _USER_STD = 1.2, 0.4, 0.3, 0.3


@cache
def load_dataset() -> Dataset:
    rng = np.random.default_rng(2010)
    segments = np.eye(_SEGMENT_COUNT)[rng.integers(_SEGMENT_COUNT, size=_USER_COUNT)]
    contexts = _sample_embeddings(rng, segments).astype(np.float32)
    categories = _sample_categories(rng)
    log_prices = categories @ rng.normal(3, 0.7, len(_CATEGORY_NAMES)) / categories.sum(axis=1)
    log_prices += rng.normal(0, 0.6, _ITEM_COUNT)
    review_scores = 1 + 4 * rng.beta(6, 2, _ITEM_COUNT)
    item_features = np.column_stack(
        [_sample_embeddings(rng, categories), log_prices, review_scores]
    )
    return Dataset(
        contexts,
        _sample_click_rates(rng, contexts, _standardize(item_features)),
        feature_names=[f"embedding {index}" for index in range(_EMBEDDING_SIZE)],
        arm_names=[f"item {index}" for index in range(_ITEM_COUNT)],
        arm_features=item_features,
        arm_categories=categories,
        category_names=_CATEGORY_NAMES,
        name="Catalog",
        simulated=True,
    )


def _sample_categories(rng: Generator) -> NDArray[np.int8]:
    """Sample one or two categories for each item, with Zipf-distributed frequencies."""
    frequencies = 1 / np.arange(2, len(_CATEGORY_NAMES) + 2)
    indices = rng.choice(len(frequencies), (2, _ITEM_COUNT), p=frequencies / frequencies.sum())
    first, second = np.eye(len(frequencies), dtype=np.int8)[indices]
    return first | second * (rng.random((_ITEM_COUNT, 1)) < _SECOND_CATEGORY_RATE)


def _sample_embeddings(rng: Generator, memberships: NDArray[np.number]) -> NDArray[np.float64]:
    """Sample vectors around the centroids of their clusters, with norm √`_EMBEDDING_SIZE`."""
    vectors: np.ndarray = memberships @ rng.normal(size=(memberships.shape[1], _EMBEDDING_SIZE))
    vectors += rng.normal(size=vectors.shape)
    return vectors / np.sqrt((vectors**2).mean(axis=1, keepdims=True))


def _sample_click_rates(
    rng: Generator, contexts: NDArray[np.float32], item_features: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the sigmoid of xᵀWz + wᵀz + item residual + user bias, for each user and item."""
    feature_count = item_features.shape[1]
    weights = rng.normal(size=(_EMBEDDING_SIZE, feature_count))
    log_odds = contexts @ weights @ item_features.T
    log_odds *= _INTERACTION_STD / log_odds.std()
    log_odds += _ITEM_FEATURE_STD * _standardize(item_features @ rng.normal(size=feature_count))
    log_odds += rng.normal(0, _ITEM_RESIDUAL_STD, _ITEM_COUNT)
    log_odds += rng.normal(_BASE_LOG_ODDS, _USER_STD, (_USER_COUNT, 1))
    return 1 / (1 + np.exp(-log_odds))


def _standardize(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return (values - values.mean(axis=0)) / values.std(axis=0)
