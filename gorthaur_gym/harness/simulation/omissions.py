"""The metrics of a run in a modified environment: computed where valid, otherwise omitted."""

from dataclasses import replace

import numpy as np

from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.source import RoundSource
from gorthaur_gym.harness.simulation.audit import AuditWrapper, Change
from gorthaur_gym.harness.simulation.evaluation import RunEvaluation, evaluate_run, has_ratings
from gorthaur_gym.harness.simulation.metric_table import REFERENCE_LINES, list_metric_names
from gorthaur_gym.harness.simulation.trajectory import Trajectory


def evaluate_valid_metrics(
    scenario: Scenario, source: RoundSource, audit: AuditWrapper | None, trajectory: Trajectory
) -> tuple[RunEvaluation, dict[str, str]]:
    """Return the metrics that are valid, and the reason for each omitted metric."""
    changes = audit.find_changes() if audit else set()
    omitted: dict[str, str] = {}
    if scenario.protocol.is_cascade:
        omitted["best_arm"] = "the best fixed slate under a cascade is intractable"
    for change in Change:  # in order of precedence
        if change in changes:
            for metric in _list_invalid_metrics(change, scenario):
                omitted.setdefault(metric, change.value)
    if Change.STEPS in changes:
        return RunEvaluation(), omitted
    actions, rewards = trajectory.actions, trajectory.rewards
    evaluation = evaluate_run(
        source,
        np.reshape(audit.table_actions, actions.shape) if audit else actions,
        rewards,
        [audit.apply_masks] if audit and audit.has_added_masks else [],
    )
    defaults = vars(RunEvaluation())
    invalid_fields = omitted.keys() & defaults.keys()
    if "user_accuracy_median" in omitted:
        invalid_fields |= {"user_accuracies", "segment_accuracies"}
    values = {name: defaults[name] for name in invalid_fields}
    for name in ("references", "user_totals"):
        entries = getattr(evaluation, name).items()
        values[name] = {key: value for key, value in entries if key not in omitted}
    return replace(evaluation, **values), omitted


def _list_invalid_metrics(change: Change, scenario: Scenario) -> list[str]:
    dataset, has_slates = scenario.arrival_dataset, scenario.protocol.slate_size > 1
    table_metrics = [*list_metric_names("reward_table"), *REFERENCE_LINES]
    table_metrics += list_metric_names("slates") * has_slates
    rating_metrics = list_metric_names("ratings") * has_ratings(dataset)
    user_metrics = list_metric_names("user_rewards")
    user_metrics += [f"{name}_accuracy" for name in dataset.segments]
    match change:
        case Change.STEPS:
            has_categories = has_slates and dataset.arm_categories is not None
            return [
                *(*table_metrics, *user_metrics, *list_metric_names("record"), *rating_metrics),
                *list_metric_names("record", "slates") * has_categories,
                *list_metric_names("change_points") * bool(scenario.marks),
                *list_metric_names("visits") * scenario.has_visits,
            ]
        case Change.REWARD_SOURCE:
            return [*table_metrics, *user_metrics, "first_time_accuracy"]
        case Change.UNMASKING:
            return table_metrics + rating_metrics
        case Change.OBSERVATIONS:
            return ["regret", "ceiling"]  # only these depend on the observations
        case _:
            return table_metrics
