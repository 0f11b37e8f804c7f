"""The HTML report of a benchmark."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from gorthaur_gym.envs.named_protocols import infer_protocol_name
from gorthaur_gym.harness.benchmark import describe_failures
from gorthaur_gym.harness.export import list_omitted_metrics, list_tuned_settings
from gorthaur_gym.harness.paper_tables.comparison import build_comparison
from gorthaur_gym.harness.paper_tables.table import describe_metrics
from gorthaur_gym.harness.results.tables import Results
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.metric_table import LEADERBOARD, SECTIONS
from gorthaur_gym.harness.statistics import estimate_mean, has_repeats, mean_ranks, paired_tests
from gorthaur_gym.plotting.style import MAX_LABELLED_CHANGE_POINTS
from gorthaur_gym.report.arms import DEFAULT_ARM_COUNT, plot_arms, plot_coverage, plot_exposure
from gorthaur_gym.report.curves import plot_accuracy, plot_diversity, plot_shares
from gorthaur_gym.report.episodes import plot_episode_return, plot_hits
from gorthaur_gym.report.history import has_calendar_times, plot_history
from gorthaur_gym.report.pages import FigureWriter, embed_figure, write_page
from gorthaur_gym.report.plane import MAX_SWEEPS, plot_plane, plot_sweep
from gorthaur_gym.report.rankings import plot_leaderboard, plot_new_users
from gorthaur_gym.report.view import EnvironmentView, ResultsSource, build_views, resolve_results
from gorthaur_gym.report.winners import describe_missing_runs, find_winners

_BANDS = "with 95% confidence bands that cover the seeds only, on these users"
_MAX_PORTFOLIOS = 4
_MAX_FAILURES = 20


def write_report(
    results: ResultsSource,
    path: str | os.PathLike[str] | None = None,
    *,
    figures: str | None = None,
    metric: str | Metric | None = None,
) -> Path:
    """Write the report as one self-contained HTML file.

    Args:
        results: A results directory, or the `Results` from `load_results`.
        path: The output file. Default: `report.html` in the results directory, or in the
            working directory if `results` is a `Results`.
        figures: "pdf", "png" or "svg" also writes each plot to the directory `<stem>-figures`.
        metric: The metric to rank by. Default: each environment's primary metric.

    Returns:
        The path of the file.

    Raises:
        ValueError: No run has finished, `path` is no HTML file, or `metric` has no direction.
    """
    tables = resolve_results(results)
    directory = Path() if isinstance(results, Results) else Path(results)
    path = Path(path or directory / "report.html").expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report's path must end in .html, not {path}")
    writer = FigureWriter(path.with_name(f"{path.stem}-figures"), figures)
    views = build_views(tables, metric)
    if not views:
        cause = describe_failures(tables) if len(tables.failures) else "no run has finished"
        raise ValueError(f"there is nothing to report: {cause}")
    comparison, diagrams = build_comparison(tables.table, metric), []
    if comparison.diagram:
        caption = "1 is best. A bar connects agents that Nemenyi's test does not separate at 5%."
        diagrams.append(embed_figure(comparison.diagram, "Critical-difference diagram", caption))
        writer.write(comparison.diagram, "critical difference")
    failure_counts = tables.failures.groupby(["env", "agent", "error"], sort=False).size()
    return write_page(
        "report.html",
        path,
        results=tables,
        sections=[_build_section(view, writer) for view in views.values()],
        comparison=comparison,
        diagrams=diagrams,
        ranks=_compute_ranks(tables, metric),
        failures=list(failure_counts.head(_MAX_FAILURES).items()),
        versions=_format_versions(tables),
    )


def _format_versions(results: Results) -> list[str]:
    """Return one line per distinct set of package versions among the runs."""
    lines = set()
    for text in results.runs["versions"].unique():
        versions = json.loads(text)
        lines.add(", ".join(f"{name} {versions[name]}" for name in versions if name != "edition"))
    return sorted(lines)


def _compute_ranks(results: Results, metric: str | Metric | None) -> dict[str, Any]:
    """Return the mean ranks by heading, where at least two environments have every agent."""
    runs = results.runs
    tables = {
        describe_metrics(runs, metric): mean_ranks(runs, metric),
        "mix": mean_ranks(runs[runs["primary_metric"] == "accuracy"], "mix"),
    }
    return {
        f"By {name}, over {table['envs'][0]} environments": table.set_index("agent")["mean_rank"]
        for name, table in tables.items()
        if (table["envs"] > 1).any()
    }


def _build_section(view: EnvironmentView, writer: FigureWriter) -> dict[str, Any]:
    """Return the template variables of one environment, and write its figure files."""
    winners = find_winners(view)
    tests = paired_tests(view.runs, view.ranking_metric)
    tests = tests[tests["agent"] == view.leaderboard.index[0]].set_index("other")
    table = view.leaderboard.assign(p=tests["p_holm"])
    if "target_status" in view.runs:
        has_target = view.runs["diversity_target"] > 0  # 0 is always met
        has_target |= view.runs.filter(regex="(gini|_diversity)_target$").notna().any(axis=1)
        runs_with_target = view.runs[has_target]
        table["target"] = runs_with_target.groupby("agent")["target_status"].agg(_format_counts)
        table["target"] = table["target"].astype(object).fillna("")
    columns = {
        title: {name: metric for name, metric in view.metrics.items() if metric.section == title}
        for title in SECTIONS
    }
    if not has_repeats(view.runs):
        columns[LEADERBOARD].pop("first_time_accuracy", None)
    rows, ranked_by = table.reset_index().to_dict("records"), view.ranking_metric.name
    if ranked_by == "accuracy":  # the reference lines are accuracies
        rows += [{"reference": name, "accuracy": level} for name, level in view.references.items()]
        rows.sort(key=lambda row: -view.ranking_metric.sign * row["accuracy"])
    settings, images = json.loads(view.runs["env_settings"].iloc[0]), []
    for name, figure, title, caption in _generate_plots(view):
        images.append(embed_figure(figure, title, caption))
        writer.write(figure, f"{view.env} {name}")
    return {
        "view": view,
        "winners": winners,
        "columns": {ranked_by: view.ranking_metric} | columns.pop(LEADERBOARD),
        "further_columns": columns,
        "rows": rows,
        "tuned_settings": {agent: text for _, agent, text in list_tuned_settings(view.runs)},
        "missing_runs": describe_missing_runs(view),
        "omissions": _group_omissions(view),
        "suggests_holdout": not (
            view.has_metric("new_user_accuracy")
            or "warm_start_fraction" in settings  # its users are new already
            or view.has_metric("recall")  # a history has no holdout
            or any(
                "new_user_accuracy" in reasons for *_, reasons in list_omitted_metrics(view.runs)
            )
        ),
        "seed_counts": sorted({table["seeds"].min(), table["seeds"].max()}),
        "phases": _estimate_phase_accuracies(view),
        "settings": settings,
        "protocol": infer_protocol_name(settings) if settings.get("id") == "Table-v0" else None,
        "images": images,
    }


def _group_omissions(view: EnvironmentView) -> dict[str, list[str]]:
    """Return the agents that lack a metric, grouped by the text that gives the reasons."""
    agents_by_reasons: dict[str, list[str]] = {}
    for _, agent, reasons in list_omitted_metrics(view.runs):
        agents_by_reasons.setdefault(reasons, []).append(agent)
    if view.change_points:
        reasons = "rounds_to_recover: not measurably more accurate than uniform play"
        measured_agents = view.runs.dropna(subset="rounds_to_recover")["agent"].unique()
        for agent in view.leaderboard.index[view.leaderboard["rounds_to_recover"].isna()]:
            if agent in measured_agents:
                agents_by_reasons.setdefault(reasons, []).append(agent)
    return agents_by_reasons


def _format_counts(statuses: pd.Series) -> str:
    return ", ".join(f"{status} in {count}" for status, count in statuses.value_counts().items())


def _estimate_phase_accuracies(view: EnvironmentView) -> dict[str, list[tuple[float, float]]]:
    """Return each agent's (mean, margin of error) per phase, if the change points are labelled."""
    if not 0 < len(view.change_points) <= MAX_LABELLED_CHANGE_POINTS:
        return {}
    estimates: dict[str, list[Any]] = {agent: [] for agent in view.leaderboard.index}
    groups = view.phases.groupby(["agent", "phase"], observed=True)
    means, margins = estimate_mean(groups["accuracy"])
    for (agent, _), mean, margin in zip(means.index, means, margins, strict=True):
        estimates[agent].append((mean, margin))
    return estimates


