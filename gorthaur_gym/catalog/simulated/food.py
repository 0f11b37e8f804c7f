"""Synthetic data with the published shape of Food, and arbitrary reward parameters."""

from functools import cache

import numpy as np

from gorthaur_gym.catalog.simulated.users import (
    sample_linear_utilities,
    sample_one_hot,
    threshold_utilities,
)
from gorthaur_gym.datasets.dataset import Dataset

_ROW_COUNT, _ARM_COUNT = 424, 20
_CATEGORY_COUNTS = [2] * 20 + [3] * 25 + [4] * 20 + [5] * 15  # 80 variables, 270 features


@cache
def load_dataset() -> Dataset:
    rng = np.random.default_rng(2009)
    contexts = sample_one_hot(rng, _ROW_COUNT, _CATEGORY_COUNTS)
    utilities = (
        0.6 * sample_linear_utilities(rng, contexts, _ARM_COUNT)
        + 0.7 * rng.normal(size=(_ROW_COUNT, _ARM_COUNT))
        + 0.4 * rng.normal(size=(_ROW_COUNT, 1))
    )
    reward_rates = rng.permutation(np.linspace(0.25, 0.78, _ARM_COUNT))
    return Dataset(
        contexts, threshold_utilities(utilities, reward_rates), name="Food twin", simulated=True
    )
