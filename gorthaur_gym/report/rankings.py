"""Plots with one row per agent: the leaderboard, accuracy on new users, and mean ranks."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gorthaur_gym.harness.paper_tables.comparison import draw_diagram
from gorthaur_gym.harness.paper_tables.rank_tests import run_friedman_test
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.statistics import has_repeats
from gorthaur_gym.plotting import style
from gorthaur_gym.report.view import PlotSource, ResultsSource, build_view, resolve_results

_MAX_ROWS = 15


@style.use_report_style()
def plot_leaderboard(
    results: PlotSource, env: str | None = None, *, agents: Iterable[str] | None = None
) -> Figure:
    """Plot accuracy and diversity with 95% confidence intervals and the reference lines.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown.
    """
    view = build_view(results, env)
    agents = view.select_agents(agents, _MAX_ROWS)
    figure = style.create_figure(view.format_title(agents), height=0.9)
    accuracy_axes, diversity_axes = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    y = style.add_row_labels(accuracy_axes, agents)
    for axes, metric in ((accuracy_axes, "accuracy"), (diversity_axes, "diversity")):
        _draw_estimates(axes, y, view.leaderboard.loc[agents], metric, style.TEXT_COLOR)
        axes.set_xlabel(metric)
        axes.locator_params("x", nbins=4)
    handles = {}
    if has_repeats(table := view.leaderboard.loc[agents]):
        handles["first-time accuracy"] = _draw_estimates(
            accuracy_axes, y, table, "first_time_accuracy", style.PALETTE[1], "|"
        )
        handles["first-time accuracy"].set(ms=10, mew=1.8)
    diversity_axes.set_xlim(-0.06, 1.06)
    diversity_axes.tick_params("y", length=0)
    style.add_legend(figure, handles, style.draw_references(accuracy_axes.axvline, view.references))
    return figure


@style.use_report_style()
def plot_new_users(
    results: PlotSource, env: str | None = None, *, agents: Iterable[str] | None = None
) -> Figure:
    """Plot accuracy on the run's returning users against accuracy on held-out users.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown, or no run has `new_user_accuracy`.
    """
    view = build_view(results, env)
    if not view.has_metric("new_user_accuracy"):
        raise ValueError(
            f"no run on {view.env} has new_user_accuracy; run the benchmark with a holdout "
            "and an untrained agent"
        )
    if agents is None:
        measured_agents = view.leaderboard["new_user_accuracy"].dropna().index
        prioritized = [agent for agent in view.agents_by_priority if agent in measured_agents]
        agents = measured_agents[measured_agents.isin(prioritized[:_MAX_ROWS])]
    agents = view.select_agents(agents)
    table = view.leaderboard.loc[agents]
    figure, axes = style.create_plot(view.format_title(agents), height=0.9)
    y = style.add_row_labels(axes, agents)
    axes.hlines(y, table["accuracy"], table["new_user_accuracy"], style.GRID_COLOR, lw=5)
    handles = {
        "returning users": _draw_estimates(axes, y, table, "accuracy", style.PALETTE[0]),
        "new users": _draw_estimates(axes, y, table, "new_user_accuracy", style.PALETTE[1], "D"),
    }
    axes.set_xlabel("accuracy")
    levels = {name: level for name, level in view.references.items() if name != "ceiling"}
    style.add_legend(figure, handles, style.draw_references(axes.axvline, levels))
    return figure


def plot_critical_difference(
    results: ResultsSource, *, metric: str | Metric | None = None
) -> Figure:
    """Plot the agents' mean ranks over all environments.

    A bar connects the agents that Nemenyi's test does not separate at 5%.

    Args:
        results: A results directory, or the result of `load_results`.
        metric: The metric to rank by. Default: each environment's primary metric.

    Returns:
        The figure.

    Raises:
        ValueError: There are fewer than 2 environments, or fewer than 3 or more than 50 agents.
    """
    runs = resolve_results(results).runs
    return draw_diagram(run_friedman_test(runs, metric), runs, metric)


def _draw_estimates(
    axes: Axes, y: Any, table: pd.DataFrame, metric: str, color: str, marker: str = "o"
) -> Any:
    margin = table[f"{metric}_high"] - table[metric]
    return axes.errorbar(
        table[metric], y, xerr=margin, color=color, marker=marker, ms=4.5, ls="", elinewidth=1.2
    ).lines[0]
