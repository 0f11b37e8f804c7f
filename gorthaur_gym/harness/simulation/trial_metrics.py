"""The values that tuning reads from a run."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

from gorthaur_gym.harness.simulation import targets
from gorthaur_gym.harness.simulation.metric_table import METRICS
from gorthaur_gym.harness.simulation.result import MetricUnavailableError, Result

TARGET_TOLERANCE = 0.01


def get_metric_value(result: Result, metric: str) -> float:
    value = result.compute_metric(metric)
    if value is None or not math.isfinite(value):
        reason = result.omitted_metrics.get(metric, f"its value is {value}")
        raise MetricUnavailableError(f"cannot tune for {metric} on {result.env}: {reason}")
    return float(value)


def compute_target_shortfall(result: Result) -> float:
    """Return the largest distance to a target of the agent, or 0 if the run met all."""
    if result.target_status == "met":
        return 0.0
    gaps = [(result.diversity_target or 0.0) - result.diversity]
    for name, target in result.metric_targets.items():
        if (value := result.compute_metric(name)) is not None and name in METRICS:
            gaps.append(METRICS[name].sign * (target - value))
    return max(0.0, *gaps)


@contextmanager
def suppress_target_warnings() -> Iterator[None]:
    """A trial's missed target is recorded with the trial, instead of being logged."""

    def reject_record(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger(targets.__name__)
    logger.addFilter(reject_record)
    try:
        yield
    finally:
        logger.removeFilter(reject_record)
