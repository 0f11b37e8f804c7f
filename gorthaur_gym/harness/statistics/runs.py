"""The metrics of a table of runs, and its validation."""

import json
from dataclasses import replace
from typing import Any

import pandas as pd

from gorthaur_gym.harness.results.tables import get_primary_metrics
from gorthaur_gym.harness.simulation.custom_metrics import RESERVED_NAMES
from gorthaur_gym.harness.simulation.metric import Metric, MetricSpec, select_metric
from gorthaur_gym.harness.simulation.metric_table import CUSTOM, METRICS
from gorthaur_gym.harness.statistics.references import compute_mix, exceeds_reference

_METADATA_COLUMNS = ("seed", "rounds", "n_arms", "seconds")
_NEGLIGIBLE_REPEAT_RATE = 0.005


def prepare_runs(runs: pd.DataFrame, metric: str | Metric | None = None) -> pd.DataFrame:
    """Drop failed runs, add the `mix` column, and validate `metric` and the row keys.

    Args:
        runs: A row per run.
        metric: The metric to rank by.

    Returns:
        A new table.

    Raises:
        ValueError: `metric` is unknown or has no direction, or two rows are the same run.
    """
    runs = runs.dropna(subset="accuracy").reset_index(drop=True)
    runs = runs.assign(mix=compute_mix(runs))
    if metric is not None:
        select_metric(metric, get_metrics(runs))
    if {"uniform", "rounds", "rounds_to_recover"} <= set(runs):
        # An agent at the level of uniform play loses nothing in a drift, and would rank first.
        drifted = runs[runs["env"].isin(runs["env"][runs["rounds_to_recover"].notna()])]
        is_applicable = exceeds_reference(drifted, drifted["uniform"]) | drifted["uniform"].isna()
        runs.loc[drifted.index[~is_applicable], ["rounds_to_recover", "recovered"]] = None
    if len(duplicates := runs[runs.duplicated(["env", "agent", "seed"])]):
        env, agent, seed = duplicates.iloc[0][["env", "agent", "seed"]]
        raise ValueError(
            f"runs has duplicate rows for env {env!r}, agent {agent!r} and seed {seed}; "
            "use distinct labels"
        )
    return runs


def get_metric_columns(runs: pd.DataFrame) -> list[str]:
    """List the metrics of a table.

    Args:
        runs: A row per run.

    Returns:
        The names of the numeric columns that describe the outcome of a run.
    """
    return [name for name in runs.select_dtypes("number") if name not in _METADATA_COLUMNS]


def get_metrics(runs: pd.DataFrame) -> dict[str, MetricSpec]:
    """Return a row of the metric table for `mix` and each metric column, the built-in first."""
    columns = [*get_metric_columns(runs), "mix"]
    metrics = {name: metric for name, metric in METRICS.items() if name in columns}
    definitions: dict[str, list[dict[str, Any]]] = {}
    for text in (
        runs["metric_definitions"].dropna().unique() if "metric_definitions" in runs else ()
    ):
        for name, fields in json.loads(text).items():
            definitions.setdefault(name, []).append(fields)
    for name in (name for name in columns if name in definitions or name not in metrics):
        fields = {"heading": name, "in_terminal": True, **definitions.get(name, [{}])[-1]}
        directions = {other["direction"] for other in definitions.get(name, ())} - {None}
        fields["direction"] = directions.pop() if len(directions) == 1 else None
        metric = MetricSpec(name, **fields, section=CUSTOM, short_heading=fields["heading"])
        # The reference lines and the targets have their own places in tables.
        metrics[name] = (
            replace(metric, section=None, short_heading="") if name in RESERVED_NAMES else metric
        )
    return metrics


def select_metrics(runs: pd.DataFrame, metric: str | Metric | None) -> dict[Any, MetricSpec]:
    """Return the metric that ranks each environment with a finished run."""
    metrics, runs = get_metrics(runs), runs.dropna(subset="accuracy")
    names = dict(zip(runs["env"], get_primary_metrics(runs), strict=True))
    return {env: select_metric(metric or name, metrics) for env, name in names.items()}


def has_repeats(runs: pd.DataFrame) -> bool:
    """Test whether accuracy depends on repeated (user, item) pairs.

    Args:
        runs: A row per run, or a leaderboard.

    Returns:
        Whether any row has a repeat rate above 0.5%. A history's rows do not count, because an
        item pays there only when the user chooses it.
    """
    if "recall" in runs:
        runs = runs[runs["recall"].isna()]
    return "repeat_rate" in runs and bool((runs["repeat_rate"] > _NEGLIGIBLE_REPEAT_RATE).any())
