"""The environments and agents of a grid, with their labels, cache keys and settings."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym

from gorthaur_gym.core.agent import Agent, Problem, resolve_horizon
from gorthaur_gym.core.wrappers import get_step_limit
from gorthaur_gym.envs.protocol import Protocol
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from gorthaur_gym.harness.provenance.versions import get_build_id
from gorthaur_gym.harness.results.labels import (
    append_settings,
    get_settings,
    make_unique_label,
    to_json_value,
)
from gorthaur_gym.harness.simulation.user_split import split_env

_SCENARIO_SETTINGS = ("reward_noise", "drifts", "arrival_order", "expose_user_id")


@dataclass(frozen=True)
class GridEntry:
    """An environment or an agent. `key` is a digest of everything that determines its runs."""

    label: str
    key: str
    instance: Any
    settings: dict[str, Any]
    user_modules: set[str]  # modules that are not installed, so workers may be unable to import
    is_third_party: bool  # whether its code may read state that the key does not cover
    run_options: Mapping[str, Any] = field(default_factory=dict)  # of an environment entry
    metrics: Any = None  # of an agent entry: the `metrics` of its runs
    spec: Any = None  # from which the entry was built
    arguments: Mapping[str, Any] = field(default_factory=dict)  # in an agent's specification
    search_space: Any = None  # in an agent's specification
    tuning_env: "GridEntry | None" = None  # of an environment entry, if the grid is tuned
    tuning_columns: Mapping[str, Any] = field(default_factory=dict)  # of a tuned agent's rows


def make_agent_entry(label: str, agent: Agent, arguments: Mapping[str, Any]) -> GridEntry:
    """`arguments` are the factory's arguments, if the agent was specified by name."""
    arguments = dict(arguments)
    search_space = arguments.pop("search_space", None)
    fingerprint, reset_copy = Fingerprint(agent), _copy_instance(label, agent)
    key, modules = fingerprint.digest, fingerprint.user_modules
    if fingerprint.has_rng and modules:
        # An unseeded generator differs in each process, so hash its state after a seeded reset.
        with suppress(Exception):
            reset_copy.reset(Problem(2, 2, 100), seed=0)
            key = Fingerprint(agent, include_rng=False).digest + Fingerprint(reset_copy).digest
    settings = {"class": _get_class_path(agent), **to_json_value(arguments), **get_settings(agent)}
    return GridEntry(
        label,
        key,
        agent,
        settings,
        modules,
        fingerprint.has_third_party_code,
        arguments=arguments,
        search_space=search_space,
    )


def make_env_entry(label: str, env: gym.Env[Any, Any], options: Mapping[str, Any]) -> GridEntry:
    """The key and the settings include `options`, the options of `run`."""
    _copy_instance(label, env)
    horizon = resolve_horizon(env, options["horizon"])
    if isinstance(table := env.unwrapped, TableEnv) and table.scenario.arrival_rows is not None:
        horizon = min(horizon, len(table.scenario.arrival_rows) * int(table.episode_length or 1))
    run_options = {name: float(options[name]) for name in ("holdout", "drop")}
    run_options |= {"horizon": int(horizon), "delay": int(options["delay"])}
    settings = _get_env_settings(env) | run_options
    fingerprint = Fingerprint(env, run_options, get_build_id())
    key, modules = fingerprint.digest, fingerprint.user_modules
    return GridEntry(label, key, env, settings, modules, fingerprint.has_third_party_code, options)


def split_env_entry(entry: GridEntry) -> GridEntry:
    """Return the entry for the evaluation of tuned agents, with its `tuning_env`."""
    options = entry.run_options
    envs = split_env(entry.instance, options["horizon"], options["holdout"])
    tuning_env, evaluation_env = (make_env_entry(entry.label, env, options) for env in envs)
    return replace(evaluation_env, spec=entry.spec, tuning_env=tuning_env)


def extend_key(entry: GridEntry, *values: Any) -> GridEntry:
    """Return `entry` with the state and the code of `values` added to its key."""
    fingerprint = Fingerprint(entry.key, *values)
    return replace(
        entry,
        key=fingerprint.digest,
        user_modules=entry.user_modules | fingerprint.user_modules,
        is_third_party=entry.is_third_party or fingerprint.has_third_party_code,
    )


def disambiguate_labels(entries: Iterable[GridEntry]) -> list[GridEntry]:
    """Drop duplicate entries, and append to equal labels the settings in which they differ."""
    entries_by_label: dict[str, dict[str, GridEntry]] = defaultdict(dict)
    for entry in entries:
        space_digest = "" if entry.search_space is None else Fingerprint(entry.search_space).digest
        entries_by_label[entry.label].setdefault(entry.key + space_digest, entry)
    unique_entries, used_labels = [], set(entries_by_label)
    for shared_label, group in entries_by_label.items():
        used_labels.remove(shared_label)
        distinct_settings = _get_distinct_settings([entry.settings for entry in group.values()])
        for entry in group.values():
            label = make_unique_label(shared_label, entry.settings, distinct_settings, used_labels)
            used_labels.add(label)
            key = Fingerprint(entry.key, label.encode()).digest
            unique_entries.append(replace(entry, label=label, key=key))
    return unique_entries


def _get_env_settings(env: gym.Env[Any, Any]) -> dict[str, Any]:
    base = env.unwrapped
    settings: dict[str, Any] = {"id": base.spec and base.spec.id, "class": _get_class_path(base)}
    if isinstance(base, TableEnv):
        settings |= {"dataset": base.dataset.name, "checksum": base.dataset.checksum}
        settings |= to_json_value(
            {name: getattr(base.scenario, name) for name in _SCENARIO_SETTINGS}
        )
        # Defaults are left out, so that the settings equal those of stored runs without them.
        protocol = base.scenario.protocol.limit_episode_length(get_step_limit(env))
        options, defaults = vars(protocol), vars(Protocol())
        settings |= to_json_value({k: v for k, v in options.items() if v != defaults[k]})
        if base.scenario.has_user_split:
            settings["excludes_tuning_users"] = True
    else:
        settings |= get_settings(base)
    while isinstance(env, gym.Wrapper):
        settings["wrappers"] = [*settings.get("wrappers", ()), _describe_wrapper(env)]
        env = env.env
    return settings


def _describe_wrapper(wrapper: gym.Wrapper[Any, Any, Any, Any]) -> str:
    # The attributes of the wrappers that `gym.make` adds are run state.
    has_settings = type(wrapper).__module__ != "gymnasium.wrappers.common"
    return append_settings(type(wrapper).__name__, get_settings(wrapper) if has_settings else {})


def _copy_instance(label: str, instance: Any) -> Any:
    try:
        return copy.deepcopy(instance)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise ValueError(
            f"{label} cannot be copied ({error}), but each run requires a deep copy; "
            "open files, locks and connections in reset, not in the constructor"
        ) from error


def _get_distinct_settings(group: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `group[0]` and, for each setting, the first item of `group` with another value."""
    first = group[0]
    return [first] + [
        next((other for other in group if repr(other.get(name)) != repr(first.get(name))), first)
        for name in {name for settings in group for name in settings}
    ]


def _get_class_path(instance: Any) -> str:
    return f"{type(instance).__module__}:{type(instance).__qualname__}"
