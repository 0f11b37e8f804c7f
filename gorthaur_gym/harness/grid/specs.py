"""Expanding environment and agent specifications, and building labelled instances from them."""

import inspect
import math
import os
import re
from annotationlib import Format
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np

from gorthaur_gym.core.agent import Agent, get_label
from gorthaur_gym.core.registry import (
    is_agent_file,
    make_agent,
    make_env,
    parse_agent_spec,
)
from gorthaur_gym.core.training import iterate_nested_agents
from gorthaur_gym.core.validation import check_choice, check_count
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.user_files import is_data_file, load_user_dataset
from gorthaur_gym.envs.named_protocols import build_protocol_options
from gorthaur_gym.envs.protocol import PROTOCOL_OPTIONS, make_fatigue
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.results.labels import append_settings, has_constant_label, to_json_value
from gorthaur_gym.harness.simulation.run import get_env_label

# A mapping is a table, as in a grid file.
type AgentSpec = str | os.PathLike[str] | Agent | Mapping[str, Any]
type EnvSpec = str | os.PathLike[str] | gym.Env[Any, Any] | Dataset | Mapping[str, Any]
type AgentSpecs = AgentSpec | Iterable[AgentSpec]
type EnvSpecs = EnvSpec | Iterable[EnvSpec]

MAX_VARIANTS = 10_000
_LABELLED_OPTIONS = ("arrival_order", "expose_user_id", *PROTOCOL_OPTIONS)
_ENV_OPTIONS = ("drifts", "reward_noise", "horizon", *_LABELLED_OPTIONS)
_CHOICES_PATTERN = re.compile(r'\{([^{}"]*)\}')  # braces that contain a quote are JSON


@dataclass(frozen=True)
class BuiltAgent:
    """A specification that has the result of an earlier `build_agent`."""

    agent: Agent
    arguments: dict[str, Any]


def expand_spec(spec: Any) -> list[Any]:
    """Return the Cartesian product of a name's choices in braces, or of a table's `grid` lists.

    >>> expand_spec("linucb:alpha={0.1, 1},ridge=2")
    ['linucb:alpha=0.1,ridge=2', 'linucb:alpha=1,ridge=2']
    >>> expand_spec({"kind": "linucb", "grid": {"alpha": [0.1, 1]}})
    [{'kind': 'linucb', 'alpha': 0.1}, {'kind': 'linucb', 'alpha': 1}]
    """
    if isinstance(spec, str) and not is_data_file(spec):
        choices = [
            [item.strip() for item in re.split(r",(?![^\[]*\])", text)] if index % 2 else [text]
            for index, text in enumerate(_CHOICES_PATTERN.split(spec))
        ]
        return ["".join(parts) for parts in _list_combinations(choices)]
    if not isinstance(spec, Mapping):
        return [spec]
    fixed_settings = dict(spec)
    grid = fixed_settings.pop("grid", {})
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must be a table such as {{alpha = [0.1, 1]}}, not {grid!r}")
    grid = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in grid.items()}
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise ValueError(f"{key} in a grid must be a list of values, not {values!r}")
        if key in fixed_settings:
            raise ValueError(f"{key} is given both as a setting and in the grid")
    for key in fixed_settings.keys() & {"kind", "id"}:
        grid = {key: expand_spec(fixed_settings.pop(key)), **grid}
    combinations = _list_combinations([*grid.values()])
    return [dict(zip(grid, values, strict=True)) | fixed_settings for values in combinations]


