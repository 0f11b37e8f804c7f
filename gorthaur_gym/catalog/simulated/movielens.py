"""Synthetic data with the shape and summary statistics of MovieLens 100K."""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gorthaur_gym.catalog.loaders.movielens import (
    FILM_COUNT,
    GENRES,
    USER_COUNT,
    build_dataset,
    remove_action_mask,
)
from gorthaur_gym.catalog.simulated.users import sample_linear_utilities, sample_one_hot
from gorthaur_gym.datasets.dataset import Dataset

_CATEGORY_COUNTS = [5, 2, 21, 11]
_RATING_FREQUENCIES = [0.06, 0.11, 0.27, 0.34, 0.22]
_MIN_RATING_COUNT = 20


def load_dataset() -> Dataset:
    return remove_action_mask(load_rated_dataset())


@cache
def load_rated_dataset() -> Dataset:
    rng = np.random.default_rng(1998)
    contexts = sample_one_hot(rng, USER_COUNT, _CATEGORY_COUNTS)
    popularity = _compute_popularity(rng.permutation(FILM_COUNT))
    feature_utilities = sample_linear_utilities(rng, contexts, FILM_COUNT)
    is_rated = _sample_rated_mask(rng, popularity + 0.3 * feature_utilities)
    utilities = (
        0.25 * popularity
        + 0.3 * rng.normal(size=FILM_COUNT)
        + 0.15 * feature_utilities
        + 0.4 * rng.normal(size=(USER_COUNT, 1))
        + 0.8 * rng.normal(size=is_rated.shape)
    )
    thresholds = np.quantile(utilities[is_rated], np.cumsum(_RATING_FREQUENCIES)[:-1])
    ratings = (1 + thresholds.searchsorted(utilities)) * is_rated
    genres = _sample_genres(rng, feature_utilities)
    return build_dataset(contexts, ratings, genres, name="MovieLens twin", simulated=True)


def _sample_genres(rng: Generator, utilities: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Give each film 1 to 3 genres. Films with similar user×film `utilities` share genres."""
    projections = utilities.T @ rng.normal(size=(USER_COUNT, len(GENRES)))
    scores = projections / projections.std(axis=0) + rng.normal(0, 0.7, len(GENRES))
    scores[:, GENRES.index("unknown")] = -np.inf
    genre_counts = 1 + rng.binomial(2, 0.36, (FILM_COUNT, 1))  # the real mean is 1.72
    return (-scores).argsort(axis=1).argsort(axis=1) < genre_counts


def _compute_popularity(ranks: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the log odds that a film is rated, with a long tail over the popularity `ranks`."""
    return -0.41 * np.log(ranks + 3) - ranks / 480


def _sample_rated_mask(rng: Generator, logits: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Sample each user's rated films without replacement, by Gumbel top-k on `logits`."""
    rating_counts = _MIN_RATING_COUNT + rng.exponential(86, (USER_COUNT, 1)).astype(int)
    ranks = (-logits - rng.gumbel(size=logits.shape)).argsort(axis=1).argsort(axis=1)
    return ranks < rating_counts
