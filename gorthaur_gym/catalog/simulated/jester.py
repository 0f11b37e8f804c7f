"""Synthetic data with the shape and summary statistics of Jester."""

from functools import cache

import numpy as np

from gorthaur_gym.catalog.loaders.jester import JOKE_NAMES
from gorthaur_gym.catalog.simulated.users import threshold_utilities
from gorthaur_gym.datasets.dataset import Dataset

_USER_COUNT, _ARM_COUNT = 24_983, len(JOKE_NAMES)


@cache
def load_dataset() -> Dataset:
    rng = np.random.default_rng(2001)
    utilities = 0.6 * rng.normal(size=(_USER_COUNT, 1)) + rng.normal(size=(_USER_COUNT, _ARM_COUNT))
    reward_rates = rng.permutation(0.08 + 0.6 * np.linspace(0, 1, _ARM_COUNT) ** 1.6)
    return Dataset(
        None,
        threshold_utilities(utilities, reward_rates),
        arm_names=JOKE_NAMES,
        name="Jester twin",
        simulated=True,
    )
