"""The status of an agent's targets."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.metrics import compute_diversity, compute_gini, compute_jaccard_distances
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.harness.simulation.audit import AuditWrapper, Change
from gorthaur_gym.harness.simulation.custom_metrics import TARGET_METRICS
from gorthaur_gym.harness.simulation.metric_table import METRICS
from gorthaur_gym.harness.simulation.result import MetricUnavailableError, Result

_TOLERANCE = 0.01
_MAX_CATEGORY_SETS = 1000  # for which all pairwise distances are computed
_logger = logging.getLogger(__name__)


def compute_target_status(
    result: Result, scenario: Scenario | None, audit: AuditWrapper | None
) -> str | None:
    """Return the worst status of the targets, or None without any. Log each that was not met.

    Raises:
        MetricUnavailableError: If wrappers hide which arms were selected or available.
    """
    if result.diversity_target is None and not result.metric_targets:
        return None
    changes = audit.find_changes() if audit else set()
    if Change.ACTIONS in changes:
        raise MetricUnavailableError(Change.ACTIONS.value)
    statuses = [_check_metric_target(result, name, scenario) for name in result.metric_targets]
    if result.diversity_target is not None:
        statuses.append(_check_diversity_target(result, result.diversity_target, scenario, audit))
    return max(statuses, key=["met", "missed", "impossible"].index)


def _check_diversity_target(
    result: Result, target: float, scenario: Scenario | None, audit: AuditWrapper | None
) -> str:
    if (diversity := result.diversity) >= target - _TOLERANCE:
        return "met"
    message = f"{result.agent} reached a diversity of {diversity:.3f}; its target of {target:g}"
    slot_count, arm_count = result.actions.size, len(result._counted_pulls)
    if compute_diversity(_compute_most_even_counts(result, scenario)) < target:
        unit = "slots" if result.slate_size > 1 else "rounds"
        _logger.warning(f"{message} is impossible with {slot_count:,} {unit} on {arm_count:,} arms")
        return "impossible"
    if audit and (audit.find_changes() & {Change.STEPS, Change.UNMASKING} or audit.has_added_masks):
        _logger.warning(f"{message} was not met")
        raise MetricUnavailableError(
            "the target was not met, and a wrapper or subclass determines whether it was feasible"
        )
    # With repeats, the available arms do not depend on the actions, so the bound is exact.
    is_bounded = scenario and scenario.protocol.allow_repeats and not scenario.protocol.fatigue
    # On a history, it would take memory for every visit and arm.
    is_bounded = is_bounded and not (scenario and scenario.has_visits)
    if scenario and is_bounded and not _is_diversity_feasible(result, scenario, target):
        _logger.warning(f"{message} is impossible with the available arms")
        return "impossible"
    _logger.warning(f"{message} was missed")
    return "missed"


def _is_diversity_feasible(result: Result, scenario: Scenario, target: float) -> bool:
    from gorthaur_gym.harness.simulation.ceiling import compute_accuracy_bound

    bound = compute_accuracy_bound(scenario, target, len(result.actions), result._counted_arms)
    return not np.isnan(bound)


def _check_metric_target(result: Result, name: str, scenario: Scenario | None) -> str:
    if name not in TARGET_METRICS[1:]:
        raise MetricUnavailableError(f"metric_targets has the unknown key {name!r}")
    if name in result.omitted_metrics:
        raise MetricUnavailableError(result.omitted_metrics[name])
    target, sign = result.metric_targets[name], METRICS[name].sign
    if (value := result.compute_metric(name)) is None:
        if result.record is None:
            raise MetricUnavailableError(f"{name} requires a table environment")
        _logger.warning(
            f"the {name} target of {result.agent} is impossible without slates and arm_categories"
        )
        return "impossible"
    if sign * (value - target) >= -_TOLERANCE:
        return "met"
    message = f"{result.agent} reached {name} = {value:.3f}; its target of {target:g}"
    if sign * ((bound := _compute_bound(result, name, scenario)) - target) < 0:
        _logger.warning(f"{message} is impossible: no policy does better than {bound:.3f}")
        return "impossible"
    _logger.warning(f"{message} was missed")
    return "missed"


def _compute_bound(result: Result, name: str, scenario: Scenario | None) -> float:
    """Return a value of the metric `name` that no policy can improve on in this run."""
    if name == "gini":
        return compute_gini(_compute_most_even_counts(result, scenario))
    if name == "user_diversity" or result.record is None:
        return 1.0
    sets = np.unique(result.record.dataset.arm_categories[result.available_arms], axis=0)
    max_distance = compute_jaccard_distances(sets).max() if len(sets) <= _MAX_CATEGORY_SETS else 1
    # With fewer distinct category sets than slots, some pairs have distance 0.
    size, counts = result.slate_size, _spread_evenly(result.slate_size, len(sets))
    return float(max_distance * (1 - counts @ (counts - 1) / (size * (size - 1))))


def _compute_most_even_counts(result: Result, scenario: Scenario | None) -> NDArray[Any]:
    """Return the most even pull counts of any policy, over the available arms."""
    arm_count, slot_count = len(result._counted_pulls), result.actions.size
    if scenario and scenario.protocol.fatigue:  # the round count depends on the policy
        slot_count = min(scenario.horizon * result.slate_size, arm_count)
    return _spread_evenly(slot_count, arm_count)


def _spread_evenly(total: int, count: int) -> NDArray[Any]:
    return total // count + (np.arange(count) < total % count)
