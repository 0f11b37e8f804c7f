"""Selecting and labelling the stored runs that `Results` contains.

A series is the runs of one environment key and one agent key. It is superseded only by a more
recent series with the same labels and settings. Where current series share a label, the most recent
one keeps it, and the others get their differing settings appended.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from gorthaur_gym.harness.results.index import Index, list_pair_keys
from gorthaur_gym.harness.results.labels import make_unique_label
from gorthaur_gym.harness.results.schema import iterate_columns


@dataclass
class _Series:
    env_key: str
    agent_key: str
    env: str
    agent: str
    env_settings: str
    agent_settings: str
    revision: int
    row_indices: dict[int, int] = field(default_factory=dict)  # by seed


class Selection:
    """The rows of a results directory, divided into `current` and `superseded`.

    Attributes:
        envs, agents: The labels of `current` and of the last grid, in order of first use.
        arm_names: The arm names for each environment label.
        missing_count: The number of runs of the last grid that have no row.
    """

    def __init__(self, index: Index, records: pa.Table) -> None:
        all_series, superseded_rows = _group_rows(index, records)
        series_by_configuration: dict[tuple[str, ...], _Series] = {}
        for series in all_series:
            configuration = series.env, series.env_settings, series.agent, series.agent_settings
            if series_by_configuration.setdefault(configuration, series) is not series:
                superseded_rows += series.row_indices.values()
        current = list(series_by_configuration.values())

        env_labels = _assign_labels({s.env_key: (s.env, s.env_settings) for s in current})
        agents_by_env: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
        for series in current:
            agents_by_env[series.env_key][series.agent_key] = series.agent, series.agent_settings
        agent_labels = {key: _assign_labels(agents) for key, agents in agents_by_env.items()}
        labels = [(env_labels[s.env_key], agent_labels[s.env_key][s.agent_key]) for s in current]
        self.envs = _sort_labels(index, records, "env", (env for env, _ in labels))
        self.agents = _sort_labels(index, records, "agent", (agent for _, agent in labels))

        env_indices, agent_indices = map(_index_labels, (self.envs, self.agents))
        rows = sorted(
            (env_indices[env], agent_indices[agent], seed, row_index)
            for (env, agent), series in zip(labels, current, strict=True)
            for seed, row_index in series.row_indices.items()
        )
        self.current = records.take(pa.array([row[-1] for row in rows], pa.int64()))
        for column, names in enumerate((self.envs, self.agents)):
            values = pa.array([names[row[column]] for row in rows], pa.string())
            self.current = self.current.set_column(column, records.field(column), values)
        self.superseded = records.take(pa.array(sorted(superseded_rows), pa.int64()))
        self.arm_names = _get_arm_names(index, records, env_labels)
        stored_keys = {(s.env_key, s.agent_key, seed) for s in current for seed in s.row_indices}
        self.missing_count = sum(key not in stored_keys for key in index.iterate_planned_keys())


def _group_rows(index: Index, records: pa.Table) -> tuple[list[_Series], list[int]]:
    """Return the series, the most recent first, and the finished rows of their other revisions."""
    names = "env_key", "agent_key", "env", "agent", "env_settings", "agent_settings", "revision"
    has_failed = records["error"].is_valid().to_pylist()
    series_by_key: dict[tuple[str, str], _Series] = {}
    superseded_rows = []
    rows = list(enumerate(iterate_columns(records, "seed", *names)))
    for row_index, (seed, *values) in reversed(rows):
        if (series := series_by_key.get(key := (values[0], values[1]))) is None:
            series = series_by_key[key] = _Series(*values)
        if values[-1] != series.revision:
            superseded_rows += [] if has_failed[row_index] else [row_index]
        elif seed not in series.row_indices or not has_failed[row_index]:
            series.row_indices[seed] = row_index
    grid_indices = {
        key: grid_index
        for grid_index, grid in enumerate(index.grids)
        for key in list_pair_keys(grid)
    }
    keys = sorted(series_by_key, key=lambda key: -grid_indices.get(key, -1))
    return [series_by_key[key] for key in keys], superseded_rows


def _assign_labels(entries: dict[str, tuple[str, str]]) -> dict[str, str]:
    """Map each key to a unique label, given its label and JSON settings, the most recent first."""
    latest_keys = {label: key for key, (label, _) in reversed(entries.items())}
    labels, used_labels = {}, set(latest_keys)
    for key, (label, settings) in entries.items():
        if (latest_key := latest_keys[label]) != key:
            latest_settings = json.loads(entries[latest_key][1])
            label = make_unique_label(label, json.loads(settings), [latest_settings], used_labels)
            used_labels.add(label)
        labels[key] = label
    return labels


def _sort_labels(index: Index, records: pa.Table, column: str, labels: Iterable[str]) -> list[str]:
    """Return `labels` and those of the last grid, in order of first use."""
    grids = [grid["envs"] if column == "env" else grid["agents"] for grid in index.grids]
    indexed = dict.fromkeys(label for grid in grids for label in grid)
    unindexed = [label for label in records[column].unique().to_pylist() if label not in indexed]
    included = dict.fromkeys([*labels, *(grids[-1] if grids else ())])
    return [
        label for label in dict.fromkeys([*unindexed, *indexed, *included]) if label in included
    ]


def _index_labels(labels: list[str]) -> dict[str, int]:
    return {label: index for index, label in enumerate(labels)}


def _get_arm_names(
    index: Index, records: pa.Table, env_labels: dict[str, str]
) -> dict[str, list[str]]:
    arm_counts = dict(iterate_columns(records, "env_key", "n_arms"))
    stored = {
        key: names for key, names in iterate_columns(records, "env_key", "arm_names") if names
    }
    names_by_key = stored | index.arm_names
    return {
        label: names_by_key.get(key) or [f"arm {arm}" for arm in range(arm_counts[key])]
        for key, label in env_labels.items()
    }
