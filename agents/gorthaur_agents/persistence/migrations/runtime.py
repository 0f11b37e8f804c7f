"""Migrations of the entries that every agent stores."""

from typing import Any

import numpy as np

from gorthaur_agents.adapters.base import Adapter
from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.state import Parameters
from gorthaur_gym.core.agent import Problem


@state_migrations.register(Adapter)
@state_migrations.register(CompiledAgent)
def add_serving_entries(stored: Parameters, agent: Any, problem: Problem) -> None:
    """Format 1 had no spare or retired arms, and its tickets were the decision ids."""
    last_id = np.asarray(stored["pending_decisions"]["last_id"]).item()
    tickets = {"segments": [[1, last_id, 0]], "external_tickets": np.zeros(0, np.int64)}
    stored |= {"capacity": problem.n_arms, "retired_arms": [], "tickets": tickets} | stored
