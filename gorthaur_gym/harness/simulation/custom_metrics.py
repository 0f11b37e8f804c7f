"""The user's own metrics: functions from a `Result` to a number."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.metric_table import METRICS, REFERENCE_LINES
from gorthaur_gym.harness.simulation.result import IDENTITY_FIELDS, TEXT_FIELDS, Result

type MetricFunctions = Iterable[Metric] | Mapping[str, Metric | Callable[[Result], float | None]]

TARGET_METRICS = ("diversity", "gini", "user_diversity", "intra_list_diversity")
# The keys of `Result.summary`, and the other columns of the run table and the leaderboard.
RESERVED_NAMES = {
    *(*IDENTITY_FIELDS, *TEXT_FIELDS, *METRICS.keys() - {"critical_accuracy"}, *REFERENCE_LINES),
    *(f"{name}_target" for name in TARGET_METRICS),
    *("n_arms", "seconds", "marks", "checksum", "env_settings", "agent_settings", "versions"),
    *("error", "rank", "seeds", "on_front", "environment", "front", "p", "target", "reference"),
    *("target_status", "tuned_settings", "primary_metric", "metric_definitions", "user_residuals"),
    "ranked_by",
}


def list_metrics(
    envs: Iterable[gym.Env[Any, Any]], custom_metrics: Mapping[str, Metric]
) -> dict[str, Metric]:
    """Return the metrics that `Result.compute_metric` accepts after a run in one of `envs`."""
    datasets = [getattr(env.unwrapped, "dataset", None) for env in envs]
    names = [f"{name}_accuracy" for data in datasets for name in getattr(data, "segments", ())]
    built_in = {name: metric for name, metric in METRICS.items() if metric.function}
    return {**built_in, **{n: Metric(n, direction="maximize") for n in names}, **custom_metrics}


def validate_metrics(metrics: Any, envs: Iterable[gym.Env[Any, Any]]) -> dict[str, Metric]:
    """Return `metrics` by name. Raise unless each has a function and an unused name."""
    metrics = [metrics] if isinstance(metrics, Metric) else {} if metrics is None else metrics
    if isinstance(metrics, Mapping):
        metrics = [
            replace(value, name=name) if isinstance(value, Metric) else Metric(name, value)
            for name, value in metrics.items()
        ]
    metrics = list(metrics) if isinstance(metrics, Iterable) else [metrics]
    if invalid := [m for m in metrics if not (isinstance(m, Metric) and m.function is not None)]:
        raise ValueError(
            "metrics must map names to functions, or list gg.Metric objects with functions; "
            f"found {invalid[0]!r}"
        )
    names, reserved = [m.name for m in metrics], RESERVED_NAMES | set(list_metrics(envs, {}))
    suffixes = "low", "high", "uncertainty"
    reserved |= {f"{name}_{suffix}" for name in (*reserved, *names) for suffix in suffixes}
    for name in names:
        if name in reserved or names.count(name) > 1:
            cause = "a built-in column" if name in reserved else "repeated"
            raise ValueError(f"the name {name!r} in metrics is {cause}; use another")
    return dict(zip(names, metrics, strict=True))


def compute_custom_metrics(
    metrics: Mapping[str, Metric], result: Result
) -> dict[str, float | None]:
    """Return the values of `metrics`, and add their declarations and user totals to `result`."""
    values = {}
    for name, metric in metrics.items():
        assert metric.function is not None
        try:
            value = metric.function(result)
        except Exception as error:
            error.add_note(f"raised by metrics[{name!r}]")
            raise
        if metric.per_round and value is not None:
            value = _average_rounds(name, np.asarray(value), result)
        if not isinstance(value, Real | np.bool_ | None):
            raise ValueError(
                f"metrics[{name!r}] must return a number or None, not {type(value).__name__}"
            )
        values[name] = None if value is None else float(value)
        result.metric_definitions[name] = replace(metric, function=None)  # keeps it picklable
    return values


def _average_rounds(name: str, values: Any, result: Result) -> float:
    if values.shape not in (result.rewards.shape, result.actions.shape):
        raise ValueError(
            f"metrics[{name!r}] has per_round=True, so it must return an array of shape "
            f"{result.rewards.shape}, not {values.shape}"
        )
    if record := result.record:
        slots_per_value = result.actions.size // values.size
        result.user_totals[name] = record.sum_by_user(values) * slots_per_value, record.slot_counts
    return values.mean()
