"""Migrations of `GorthaurTarget`."""

import numpy as np

from gorthaur_agents.core.arm_catalog import pad_arms
from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.state import Parameters, export_parameters, import_parameters
from gorthaur_agents.portfolio.stack.kernels import get_next_member
from gorthaur_agents.portfolio.target.agent import GorthaurTarget
from gorthaur_agents.portfolio.target.recent_items import RECENT_ITEM_COUNT
from gorthaur_gym.core.agent import Problem

_FORMAT3_NAMES = (
    "can_undo",
    "undo_record",
    "first_decisions",
    "previous_round_windows",
    "has_new_rewards",
)


@state_migrations.register(GorthaurTarget)
def add_window(stored: Parameters, agent: GorthaurTarget, problem: Problem) -> None:
    """An agent without a window counted all arms and decisions."""
    if "window" not in (controller := stored["parameters"]["controller"]):
        state = agent.new_state(pad_arms(problem, stored["capacity"]), np.random.default_rng())
        counts, window = controller["pull_counts"], export_parameters(state.controller.window)
        controller |= {
            "window": window | {"is_counted": np.ones(len(counts), bool)},
            "decision_count": [counts.sum()],
            "squared_pull_sum": [counts @ counts],
        }


@state_migrations.register(GorthaurTarget)
def add_recent_items(stored: Parameters, agent: GorthaurTarget, problem: Problem) -> None:
    """An agent without a window stored only the set of arms that each user had seen."""
    controller = stored["parameters"].get("penalties", {}).get("user_diversity")
    if controller is None or "recent_totals" in controller:
        return
    users, controller["recent_totals"] = controller["users"], np.zeros(2)
    recent_arms = np.zeros((len(users["keys"]), RECENT_ITEM_COUNT), np.int32)
    for arms, bits in zip(recent_arms, users["seen_bits"], strict=True):
        arms[:] = np.resize(np.flatnonzero(np.unpackbits(bits, bitorder="little")), len(arms))
    users |= {
        "seen_bits": users["seen_bits"][:, : None if problem.horizon else 0],
        "recent_arms": recent_arms,
        "visit_times": np.zeros(len(recent_arms), np.int64),
    }


@state_migrations.register(GorthaurTarget)
def add_undo_records(stored: Parameters, agent: GorthaurTarget, problem: Problem) -> None:
    """The records were not stored, and the optional targets had their own set of counted arms."""
    parameters = stored["parameters"]
    state = agent.new_state(pad_arms(problem, stored["capacity"]), np.random.default_rng())
    _copy_new_entries(export_parameters(state), parameters)
    window = parameters["controller"]["window"]
    if agent.metric_targets and not window["is_moving"][0]:
        window["is_counted"] &= parameters["penalties"]["availability"]["first_decisions"] > 0


def _copy_new_entries(source: Parameters, target: Parameters) -> None:
    for name, child in source.items():
        if name in _FORMAT3_NAMES:
            target[name] = child
        elif isinstance(child, dict) and name in target:
            _copy_new_entries(child, target[name])


@state_migrations.register(GorthaurTarget)
def add_stack(stored: Parameters, agent: GorthaurTarget, problem: Problem) -> None:
    """One member scored the arms, so it starts with all the weight."""
    parameters = stored["parameters"]
    state = agent.new_state(pad_arms(problem, stored["capacity"]), np.random.default_rng())
    import_parameters(state.selector, parameters["selector"])
    regression, leader = state.stack.regression, get_next_member(state.selector)
    regression.weights[:] = regression.prior_weights[:] = np.arange(len(agent.members)) == leader
    parameters["stack"] = export_parameters(state.stack)
