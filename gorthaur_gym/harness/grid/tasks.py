"""The grid of a benchmark, environments × agents × seeds, and its tasks."""

import json
import re
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import MultiDiscrete

from gorthaur_gym.core.validation import check_count, check_number
from gorthaur_gym.envs.named_protocols import list_reference_agents
from gorthaur_gym.envs.scenario import MAX_HORIZON
from gorthaur_gym.harness.grid.entries import (
    GridEntry,
    disambiguate_labels,
    extend_key,
    make_agent_entry,
    make_env_entry,
    split_env_entry,
)
from gorthaur_gym.harness.grid.specs import build_agent, build_env, expand_spec
from gorthaur_gym.harness.grid.tuning_options import TUNING_OPTIONS, TuningOptions
from gorthaur_gym.harness.results.index import GridKeys, Index
from gorthaur_gym.harness.results.labels import to_json_value
from gorthaur_gym.harness.results.schema import RunKey, RunRow
from gorthaur_gym.harness.simulation.custom_metrics import validate_metrics
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.trajectory import Feedback

MAX_RUNS = 1_000_000


class Task(NamedTuple):
    """One run of a grid."""

    env: GridEntry
    agent: GridEntry
    seed: int
    is_verifiable: bool = False  # whether to record the input files and the outcome

    @property
    def key(self) -> RunKey:
        return self.env.key, self.agent.key, self.seed

    @property
    def is_third_party(self) -> bool:
        return self.env.is_third_party or self.agent.is_third_party

    def get_run_options(self) -> dict[str, Any]:
        """Return the keywords of `execute_run`, except for the agent entry's `metrics`."""
        return {**self.env.run_options, "is_verifiable": self.is_verifiable}

    def get_identity_columns(self) -> RunRow:
        """Return the columns of the task's row that do not depend on its outcome."""
        dataset = getattr(self.env.instance.unwrapped, "dataset", None)
        return {
            "env": self.env.label,
            "agent": self.agent.label,
            "env_key": self.env.key,
            "agent_key": self.agent.key,
            "seed": self.seed,
            "n_arms": _get_arm_count(self.env.instance),
            "simulated": bool(getattr(dataset, "simulated", False)),
            "checksum": self.env.settings.get("checksum"),
            "env_settings": json.dumps(self.env.settings),
            "agent_settings": json.dumps(self.agent.settings),
            **self.agent.tuning_columns,
        }


class Grid:
    """Builds and validates all entries, so that invalid arguments raise before the first run."""

    def __init__(
        self,
        envs: Any,
        agents: Any,
        seeds: Any,
        metrics: Any = None,
        adds_references: object = False,
        **options: Any,
    ) -> None:
        """With `adds_references`, the reference agents of each data file join `agents`."""
        options = {"horizon": None, "holdout": 0.0, "delay": 0, "drop": 0.0} | options
        if isinstance(metric := options.get("tuning_metric"), Metric):
            options["tuning_metric"] = f"{metric.name}:{metric.direction}".removesuffix(":None")
        self.options = {name: to_json_value(value) for name, value in options.items()}
        self.tuning = TuningOptions(
            **{name: self.options.pop(name) for name in TUNING_OPTIONS if name in options}
        )
        _check_options(**self.options)
        self.seeds = _normalize_seeds(seeds)
        agent_specs, env_specs = _list_specs("agent", agents), _list_specs("environment", envs)
        runs_per_pair = len(self.seeds) + self.tuning.max_run_count
        run_count = len(env_specs) * len(agent_specs) * runs_per_pair
        check_count("the number of runs", run_count, 1, MAX_RUNS)
        agent_entries = [_build_agent_entry(*spec) for spec in agent_specs]
        env_entries = [
            replace(make_env_entry(*build_env(*s), self.options), spec=s[1]) for s in env_specs
        ]
        for env in env_entries:
            if adds_references and "data" in env.spec:
                names = list_reference_agents(env.instance.unwrapped.dataset)
                agent_entries += [_build_agent_entry(None, name) for name in names]
        self.agents = disambiguate_labels(agent_entries)
        if self.tuning.tuning_trials:
            self.tuning.check_seeds(self.seeds)
            env_entries = list(map(split_env_entry, env_entries))
        self.envs = disambiguate_labels(env_entries)
        self.metrics = validate_metrics(metrics, [env.instance for env in self.envs])
        if self.metrics:
            self.agents = [
                replace(extend_key(agent, sorted(self.metrics.items())), metrics=self.metrics)
                for agent in self.agents
            ]
        # Tuning fills these, by environment label and agent label.
        self.tuned_agents: dict[tuple[str, str], GridEntry] = {}
        self.skipped_pairs: dict[tuple[str, str], str] = {}

    def list_pairs(self) -> list[tuple[GridEntry, GridEntry]]:
        """Return each environment with each agent to run in it."""
        return [
            (env, self.tuned_agents.get((env.label, agent.label), agent))
            for env, agent in product(self.envs, self.agents)
            if (env.label, agent.label) not in self.skipped_pairs
        ]

    def list_tasks(self) -> list[Task]:
        """Return the tasks in seed-major order, so that partial results cover all agents."""
        return [Task(*pair, seed) for seed, pair in product(self.seeds, self.list_pairs())]

    def build_index(self) -> Index:
        keys = GridKeys(
            envs={env.label: env.key for env in self.envs},
            agents={agent.label: agent.key for agent in self.agents},
            seeds=self.seeds,
        )
        if self.tuning.tuning_trials:
            keys["pairs"] = [[env.key, agent.key] for env, agent in self.list_pairs()]
            keys["skipped"] = [[*labels, reason] for labels, reason in self.skipped_pairs.items()]
        return Index([keys], {env.key: _get_arm_names(env.instance) for env in self.envs})


