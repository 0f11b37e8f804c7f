"""Synthetic data with the shape and summary statistics of RS-ASM."""

from functools import cache

import numpy as np

from gorthaur_gym.catalog.loaders.rsasm import CATEGORY_NAMES, drop_preference_features
from gorthaur_gym.catalog.simulated.users import (
    sample_linear_utilities,
    sample_one_hot,
    threshold_utilities,
)
from gorthaur_gym.datasets.dataset import Dataset

_USER_COUNT, _ARM_COUNT, _HOBBY_COUNT = 1076, 18, 31
# Fitted to the real data's LinUCB accuracy and fraction of rewards that change by season.
_FEATURE_WEIGHT, _USER_ARM_WEIGHT, _USER_BIAS_WEIGHT, _SEASON_WEIGHT = 0.3, 0.85, 0.3, 0.47


@cache
def load_dataset() -> Dataset:
    rng = np.random.default_rng(2018)
    hobbies = rng.random((_USER_COUNT, _HOBBY_COUNT)) < rng.beta(2, 5, _HOBBY_COUNT)
    user_features = np.hstack([sample_one_hot(rng, _USER_COUNT, [7, 2, 13]), hobbies])
    seasons = np.eye(2, dtype=np.int8).repeat(_USER_COUNT, axis=0)

    user_utilities = (
        _FEATURE_WEIGHT * sample_linear_utilities(rng, user_features, _ARM_COUNT)
        + _USER_ARM_WEIGHT * rng.normal(size=(_USER_COUNT, _ARM_COUNT))
        + _USER_BIAS_WEIGHT * rng.normal(size=(_USER_COUNT, 1))
    )
    noise = rng.normal(size=(2 * _USER_COUNT, _ARM_COUNT))
    season_utilities = noise + seasons @ rng.normal(0, 0.4, (2, _ARM_COUNT))
    reward_rates = rng.permutation(0.1 + 0.49 * np.linspace(0, 1, _ARM_COUNT) ** 1.35)
    categories = sample_one_hot(rng, _ARM_COUNT, [len(CATEGORY_NAMES)])
    return Dataset(
        np.hstack([np.tile(user_features, (2, 1)), seasons]),
        threshold_utilities(
            np.tile(user_utilities, (2, 1)) + _SEASON_WEIGHT * season_utilities, reward_rates
        ),
        users=np.tile(np.arange(_USER_COUNT), 2),
        arm_features=categories,
        arm_categories=categories,
        category_names=CATEGORY_NAMES,
        name="RS-ASM twin",
        simulated=True,
    )


def load_sparse_dataset() -> Dataset:
    return drop_preference_features(load_dataset())
