"""Migrations of the tables that had a column for each arm or entry, to rows of variable length."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.collaborative.interactive_cf import InteractiveCF
from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.personal.agent import Personal
from gorthaur_agents.portfolio.target.agent import GorthaurTarget
from gorthaur_gym.core.agent import Problem


@state_migrations.register(InteractiveCF)
def pack_item_histories(stored: Parameters, agent: InteractiveCF, problem: Problem) -> None:
    users = stored["parameters"]["histories"]["users"]
    is_used = np.arange(users["items"].shape[1]) < users["lengths"][:, None]
    columns = {"arm": "items", "count": "reward_counts", "mean_reward": "mean_rewards"}
    _pack_table(users, is_used, {field: users.pop(name) for field, name in columns.items()})


@state_migrations.register(Personal)
def pack_arm_histories(stored: Parameters, agent: Personal, problem: Problem) -> None:
    histories = stored["parameters"]["histories"]
    users, histories["round_count"] = histories["users"], histories["users"]["access_count"]
    columns = {"pull_count": users.pop("pull_counts"), "reward_sum": users.pop("reward_sums")}
    _pack_table(users, columns["pull_count"] > 0, columns)


@state_migrations.register(GorthaurTarget)
def pack_seen_arms(stored: Parameters, agent: GorthaurTarget, problem: Problem) -> None:
    if controller := stored["parameters"].get("penalties", {}).get("user_diversity"):
        bits = np.unpackbits(controller["users"].pop("seen_bits"), axis=1, bitorder="little")
        _pack_table(controller["users"], bits > 0, {})


def _pack_table(users: Parameters, is_used: NDArray[np.bool_], columns: dict[str, Any]) -> None:
    """Keep the cells where `is_used`. Their arm is the column index, unless `columns` has one."""
    entries = {name: column[is_used] for name, column in columns.items()}
    users |= {"lengths": is_used.sum(axis=1), "entries": {"arm": is_used.nonzero()[1]} | entries}
