"""The built-in metrics. A row here adds one to summaries, tuning, statistics, tables and reports.

Every function takes a `Result`.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from gorthaur_gym.core.metrics import compute_entropy, compute_gini
from gorthaur_gym.harness.simulation import user_totals as totals
from gorthaur_gym.harness.simulation.metric import MetricSpec
from gorthaur_gym.harness.simulation.phases import summarize_recovery

REQUIREMENTS: dict[str, Callable[[Any], bool]] = {
    "reward_table": lambda result: not np.isnan(result.regret),
    "record": lambda result: result.record is not None,
    "user_rewards": lambda result: len(result.user_accuracies) > 0,
    "ratings": lambda result: result.mean_rating is not None,
    "holdout": lambda result: result.new_user_accuracy is not None,
    "slates": lambda result: result.slate_size > 1,
    "visits": lambda result: result.record is not None and "recall" in result.record.metrics,
    "episodes": lambda result: result.episode_starts is not None,
    "change_points": lambda result: bool(result.marks),
}
# The sections of the report, in order.
LEADERBOARD, VISITS, EXPOSURE, SLATES, EPISODES, CUSTOM = SECTIONS = (
    *("Leaderboard", "New and returning users, new and old items"),
    *("Exposure and repeats", "Slates", "Episodes", "Segments and custom metrics"),
)
REFERENCE_LINES = ("uniform", "best_arm", "ceiling")


def _define_metric(name: str, heading: str, direction: Any = "maximize", **fields: Any) -> Any:
    """Return a row. By default, its value and its totals are those that the evaluator computed."""
    defaults: dict[str, Any] = {
        "function": attrgetter(name),
        "user_totals": lambda r: r.user_totals.get(name),
    }
    return MetricSpec(name, heading=heading, direction=direction, **defaults | fields)


def _define_record_metric(name: str, *arguments: Any, **fields: Any) -> Any:
    """Return the row of a metric in `RunRecord.user_totals`."""
    fields = {"requires": ("record",), "section": EXPOSURE} | fields
    return _define_metric(
        name,
        *arguments,
        function=lambda result: result.record.metrics.get(name),
        user_totals=lambda result: result.record.user_totals[name],
        **fields,
    )


_define_visit_metric = partial(_define_record_metric, requires=("visits",))


def _define_percentile(name: str, heading: str, percent: int) -> Any:
    return _define_metric(
        name,
        heading,
        function=lambda result: np.percentile(result.user_accuracies, percent),
        user_totals=partial(totals.linearize_quantile, level=percent / 100),
        requires=("user_rewards",),
    )


def _define_hits(cutoff: int) -> Any:
    def compute_hits(result: Any) -> float | None:
        # Where users leave, an agent whose episodes are all short must still have a value.
        limit = result.max_episode_length or len(result.hits_by_round)
        return result.hits_by_round[:cutoff][-1] if cutoff <= limit else None

    return _define_metric(
        f"hits_at_{cutoff}",
        f"Hits at {cutoff}",
        function=compute_hits,
        user_totals=partial(totals.sum_episode_rewards, cutoff=cutoff),
        requires=("episodes",),
        section=EPISODES,
        decimals=2,
    )


def _define_recovery_metric(name: str, *arguments: Any, **fields: Any) -> Any:
    return _define_metric(
        name,
        *arguments,
        function=lambda result: summarize_recovery(result._phase_rows)[name],
        requires=("change_points",),
        **fields,
    )


def _show_in_terminal(short_heading: str) -> dict[str, Any]:
    return {"section": LEADERBOARD, "short_heading": short_heading, "in_terminal": True}


_ROWS: list[MetricSpec] = [
    _define_metric(
        "accuracy", "Accuracy", user_totals=totals.sum_rewards, **_show_in_terminal("accuracy")
    ),
    _define_record_metric(
        "first_time_accuracy", "First-time accuracy", **_show_in_terminal("first time")
    ),
    _define_metric(
        "episode_return",
        "Episode return",
        function=lambda result: result.hits_by_round[-1],
        user_totals=totals.sum_episode_rewards,
        requires=("episodes",),
        decimals=2,
        **_show_in_terminal("episode return"),
    ),
    _define_metric(
        "diversity",
        "Diversity",
        user_totals=totals.linearize_diversity,
        **_show_in_terminal("diversity"),
    ),
    # `statistics.compute_mix` derives it from the other columns.
    _define_metric(
        "mix", "Mix", function=None, user_totals=totals.linearize_mix, section=LEADERBOARD
    ),
    _define_metric(
        "regret",
        "Regret",
        "minimize",
        user_totals=totals.sum_regrets,
        requires=("reward_table",),
        decimals=1,
        **_show_in_terminal("regret"),
    ),
    _define_metric(
        "new_user_accuracy", "New users", requires=("holdout",), **_show_in_terminal("new users")
    ),
    _define_percentile("user_accuracy_p10", "10th percentile of the users", 10),
    _define_percentile("user_accuracy_median", "Median user", 50),
    _define_metric(
        "mean_rating", "Mean rating", requires=("ratings",), section=LEADERBOARD, decimals=2
    ),
    # `Result.segment_accuracies` supplies it, as for any segment.
    _define_metric(
        "critical_accuracy",
        "Critical situations",
        function=None,
        section=LEADERBOARD,
        short_heading="critical",
    ),
    _define_metric(
        "coverage",
        "Coverage",
        function=lambda result: np.mean(result._counted_pulls > 0),
        section=EXPOSURE,
        short_heading="coverage",
    ),
    _define_metric(
        "gini",
        "Gini index",
        "minimize",
        function=lambda result: compute_gini(result._counted_pulls),
        user_totals=totals.linearize_gini,
        section=EXPOSURE,
        short_heading="gini",
    ),
    _define_metric(
        "entropy",
        "Entropy",
        function=lambda result: compute_entropy(result._counted_pulls),
        user_totals=totals.linearize_entropy,
        section=EXPOSURE,
    ),
    _define_record_metric("novelty", "Novelty", decimals=2),
    _define_record_metric("user_diversity", "User diversity"),
    _define_record_metric("repeat_rate", "Repeat rate", "minimize"),
    _define_metric(
        "ndcg", "NDCG", requires=("slates",), section=SLATES, short_heading="ndcg", in_terminal=True
    ),
    _define_visit_metric("recall", "Recall", **_show_in_terminal("recall")),
    _define_visit_metric("hit_rate", "Hit rate", **_show_in_terminal("hit rate")),
    # These two are segments of the visits.
    _define_metric("first_visit_accuracy", "Accuracy, new users", function=None, section=VISITS),
    _define_metric(
        "return_visit_accuracy", "Accuracy, returning users", function=None, section=VISITS
    ),
    _define_visit_metric("new_item_recall", "Recall, new items", section=VISITS),
    _define_visit_metric("old_item_recall", "Recall, old items", section=VISITS),
    _define_record_metric(
        "intra_list_diversity",
        "Intra-list diversity",
        requires=("record", "slates"),
        section=SLATES,
        short_heading="intra-list diversity",
    ),
    *map(_define_hits, (5, 10, 20, 40)),
    _define_metric(
        "episode_length",
        "Episode length",
        function=lambda result: len(result.actions) / len(result.episode_starts),
        user_totals=lambda result: (totals.count_rounds(result), totals.count_episodes(result)),
        requires=("episodes",),
        section=EPISODES,
        decimals=1,
    ),
    _define_recovery_metric(
        "rounds_to_recover",
        "Rounds to recover",
        "minimize",
        section=LEADERBOARD,
        short_heading="rounds to recover",
        decimals=1,
    ),
    _define_recovery_metric("recovered", "Recovered"),
]
METRICS = {metric.name: metric for metric in _ROWS}


def list_metric_names(*requirements: str) -> list[str]:
    """Return the built-in metrics whose `requires` is exactly `requirements`."""
    return [name for name, metric in METRICS.items() if metric.requires == requirements]
