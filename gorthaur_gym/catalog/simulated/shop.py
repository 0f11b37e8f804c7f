"""A simulated year of a shop's orders, with trends, seasons, tastes and new items."""

from functools import cache

import numpy as np

from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.event_log import EventLog

_USER_COUNT, _ITEM_COUNT, _CATEGORY_COUNT, _REGION_COUNT = 800, 200, 8, 4
_VISIT_COUNT, _DAY_COUNT, _DAY_SECONDS = 3000, 365, 86_400
_START_TIME = 1_704_067_200  # 1 January 2024


@cache
def load_dataset() -> Dataset:
    rng = np.random.default_rng(2024)
    regions = rng.integers(_REGION_COUNT, size=_USER_COUNT)
    categories = rng.integers(_CATEGORY_COUNT, size=_ITEM_COUNT)
    tastes = 0.6 * rng.normal(size=(_REGION_COUNT, _CATEGORY_COUNT))[regions]
    tastes += 1.2 * rng.normal(size=tastes.shape)
    release_days = rng.uniform(-_DAY_COUNT, _DAY_COUNT - 20, _ITEM_COUNT)
    peak_days = rng.uniform(0, _DAY_COUNT, _CATEGORY_COUNT)[categories]

    # Users sign up throughout the year, and visit at random times after that.
    activities = rng.lognormal(size=_USER_COUNT)
    users = rng.choice(_USER_COUNT, _VISIT_COUNT, p=activities / activities.sum())
    signup_days = rng.uniform(-_DAY_COUNT / 2, _DAY_COUNT, _USER_COUNT).clip(min=0)
    days = rng.uniform(signup_days[users], _DAY_COUNT)[:, None]
    ages = days - release_days
    utilities = (
        0.8 * rng.normal(size=_ITEM_COUNT)
        + tastes[users][:, categories]
        + np.cos(2 * np.pi * (days - peak_days) / _DAY_COUNT)
        + 3 * np.exp(-ages.clip(min=0) / 30)  # a new item trends for about a month
        + rng.gumbel(size=ages.shape)
    )
    ranks = np.where(ages > 0, -utilities, np.inf).argsort(axis=1).argsort(axis=1)
    visits, items = np.nonzero(ranks <= rng.poisson(2, (_VISIT_COUNT, 1)))
    timestamps = _START_TIME + (days[visits, 0] * _DAY_SECONDS).round() + 60 * ranks[visits, items]

    log = EventLog(users[visits], items, np.ones(len(items)), timestamps)
    category_flags = np.eye(_CATEGORY_COUNT)[categories]
    return Dataset(
        np.eye(_REGION_COUNT)[regions],
        log.build_reward_table((_USER_COUNT, _ITEM_COUNT)),
        feature_names=[f"region={index}" for index in range(_REGION_COUNT)],
        arm_features=category_flags,
        arm_categories=category_flags,
        event_log=log,
        name="Shop",
        simulated=True,
    )
