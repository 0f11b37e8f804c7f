"""Migrations of the state that all portfolios share."""

import numpy as np

from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.portfolio.base import Portfolio
from gorthaur_gym.core.agent import Problem


@state_migrations.register(Portfolio)
def add_has_called_choose(stored: Parameters, agent: Portfolio, problem: Problem) -> None:
    stored["parameters"]["selector"]["has_called_choose"] = np.zeros(1, bool)
