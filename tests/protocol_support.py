"""Datasets and option combinations for the tests of interactive protocols."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse import csr_array

import gorthaur_gym as gg

ARM_COUNT = 8
DRIFTS = ["population-shift:at=0.2,until=0.7", "sensor-loss:at=0.5", "reward-cycle"]
ALL_OPTIONS = {
    "allow_repeats": False,
    "slate_size": 2,
    "click_model": "position",
    "episode_length": 3,
    "fatigue": gg.Fatigue(3, 1),
    "warm_start_fraction": 0.25,
    "expose_user_id": True,
}
COMBINATIONS = {
    "no-repeats": {"allow_repeats": False},
    "exhaustion": {"allow_repeats": False, "slate_size": 3, "layout": "masked", "horizon": 200},
    "cascade": {"slate_size": 3, "click_model": "cascade", "layout": "sparse"},
    "episodes": {"episode_length": 4, "arrival_order": "shuffle", "expose_user_id": True},
    "fatigue": {"episode_length": 9, "fatigue": gg.Fatigue(2, 1), "drifts": DRIFTS},
    "turnover": {"allow_repeats": False, "episode_length": 3, "drifts": "arm-turnover"},
    "all-drifts": ALL_OPTIONS | {"drifts": DRIFTS, "layout": "masked", "reward_noise": 0.1},
    "all-time": ALL_OPTIONS | {"arrival_order": "time", "layout": "sparse"},
}
parametrize_combinations = pytest.mark.parametrize(
    "options", COMBINATIONS.values(), ids=COMBINATIONS
)


def make_dataset(layout="dense"):
    """Return 20 users with 2 rows each. A row's context is its index in binary; rewards are 0/1."""
    rng = np.random.default_rng(0)
    rewards, masks = rng.random((40, ARM_COUNT)) < 0.5, rng.random((40, ARM_COUNT)) < 0.8
    convert = csr_array if layout == "sparse" else np.asarray
    return gg.Dataset(
        np.arange(40)[:, None] >> np.arange(6) & 1,
        convert(rewards.astype(float)),
        offered=None if layout == "dense" else convert(masks),
        users=[f"user {row // 2}" for row in range(40)],
        arm_features=rng.random((ARM_COUNT, 2)),
        arm_categories=rng.random((ARM_COUNT, 3)) < 0.5,
        timestamps=rng.permutation(40),
        arm_timestamps=np.arange(ARM_COUNT) * 2 - 4,
        simulated=True,
    )


def build_options(layout="dense", horizon=60, **options):
    return {"dataset": make_dataset(layout), "horizon": horizon, **options}


def make_env(**options):
    return gym.make("Table-v0", **build_options(**options))


def decode_row(context):
    return int(context[:6] @ 2 ** np.arange(6))
