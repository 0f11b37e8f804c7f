"""Migrations of the agents with an `Exploration`."""

import math

import numpy as np

from gorthaur_agents.core.arm_catalog import pad_arms
from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.state import Parameters, export_parameters
from gorthaur_agents.kernel.agent import KernelUCB
from gorthaur_agents.linear.base import LinearAgent
from gorthaur_agents.linear.exploration import Exploration, compute_data_sufficiency
from gorthaur_agents.linear.hybrid_linucb import HybridLinUCB
from gorthaur_gym.core.agent import Problem


@state_migrations.register(LinearAgent)
def add_exploration(stored: Parameters, agent: LinearAgent, problem: Problem) -> None:
    exploration = agent._create_exploration(problem)
    alpha = min(_compute_constant_alpha(stored, problem), exploration.max_alpha)
    stored["parameters"]["linear"]["exploration"] = _export_constant(exploration, alpha)


@state_migrations.register(HybridLinUCB)
def add_hybrid_exploration(stored: Parameters, agent: HybridLinUCB, problem: Problem) -> None:
    has_features = len(stored["parameters"]["model"]["weights"]) > 1
    alpha = max(_compute_constant_alpha(stored, problem), 0.5 * has_features)
    exploration = Exploration.create(agent.alpha, problem)
    stored["parameters"]["exploration"] = _export_constant(exploration, alpha)


@state_migrations.register(KernelUCB)
def add_kernel_exploration(stored: Parameters, agent: KernelUCB, problem: Problem) -> None:
    stored["parameters"]["exploration"] = export_parameters(
        Exploration.create(agent.alpha, problem)
    )


def _compute_constant_alpha(stored: Parameters, problem: Problem) -> float:
    """Return what "auto" meant in format 2, where it did not depend on the rewards."""
    sufficiency = compute_data_sufficiency(pad_arms(problem, stored["capacity"]))
    return min(0.8 / math.sqrt(problem.n_features + 1) + sufficiency, 1.0)


def _export_constant(exploration: Exploration, auto_alpha: float) -> Parameters:
    """The agent keeps its coefficient until `reset`, so that it resumes exactly."""
    if exploration.is_adaptive[0]:
        exploration.coefficient[0] = exploration.factor * auto_alpha**exploration.exponent
    return export_parameters(exploration) | {"is_adaptive": np.zeros(1, bool)}
