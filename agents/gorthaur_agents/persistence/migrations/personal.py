"""Migrations of `Personal`."""

import numpy as np

from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.personal.agent import Personal
from gorthaur_gym.core.agent import Problem


@state_migrations.register(Personal)
def add_warm_start_pair_count(stored: Parameters, agent: Personal, problem: Problem) -> None:
    """A count of 0 was not stored."""
    stored["parameters"].setdefault("warm_start_pair_count", np.zeros(1, np.int64))