def build_agent(label: str | None, spec: Any) -> tuple[str, Agent, dict[str, Any]]:
    """Return the label, the agent and its arguments, from an agent, a name or a table."""
    if isinstance(spec, BuiltAgent):
        return str(label), spec.agent, spec.arguments
    settings = dict(spec) if isinstance(spec, Mapping) else {"kind": spec}
    if "kind" not in settings:
        raise ValueError(f'the agent {spec!r} needs a kind key, such as kind = "linucb"')
    agent_spec, name = settings.pop("kind"), settings.pop("name", None)
    search_space = settings.pop("search_space", None)
    if isinstance(agent_spec, os.PathLike):
        agent_spec = os.fspath(agent_spec)
    if settings and not isinstance(agent_spec, str):
        raise ValueError(f"kind must be an agent name if settings are given, not {agent_spec!r}")
    agent = make_agent(agent_spec, **settings)
    default_label = get_label(agent)
    if isinstance(agent_spec, str) and not is_agent_file(agent_spec):
        factory_name, named_settings = parse_agent_spec(agent_spec)
        settings = named_settings | settings
        if has_constant_label(agent):
            default_label = append_settings(default_label, to_json_value(settings))
        elif "=" in str(settings) and any(map(has_constant_label, iterate_nested_agents(agent))):
            # The portfolio's label would omit the settings of such a member.
            default_label = append_settings(factory_name, to_json_value(settings))
        if ":" in factory_name and not factory_name.endswith(f":{type(agent).__qualname__}"):
            settings["factory"] = factory_name
    if search_space is not None:
        settings["search_space"] = search_space
    return str(label or name or default_label), agent, settings


def build_env(label: str | None, spec: Any) -> tuple[str, gym.Env[Any, Any]]:
    """Return the label and the environment, from an instance, id, dataset, file or table."""
    if isinstance(spec, gym.Env):
        return label or get_env_label(spec), spec
    is_data = isinstance(spec, Dataset | os.PathLike) or is_data_file(spec)
    options = dict(spec) if isinstance(spec, Mapping) else {"data" if is_data else "id": spec}
    name = options.pop("name", None)
    if ("id" in options) == ("data" in options):
        raise ValueError(f"the environment {spec!r} needs either an id or data")
    if "id" in options:
        env_id = options.pop("id")
        if "gorthaur_gym" in str(getattr(gym.registry.get(env_id), "entry_point", "")):
            parameters = inspect.signature(TableEnv, annotation_format=Format.FORWARDREF).parameters
            for key in options:
                check_choice(f"{env_id} setting", key, [*parameters, *PROTOCOL_OPTIONS])
        env = make_env(env_id, **options)
    else:
        data, load_options = options.pop("data"), options
        options = {key: load_options.pop(key) for key in _ENV_OPTIONS if key in load_options}
        protocol = load_options.pop("protocol", "paper")
        if isinstance(data, Dataset) and load_options:
            raise ValueError(f"{next(iter(load_options))} requires a data file, not a Dataset")
        dataset = data if isinstance(data, Dataset) else load_user_dataset(data, **load_options)
        defaults = build_protocol_options(protocol, dataset, has_labels="label" in load_options)
        env = make_env("Table-v0", dataset=dataset, **defaults | options)
    return str(label or name or " + ".join([get_env_label(env), *_format_options(options)])), env


def _list_combinations(choices: list[Any]) -> list[Any]:
    check_count("the number of settings in a grid", math.prod(map(len, choices)), 1, MAX_VARIANTS)
    return list(product(*choices))


def _format_options(options: dict[str, Any]) -> list[str]:
    """Return the label suffixes for the drifts, reward noise and `_LABELLED_OPTIONS`."""
    drifts, noise = options.get("drifts") or [], options.get("reward_noise")
    drifts = drifts if isinstance(drifts, list | tuple) else [drifts]
    if fatigue := make_fatigue(options.get("fatigue")):
        options = options | {"fatigue": f"{fatigue.window},{fatigue.max_repeats} (simulated)"}
    settings = [f"{key}={options[key]}" for key in _LABELLED_OPTIONS if key in options]
    return [*map(_format_drift, drifts), *([f"reward_noise={noise}"] if noise else []), *settings]


def _format_drift(drift: Any) -> str:
    if not isinstance(drift, Mapping):
        return drift if isinstance(drift, str) else type(drift).__name__
    settings = ",".join(f"{key}={value}" for key, value in drift.items() if key != "kind")
    return f"{drift['kind']}:{settings}".removesuffix(":")
