"""The ridge models of all arms in closed form, from the warm-start data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gorthaur_agents.core.row_scaling import scale_rows
from gorthaur_agents.linear.exploration import Exploration, add_observations
from gorthaur_agents.linear.ridge import Ridge
from gorthaur_gym.core.warm_start import WarmStartData


def fit_ridge(model: Ridge, exploration: Exploration, data: WarmStartData, penalty: float) -> None:
    """Set A = λI + XᵀX and θ = A⁻¹Xᵀr in an untrained `model`, over each arm's known rewards."""
    contexts: Any = (
        data.contexts if model.scaler is None else scale_rows(data.contexts, model.scaler)
    )
    design = np.column_stack([contexts, np.full(len(contexts), float(model.has_intercept))])
    size = design.shape[1]
    rewards, pair_count = data.mask_rewards(), data.pair_count
    moments = np.asarray(rewards.T @ design)  # Xᵀr, by arm
    for arms, rows in _iterate_arm_groups(data):
        inverse = np.linalg.inv(penalty * np.eye(size) + design[rows].T @ design[rows])
        model.inverse[arms, :, :size] = inverse = (inverse + inverse.T) / 2
        model.theta[:, arms] = inverse @ moments[arms].T
    model.update_count[0] = pair_count
    mean_squared_norm = np.vecdot(design, design).mean()
    add_observations(exploration, pair_count, rewards.sum(), pair_count * mean_squared_norm)


def _iterate_arm_groups(data: WarmStartData) -> Iterator[tuple[slice, Any]]:
    """Yield arms that have known rewards in the same rows, and those rows."""
    arm_count = data.rewards.shape[1]
    if data.offered is None:
        yield slice(arm_count), slice(None)
        return
    from scipy.sparse import csc_array

    mask = csc_array(data.offered)
    mask.eliminate_zeros()
    for arm in np.flatnonzero(np.diff(mask.indptr)).tolist():
        yield slice(arm, arm + 1), mask.indices[mask.indptr[arm] : mask.indptr[arm + 1]]
