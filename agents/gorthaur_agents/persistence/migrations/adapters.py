"""Migrations of the adapters."""

from gorthaur_agents.adapters.vowpal_wabbit import VowpalWabbitAgent
from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.state import Parameters
from gorthaur_gym.core.agent import Problem


@state_migrations.register(VowpalWabbitAgent)
def add_initial_arm_count(stored: Parameters, agent: VowpalWabbitAgent, problem: Problem) -> None:
    """Arms could not be added."""
    stored["initial_arm_count"] = problem.n_arms
