"""Migrations of the agents that scale real-valued contexts."""

from typing import Any

import numpy as np

from gorthaur_agents.adapters.base import Adapter
from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.scaling import WINDOW_SIZE
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.linear.base import LinearAgent
from gorthaur_agents.linear.hybrid_linucb import HybridLinUCB
from gorthaur_agents.personal.agent import Personal
from gorthaur_gym.core.agent import Problem


@state_migrations.register(Adapter)
@state_migrations.register(HybridLinUCB)
@state_migrations.register(LinearAgent)
@state_migrations.register(Personal)
def upgrade_scalers(stored: Parameters, agent: Any, problem: Problem) -> None:
    """Upgrade each entry "scaler", at any depth."""
    for name, child in stored.items():
        if name == "scaler" and "squared_deviations" in child:
            stored[name] = _upgrade_scaler(child)
        elif isinstance(child, dict):
            upgrade_scalers(child, agent, problem)


def _upgrade_scaler(scaler: Parameters) -> Parameters:
    """Keep the transform. The moments over all samples stand in for those of the windows."""
    sample_count, is_active = int(scaler["sample_count"][0]), scaler["is_active"] != 0
    means, variances = scaler["means"], scaler["squared_deviations"] / max(sample_count, 1)
    value_count = WINDOW_SIZE * max(sample_count // WINDOW_SIZE, 1)
    radii = np.where(is_active, 10.0, 1e4) / scaler["factors"]
    return {
        "sample_count": np.array([sample_count]),
        "is_active": is_active,
        "value_counts": np.where(variances > 0, value_count, min(sample_count, 1)),
        "clipped_run_lengths": np.zeros(len(means), np.int64),
        "is_binary": scaler["is_binary"] != 0,
        "has_outliers": np.zeros(len(means), bool),
        "windows": np.repeat(means[:, None], WINDOW_SIZE, axis=1),
        "window_means": means,
        "window_deviations": np.sqrt(variances),
        "means": means,
        "variances": variances,
        "offsets": scaler["offsets"],
        "factors": scaler["factors"],
        "minima": scaler["offsets"] - radii,
        "maxima": scaler["offsets"] + radii,
    }
