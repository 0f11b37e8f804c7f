"""The metrics of a run in a modified environment: computed where valid, otherwise omitted."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.harness.simulation.audit import AuditWrapper, Change
from gorthaur_gym.harness.simulation.evaluation import RunEvaluation, evaluate_run, has_ratings
from gorthaur_gym.harness.simulation.recommendation_metrics import RECORD_METRICS

_REFERENCE_METRICS = ("regret", "uniform", "best_arm", "ceiling")
UNAUDITED_REASON = "a wrapper or subclass may change the rounds of an interactive protocol"


def evaluate_audited_run(
    audit: AuditWrapper, scenario: Scenario, rewards: NDArray[Any]
) -> tuple[RunEvaluation, dict[str, str]]:
    """Return the metrics that remain valid, and the reason for each omitted metric."""
    changes = audit.find_changes()
    omitted: dict[str, str] = {}
    for change in Change:  # in order of precedence
        if change in changes:
            for metric in _list_invalid_metrics(change, scenario):
                omitted.setdefault(metric, change.value)
    if Change.STEPS in changes or audit.stream is None:
        return RunEvaluation(), omitted
    evaluation = evaluate_run(
        audit.stream.scenario,
        audit.stream.seed,
        np.asarray(audit.table_actions),
        rewards,
        audit.apply_masks if audit.has_added_masks else None,
    )
    defaults = RunEvaluation()
    if "regret" in omitted:
        references = {
            key: value for key, value in evaluation.references.items() if key not in omitted
        }
        evaluation = replace(evaluation, regret=defaults.regret, references=references)
    if "user_accuracy_median" in omitted:
        evaluation = replace(
            evaluation, user_accuracies=defaults.user_accuracies, segment_accuracies={}
        )
    if "mean_rating" in omitted:
        evaluation = replace(evaluation, mean_rating=None)
    return evaluation, omitted


def list_unaudited_omissions(scenario: Scenario) -> dict[str, str]:
    """Return the omitted metrics of an interactive protocol in a modified environment."""
    metrics = _list_invalid_metrics(Change.STEPS, scenario)
    if scenario.protocol.slate_size > 1:
        has_categories = scenario.dataset.arm_categories is not None
        metrics += ["ndcg", "intra_list_diversity"] if has_categories else ["ndcg"]
    return dict.fromkeys(metrics, UNAUDITED_REASON)


def _list_invalid_metrics(change: Change, scenario: Scenario) -> list[str]:
    rating_metrics = ["mean_rating"] if has_ratings(scenario.dataset) else []
    match change:
        case Change.STEPS:
            drift_metrics = ["rounds_to_recover", "recovered"] if scenario.marks else []
            user_metrics = [*_list_user_metrics(scenario.dataset), *RECORD_METRICS]
            return [*_REFERENCE_METRICS, *user_metrics, *rating_metrics, *drift_metrics]
        case Change.REWARD_SOURCE:
            return [
                *_REFERENCE_METRICS,
                *_list_user_metrics(scenario.dataset),
                "first_time_accuracy",
            ]
        case Change.UNMASKING:
            return [*_REFERENCE_METRICS, *rating_metrics]
        case Change.OBSERVATIONS:
            return ["regret", "ceiling"]  # only these depend on the observations
        case _:
            return [*_REFERENCE_METRICS]


def _list_user_metrics(dataset: Dataset) -> list[str]:
    segment_metrics = [f"{name}_accuracy" for name in dataset.segments]
    return ["user_accuracy_p10", "user_accuracy_median", *segment_metrics]
