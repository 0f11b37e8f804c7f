"""Whether an agent starts a run trained, and on which problems.

An agent declares training that survives `reset` with one of two attributes:
`training_problems`, a sequence in the format of `get_training_problems`, or
`is_pretrained = True` if the problem is unknown.
"""

from collections.abc import Iterator
from typing import Any

from gorthaur_gym.core.agent import Agent, Problem

LOADED_FLAG = "_is_loaded"


def get_training_problems(agent: Agent, *, reset: bool = True) -> list[Problem | None]:
    """Return the problem of each trained part of `agent`, or None where that is unknown.

    The list is empty for an untrained agent. With `reset=False`, the agent's current state
    counts as training.
    """
    if not reset and has_been_reset(agent):
        problem = getattr(agent, "problem", None)
        return [problem if isinstance(problem, Problem) else None]
    if (declared := _get_declared_problems(agent)) is not None:
        return declared
    if members := _get_members(agent):
        return [problem for member in members for problem in get_training_problems(member)]
    # A user's adapter may transform the contexts, so its inner agent's problem is not its own.
    return [None for part in iterate_nested_agents(agent) if _get_declared_problems(part)]


def has_been_reset(agent: Agent) -> bool:
    """Return whether `agent` has a `problem`, or any attribute if its class keeps no problem."""
    return getattr(agent, "problem", getattr(agent, "__dict__", True) or None) is not None


def mark_loaded(agent: Agent) -> None:
    """Record that `agent` holds training from a file, which a run must not erase."""
    if has_been_reset(agent):
        getattr(agent, "__dict__", {})[LOADED_FLAG] = True


def is_loaded(agent: Agent) -> bool:
    return LOADED_FLAG in getattr(agent, "__dict__", ())


def iterate_nested_agents(agent: Agent) -> Iterator[Agent]:
    """Yield `agent` and each agent in its attributes or their collections, at any depth."""
    pending, visited = [agent], {id(agent)}
    while pending:
        yield (parent := pending.pop())
        for value in list(getattr(parent, "__dict__", {}).values()):
            items = list(value.values()) if isinstance(value, dict) else value
            for item in items if isinstance(items, list | tuple) else [items]:
                if _is_agent(item) and id(item) not in visited:
                    visited.add(id(item))
                    pending.append(item)


def _get_declared_problems(agent: Any) -> list[Problem | None] | None:
    if hasattr(agent, "training_problems"):
        return list(agent.training_problems)
    return [None] if getattr(agent, "is_pretrained", False) else None


def _get_members(agent: Any) -> list[Agent]:
    members = getattr(agent, "members", ())
    return list(filter(_is_agent, members)) if isinstance(members, list | tuple) else []


def _is_agent(value: Any) -> bool:
    return hasattr(type(value), "act") and hasattr(type(value), "observe")
