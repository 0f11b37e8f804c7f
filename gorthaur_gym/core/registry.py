"""Agents and environments by name."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import gymnasium as gym

from gorthaur_gym.core.agent import Agent, check_is_agent
from gorthaur_gym.core.specs import check_settings, parse_agent_spec
from gorthaur_gym.core.training import is_loaded
from gorthaur_gym.core.validation import check_choice

GROUP = "gorthaur_gym.agents"


@cache
def get_agent_entry_points() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def is_agent_file(name: str) -> bool:
    return name.endswith(".agent") and "=" not in name


def make_agent(agent: Agent | str, **settings: object) -> Agent:
    """Create an agent from its name.

    Args:
        agent: `name[:key=value,...]`, `module:Class`, FILE.agent or an agent. An agent from
            `load` is wrapped in `Pretrained`, so that `reset` keeps its training.
        **settings: Constructor arguments, which override those in the name.

    Returns:
        A new agent, or `agent` itself if it is one.

    Raises:
        ValueError: The name or a setting is unknown or invalid.
        TypeError: The result lacks the methods of an agent.

    >>> make_agent("linucb:alpha=1.5,intercept=false").name
    'linucb:alpha=1.5,intercept=false'
    """
    if is_agent_file(agent) if isinstance(agent, str) else is_loaded(agent):
        agent = _load_factory("saved")(agent, **settings)
    elif isinstance(agent, str):
        name, named_settings = parse_agent_spec(agent)
        factory = _load_factory(name)
        settings = named_settings | settings
        check_settings(name, factory, settings)
        agent = factory(**settings)
    check_is_agent(agent)
    return agent


def make_env(env: gym.Env[Any, Any] | str, **options: Any) -> gym.Env[Any, Any]:
    """Return `env`, or a new environment if it is an id."""
    if not isinstance(env, str):
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be an id or a Gymnasium environment, not {env!r}")
        return env
    if ":" not in env and env not in gym.registry:
        ids = [id_ for id_, spec in gym.registry.items() if "gorthaur" in str(spec.entry_point)]
        check_choice("environment", env, ids)
    return gym.make(env, **options)


def _load_factory(name: str) -> Callable[..., Agent]:
    entries = get_agent_entry_points()
    module, colon, rest = name.partition(":")
    if not colon:
        key = name if name in entries else name.lower()
        check_choice("agent", key, entries)
        return entries[key].load()
    if module in entries:
        raise ValueError(f"cannot parse setting {rest!r}: expected key=value")
    try:
        return EntryPoint(name, name, GROUP).load()
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot load the agent {name!r}: {error}") from error