def _generate_plots(view: EnvironmentView) -> Iterator[tuple[str, Figure, str, str]]:
    """Yield the file name, figure, title and caption of each applicable plot."""
    if has_calendar_times(view):
        caption = "Means over the seeds. Each point covers about equally many visits."
        yield "history", plot_history(view), "Hits over calendar time", caption
    if view.has_metric("episode_return"):
        caption = f"The reward of an episode's first rounds, as a mean over the episodes, {_BANDS}."
        yield "hits", plot_hits(view), "Hits by round", caption
        caption = view.describe_uncertainty(["episode_return", "diversity"])
        figure = plot_episode_return(view)
        yield "episode return", figure, "Episode return against diversity", caption
    marker = "Dashed lines" if len(view.change_points) <= MAX_LABELLED_CHANGE_POINTS else "Ticks"
    drift_note = f" {marker} mark the change points." if view.change_points else ""
    caption = f"Means over the seeds, {_BANDS}.{drift_note}"
    yield "accuracy", plot_accuracy(view), "Accuracy over time", caption
    yield "diversity", plot_diversity(view), "Diversity over time", caption
    caption = "Higher is better on both axes. The Pareto front connects the non-dominated agents."
    if view.has_metric("mix"):
        caption += " An agent's mix is its height above the baseline."
    uncertainty = view.describe_uncertainty(["accuracy", "diversity"])
    yield "plane", plot_plane(view), "Accuracy against diversity", f"{caption} {uncertainty}"
    for sweep in view.sweeps[:MAX_SWEEPS]:
        figure = plot_sweep(view, agent=next(iter(sweep.values)))
        caption = f"The labels are values of {sweep.setting}. {uncertainty}"
        yield f"sweep {sweep.name} {sweep.setting}", figure, f"Sweep over {sweep.setting}", caption
    member_counts = view.members.groupby("agent", observed=True)["member"].nunique()
    portfolios = [agent for agent in view.portfolios if member_counts[agent] > 1]
    for agent in portfolios[:_MAX_PORTFOLIOS]:
        title, caption = "Members' shares", f"How often {agent} selects each member."
        if agent in view.stacks:
            title, caption = "Members' weights", f"The weight of each member's scores in {agent}."
        yield f"shares {agent}", plot_shares(view, agent=agent), title, caption + drift_note
    caption = f"Means with 95% confidence intervals. {uncertainty}"
    yield "leaderboard", plot_leaderboard(view), "Against the reference lines", caption
    if view.has_metric("new_user_accuracy"):
        caption = (
            "Accuracy over the whole run, against accuracy on held-out users after it (cold "
            "start). A lower value on new users suggests that an agent relies on returning users. "
            + view.describe_uncertainty(["accuracy", "new_user_accuracy"])
        )
        yield "new users", plot_new_users(view), "Returning against new users", caption
    yield "arms", plot_arms(view), "Arm usage", "Each arm is an item. Means over the seeds."
    caption = "A flatter curve means that the items get more equal exposure."
    yield "exposure", plot_exposure(view), "Exposure by item", caption
    if view.runs["n_arms"].max() > DEFAULT_ARM_COUNT:
        caption = "A lower curve means that the recommendations cover more items."
        yield "coverage", plot_coverage(view), "Catalogue coverage", caption
