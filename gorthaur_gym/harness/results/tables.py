"""The results of a benchmark, as DataFrames.

`load_results` reads them from a directory, and `benchmark.run_grid` returns them directly. Every
table starts with `env`, `agent` and `seed`, in grid order. In `curves` and the tables below it, the
labels are categorical, so group them with `observed=True`.

runs: one row per finished run.
    simulated, engine, rounds, n_arms, seconds
    accuracy, diversity, regret, new_user_accuracy, ...: each metric of `Result.summary()`, drift
        metrics included; NaN where it does not apply
    uniform, best_arm, ceiling: the reference accuracies (NaN unless the environment is a table)
    marks: a tuple of the drifts' change points, in rounds
    checksum, env_settings, agent_settings, versions: the provenance; the last three are JSON
    notes: statements that must accompany the metrics, or None
    omitted_metrics: why metrics are absent, or None
    primary_metric: the metric that ranks the environment by default
    metric_definitions, user_residuals: the directions of custom metrics, and each user's
        contribution to the metrics, as JSON; `harness.statistics` reads them
    tuned_settings: the values that tuning selected, as `key=value,...`; empty if untuned
superseded: like `table`, for runs that were repeated with the same labels and settings after code
    or input files changed. The other tables exclude them.
failures: one row per failed run, with `error` and `traceback`.
table: the finished and the failed runs, with `error`; `benchmark` returns this.
curves: up to 100 points per run, at the same rounds for all runs in an environment.
    round: the number of completed rounds
    accuracy, diversity: cumulative
    window_accuracy, window_diversity: since the previous point
    timestamp: the Unix time of the last round, in a history with calendar times; otherwise NaN
episode_curves: `round` within an episode, up to 1,000, and the mean cumulative `hits`.
members: `member`, `share`, `accuracy`, `diversity` and final `weight`, for each member of a
    portfolio. Only a stack has weights.
member_curves: `member`, `round`, its `share` of the rounds since the previous point, its `weight`.
arms: `arm` (the index), `name`, `pulls`, `share` and `available` (in any round), for each arm.
phases: `phase`, `start`, `rounds`, `accuracy`, `diversity` and `rounds_to_recover`, for each
    interval between change points, in the runs that have any.

Two tables have `env` and `agent`, but no `seed`:

trials: one row per tuning trial, with `trial` (0 is the agent as given), `settings`, `value` (the
    tuning metric), `target_shortfall` (0 if its targets were met), `is_best`, `seconds`, `error`,
    `confirmed_value` (the mean on fresh seeds, of the default and the finalist) and `p` (one-sided,
    of the finalist against the default).
skipped: one row per agent that does not apply to an environment of a tuned grid, with `reason`.
"""

import logging
import os
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gorthaur_gym.harness.results.directory import ResultStore
from gorthaur_gym.harness.results.index import Index
from gorthaur_gym.harness.results.schema import CURVE_METRICS, RANKING_COLUMNS, iterate_columns
from gorthaur_gym.harness.results.selection import Selection
from gorthaur_gym.harness.simulation.metric_table import REFERENCE_LINES
from gorthaur_gym.harness.simulation.result import LEAVING_NOTE, TEXT_FIELDS

_ID_COLUMNS = ["env", "agent", "seed"]
_STANDARD_METRICS = ["accuracy", "diversity", "regret", "new_user_accuracy"]  # also of failed runs
_PROVENANCE_COLUMNS = ["checksum", "env_settings", "agent_settings", "versions"]


def load_results(folder: str | os.PathLike[str]) -> "Results":
    """Read a results directory, without modifying it.

    Args:
        folder: The `out` of `benchmark` or of `gorthaur bench`.

    Returns:
        The runs of all commands that wrote to it.

    Raises:
        ValueError: It has no results, a corrupt run file, or the format of a newer release.
    """
    results = Results(*ResultStore(Path(folder)).read())
    if superseded_count := len(results.superseded):
        logging.getLogger(__name__).warning(
            "%s: %d runs from before a change of code or input files are in the table `superseded`",
            folder,
            superseded_count,
        )
    return results