def _build_agent_entry(label: str | None, spec: Any) -> GridEntry:
    return replace(make_agent_entry(*build_agent(label, spec)), spec=spec)


def _check_options(horizon: int | None, holdout: float, delay: int, drop: float) -> None:
    if horizon is not None:
        check_count("horizon", horizon, 1, MAX_HORIZON)
    check_number("holdout", holdout, 0, 1)
    Feedback(delay, drop, np.random.default_rng(0))  # validates delay and drop


def _normalize_seeds(seeds: Any) -> list[int]:
    """Convert a count, a string or an iterable to a list of distinct seeds."""
    if isinstance(seeds, np.ndarray):
        seeds = seeds.tolist()
    if isinstance(seeds, str):
        seeds = _parse_seeds(seeds)
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds, 1, MAX_RUNS)
        return list(range(seeds))
    seeds = seeds if isinstance(seeds, Sized) else list(seeds)
    check_count("the number of seeds", len(seeds), 1, MAX_RUNS)
    for seed in seeds:
        check_count("a seed", seed, 0, 2**63 - 1)
    return list(dict.fromkeys(map(int, seeds)))


def _parse_seeds(text: str) -> int | list[int]:
    """Parse a count, or comma-separated seeds and inclusive ranges.

    >>> _parse_seeds("10"), _parse_seeds("7-7"), _parse_seeds("0, 1000-1002")
    (10, [7], [0, 1000, 1001, 1002])
    """
    if text.strip().isdecimal():
        return int(text)
    seeds: list[int] = []
    for item in filter(str.strip, text.split(",")):
        bounds = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", item)
        if not bounds or (last := int(bounds[2] or bounds[1])) < (first := int(bounds[1])):
            raise ValueError(f"cannot parse the seeds {text!r}; use 10, 1000-1009 or 3,5,8")
        check_count("the number of seeds", len(seeds) + last - first + 1, 1, MAX_RUNS)
        seeds += range(first, last + 1)
    return seeds


def _list_specs(entry_type: str, specs: Any) -> list[tuple[str | None, Any]]:
    """Return (label or None, spec) pairs, with parameter grids expanded."""
    if isinstance(specs, Mapping):
        pairs: Iterable[tuple[str | None, Any]] = (
            (str(label), spec) for label, spec in specs.items()
        )
    elif isinstance(specs, str) or not isinstance(specs, Iterable):
        pairs = [(None, specs)]
    else:
        pairs = ((None, spec) for spec in specs)
    expanded = [(label, variant) for label, spec in pairs for variant in expand_spec(spec)]
    if not expanded:
        raise ValueError(f"a benchmark requires at least one {entry_type}")
    return expanded


def _get_arm_names(env: Any) -> list[str]:
    names = getattr(getattr(env.unwrapped, "dataset", None), "arm_names", None)
    if names and env.action_space == env.unwrapped.action_space:
        return list(names)
    return [f"arm {arm}" for arm in range(_get_arm_count(env))]


def _get_arm_count(env: Any) -> int:
    space = env.action_space
    return int(space.nvec[0] if isinstance(space, MultiDiscrete) else space.n)
