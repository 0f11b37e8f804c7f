"""Control: the problem with a known optimal policy from the Gorthaur-EXP3 paper."""

import numpy as np

from gorthaur_gym.datasets.dataset import Dataset


def load_dataset() -> Dataset:
    """Return 1,000 users in four equal groups; only arm i has reward 1 in group i."""
    groups = np.eye(4).repeat(250, axis=0)
    names = [f"group {number}" for number in range(4)]
    return Dataset(groups, groups, feature_names=names, name="Control", simulated=True)