class Results:
    """The tables described above, each built on first access.

    Args:
        index: The grids that were requested.
        records: The stored rows.
        reused: See the attribute.

    Attributes:
        envs: The labels of the environments, in the order of the grid.
        agents: The labels of the agents, likewise.
        missing: The number of runs of the last command that are neither finished nor failed.
        reused: The number of stored runs that `run_grid` reused.
    """

    def __init__(self, index: Index, records: pa.Table, reused: int = 0) -> None:
        self.reused = reused
        selection = Selection(index, records)
        self.envs, self.agents = selection.envs, selection.agents
        self.missing = selection.missing_count
        self._current, self._superseded = selection.current, selection.superseded
        self._arm_names, self._grids = selection.arm_names, index.grids

    @cached_property
    def table(self) -> pd.DataFrame:
        return _build_run_table(self._current)

    @cached_property
    def superseded(self) -> pd.DataFrame:
        return _build_run_table(self._superseded)

    @cached_property
    def runs(self) -> pd.DataFrame:
        finished = self.table[self.table["error"].isna()].drop(columns="error")
        return finished.astype({"rounds": int}).reset_index(drop=True)

    @cached_property
    def failures(self) -> pd.DataFrame:
        failed = self._current.select([*_ID_COLUMNS, "error", "traceback"])
        return failed.filter(failed["error"].is_valid()).to_pandas()

    @cached_property
    def trials(self) -> pd.DataFrame:
        is_first_seed = ~self._current.select(_ID_COLUMNS[:2]).to_pandas().duplicated()
        records = self._current.filter(pa.array(is_first_seed, pa.bool_())).combine_chunks()
        labels = records.select(_ID_COLUMNS[:2]).take(pc.list_parent_indices(records["trials"]))
        rows = pa.table({"": pc.list_flatten(records["trials"])}).flatten()
        rows = rows.rename_columns([name.lstrip(".") for name in rows.column_names])
        return pd.concat([labels.to_pandas(), rows.to_pandas()], axis=1)

    @cached_property
    def skipped(self) -> pd.DataFrame:
        reasons = {(env, a): text for g in self._grids for env, a, text in g.get("skipped", ())}
        attempted = set(iterate_columns(self._current, "env", "agent"))
        rows = [(*pair, reason) for pair, reason in reasons.items() if pair not in attempted]
        return pd.DataFrame(rows, columns=["env", "agent", "reason"])

    @cached_property
    def curves(self) -> pd.DataFrame:
        columns = {
            name: self._flatten_column(f"curve_{name}") for name in ("round", *CURVE_METRICS)
        }
        lengths = self._get_list_lengths("curve_round")
        has_times = (self._get_list_lengths("curve_timestamp") > 0).repeat(lengths)
        columns["timestamp"] = np.full(len(has_times), np.nan)
        columns["timestamp"][has_times] = self._flatten_column("curve_timestamp")
        return self._build_long_table(lengths, columns)

    @cached_property
    def episode_curves(self) -> pd.DataFrame:
        lengths = self._get_list_lengths("episode_hits")
        rounds = _concatenate_integers(map(np.arange, lengths)) + 1
        columns = {"round": rounds, "hits": self._flatten_column("episode_hits")}
        return self._build_long_table(lengths, columns)

    @cached_property
    def members(self) -> pd.DataFrame:
        return self._explode_structs("members")

    @cached_property
    def phases(self) -> pd.DataFrame:
        return self._explode_structs("phases")

    @cached_property
    def member_curves(self) -> pd.DataFrame:
        member_counts, point_counts = (
            self._get_list_lengths("members"),
            self._get_list_lengths("curve_round"),
        )
        codes, names = pd.factorize(self.members["member"])
        codes = codes.repeat(point_counts.repeat(member_counts))
        rounds = np.split(self._flatten_column("curve_round"), point_counts.cumsum())
        lengths = member_counts * point_counts
        weights = np.full(lengths.sum(), np.nan, np.float32)
        has_weights = self._get_list_lengths("member_weights") > 0
        weights[has_weights.repeat(lengths)] = self._flatten_column("member_weights")
        columns = {
            "member": pd.Categorical.from_codes(codes, names),
            "round": _concatenate_integers(map(np.tile, rounds, member_counts, strict=False)),
            "share": self._flatten_column("member_shares"),
            "weight": weights,
        }
        return self._build_long_table(lengths, columns)

    @cached_property
    def arms(self) -> pd.DataFrame:
        arm_counts, pulls = self._get_list_lengths("pulls"), self._flatten_column("pulls")
        categories = pd.Index(dict.fromkeys(chain.from_iterable(self._arm_names.values())))
        env_codes = {env: categories.get_indexer(names) for env, names in self._arm_names.items()}
        runs = zip(self._current["env"].to_pylist(), arm_counts, strict=True)
        codes = _concatenate_integers(env_codes[env][:arm_count] for env, arm_count in runs)
        run_indices = np.arange(len(arm_counts)).repeat(arm_counts)
        is_available = np.ones(len(pulls), bool)
        offsets = (arm_counts.cumsum() - arm_counts).repeat(
            self._get_list_lengths("unavailable_arms")
        )
        is_available[offsets + self._flatten_column("unavailable_arms")] = False
        columns = {
            "arm": _concatenate_integers(map(np.arange, arm_counts)),
            "name": pd.Categorical.from_codes(codes, categories),
            "pulls": pulls,
            "share": pulls / np.bincount(run_indices, pulls)[run_indices],
            "available": is_available,
        }
        return self._build_long_table(arm_counts, columns)

    def __repr__(self) -> str:
        return (
            f"Results({len(self.runs):,} runs of {len(self.agents):,} agents in "
            f"{len(self.envs):,} environments; {len(self.failures):,} failed, "
            f"{self.missing:,} missing, {len(self._superseded):,} superseded)"
        )

    def _flatten_column(self, column: str) -> Any:
        return pc.list_flatten(self._current[column]).to_numpy()

    def _get_list_lengths(self, column: str) -> Any:
        return pc.list_value_length(self._current[column]).fill_null(0).to_numpy().astype(np.int64)

    def _explode_structs(self, column: str) -> pd.DataFrame:
        rows = pc.list_flatten(self._current[column])
        columns = {field.name: pc.struct_field(rows, field.name).to_numpy() for field in rows.type}
        return self._build_long_table(self._get_list_lengths(column), columns)

    def _build_long_table(self, lengths: Any, columns: dict[str, Any]) -> pd.DataFrame:
        """Return a table with `lengths[i]` rows for the i-th run."""
        label_columns = {
            name: pd.Categorical(self._current[name].to_pylist(), labels).repeat(lengths)
            for name, labels in (("env", self.envs), ("agent", self.agents))
        }
        seeds = self._current["seed"].to_numpy().repeat(lengths)
        return pd.DataFrame({**label_columns, "seed": seeds, **columns})


def _build_run_table(records: pa.Table) -> pd.DataFrame:
    text_rows = [dict(row or ()) for row in records["words"].to_pylist()]
    text_fields = pd.DataFrame(text_rows)
    for name in TEXT_FIELDS:
        text_fields[name] = pd.Series([row.get(name) for row in text_rows], dtype=object)
    metrics = pd.DataFrame([dict(row or ()) for row in records["figures"].to_pylist()])
    names = dict.fromkeys([*_STANDARD_METRICS, *metrics, *REFERENCE_LINES])
    metrics = metrics.reindex(columns=[name for name in names if name not in text_fields]).astype(
        float
    )
    details = records.select(["simulated", "engine", "rounds", "n_arms", "seconds"]).to_pandas()
    details["marks"] = [tuple(marks or ()) for marks in records["marks"].to_pylist()]
    details["tuned_settings"] = records["tuned_settings"].fill_null("").to_pandas()
    provenance = records.select([*_PROVENANCE_COLUMNS, "error"]).to_pandas()
    labels = records.select(_ID_COLUMNS).to_pandas()
    ranking = records.select(RANKING_COLUMNS).to_pandas()
    table = pd.concat([labels, metrics, text_fields, details, provenance, ranking], axis=1)
    return table.assign(primary_metric=get_primary_metrics(table))


def get_primary_metrics(runs: pd.DataFrame) -> pd.Series:
    """Return each run's primary metric. Formats 1 and 2 lack it, but note leaving. @private"""
    names, notes = (runs.get(name, [None] * len(runs)) for name in ("primary_metric", "notes"))
    leaving_metric = "episode_return" if "episode_return" in runs else "accuracy"
    defaults = [leaving_metric if LEAVING_NOTE in str(text) else "accuracy" for text in notes]
    return pd.Series(names, runs.index, str).fillna(pd.Series(defaults, runs.index, str))


def _concatenate_integers(arrays: Iterable[Any]) -> Any:
    return np.concatenate([np.empty(0, np.int64), *arrays])
