"""Plots over time: accuracy, diversity and the shares of a portfolio's members."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.harness.statistics import estimate_mean
from gorthaur_gym.plotting import style
from gorthaur_gym.report.view import EnvironmentView, PlotSource, build_view

_BIN_COUNT = 34


@style.use_report_style()
def plot_accuracy(
    results: PlotSource,
    env: str | None = None,
    *,
    agents: Iterable[str] | None = None,
    so_far: bool = False,
) -> Figure:
    """Plot accuracy over time, with 95% confidence bands that cover the seeds only.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.
        so_far: Whether the curve is cumulative, or per window of rounds.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown.
    """
    return _plot_metric(build_view(results, env), "accuracy", agents, so_far)


@style.use_report_style()
def plot_diversity(
    results: PlotSource,
    env: str | None = None,
    *,
    agents: Iterable[str] | None = None,
    so_far: bool = True,
) -> Figure:
    """Plot diversity over time, with 95% confidence bands that cover the seeds only.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.
        so_far: Whether the curve is cumulative, or per window of rounds.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown.
    """
    return _plot_metric(build_view(results, env), "diversity", agents, so_far)


@style.use_report_style()
def plot_shares(results: PlotSource, env: str | None = None, *, agent: str | None = None) -> Figure:
    """Plot the share of rounds in which the portfolio `agent` selects each member, over time.

    For a stack, the plot shows the members' weights instead.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agent: The portfolio's label. Default: the leading one.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown, or no agent has members.
    """
    view = build_view(results, env)
    if not view.portfolios:
        raise ValueError(f"no agent on {view.env} has members")
    agent = view.portfolios[0] if agent is None else agent
    check_choice("portfolio", agent, view.portfolios)
    curves = view.member_curves[view.member_curves["agent"] == agent].astype({"member": str})
    column = "weight" if agent in view.stacks else "share"
    shares = _align_rounds(curves, view).pivot_table(column, "round", "member", sort=False)
    colors = view.get_colors(shares.columns)
    if len(colors) > len(style.PALETTE):
        largest = shares.mean().nlargest(len(style.PALETTE) - 1).index
        other_label = f"{len(colors) - len(largest):,} other members"
        shares = shares[largest].assign(**{other_label: shares.drop(columns=largest).sum(axis=1)})
        colors = style.assign_colors(largest) | {other_label: style.GRID_COLOR}

    figure, axes = style.create_plot(view.title, agent)
    shares = pd.concat([shares.iloc[:1].set_axis([0]), shares])  # the first window starts at 0
    layers = axes.stackplot(shares.index, shares.T, colors=colors.values(), lw=0, alpha=0.9)
    axes.set(ylim=(0, 1), ylabel="weight" if column == "weight" else "share of the rounds")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    style.format_rounds_axis(axes, view.horizon, view.change_points)
    style.add_legend(figure, dict(zip(colors, layers, strict=True)))
    return figure


def draw_curves(
    axes: Axes, view: EnvironmentView, column: str, line_styles: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """Draw the mean and confidence band of each agent in `line_styles`, and return the lines."""
    curves = _align_rounds(view.curves[view.curves["agent"].isin(list(line_styles))], view)
    if column == "window_accuracy":
        curves = _merge_windows(curves, view.change_points)
    means, margins = estimate_mean(curves.groupby(["agent", "round"], observed=True)[column])
    lines = {}
    for agent, line_style in line_styles.items():
        mean, margin = means.loc[agent], margins.loc[agent]
        (lines[agent],) = axes.plot(mean, marker="o" if len(mean) == 1 else "", **line_style)
        low, high = (mean - margin).clip(lower=0), (mean + margin).clip(upper=1)
        axes.fill_between(mean.index, low, high, color=line_style["color"], alpha=0.15, lw=0)
    style.format_rounds_axis(axes, view.horizon, view.change_points)
    return lines


def _plot_metric(
    view: EnvironmentView, metric: str, agents: Iterable[str] | None, cumulative: bool
) -> Figure:
    agents = view.select_agents(agents)
    figure, axes = style.create_plot(view.format_title(agents))
    line_styles = {agent: {"color": color} for agent, color in view.get_colors(agents).items()}
    lines = draw_curves(axes, view, metric if cumulative else f"window_{metric}", line_styles)
    window = np.diff(lines[agents[0]].get_xdata(), prepend=0).max()
    axes.set_ylabel(f"cumulative {metric}" if cumulative else f"{metric} per {window:,.0f} rounds")
    levels = {}
    if metric == "accuracy" and not view.change_points:  # under drift, the levels vary over time
        levels = style.filter_visible_levels(view.references, axes.get_ylim())
    style.add_legend(figure, lines, style.draw_references(axes.axhline, levels))
    return figure


def _align_rounds(curves: pd.DataFrame, view: EnvironmentView) -> pd.DataFrame:
    """Resample `curves` to common rounds if the runs differ in length."""
    if view.runs["rounds"].nunique() == 1:
        return curves
    bin_edges = np.linspace(0, view.horizon, _BIN_COUNT + 1).round().astype(int)
    curves = curves.assign(round=bin_edges[np.searchsorted(bin_edges, curves["round"])])
    keys = [name for name in ("agent", "seed", "member", "round") if name in curves]
    groups = curves.groupby(keys, observed=True, sort=False)
    return groups.mean(numeric_only=True).reset_index().sort_values("round", kind="stable")


def _merge_windows(curves: pd.DataFrame, change_points: tuple[int, ...]) -> pd.DataFrame:
    """Average adjacent windows to reduce noise, but never across a labelled change point."""
    rounds = pd.Series(np.unique(curves["round"]))
    boundaries = change_points if len(change_points) <= style.MAX_LABELLED_CHANGE_POINTS else ()
    phases = np.searchsorted(boundaries, rounds)
    bins = rounds.groupby(phases).cumcount() // math.ceil(len(rounds) / _BIN_COUNT)
    bin_ends = rounds.groupby([phases, bins]).transform("max").set_axis(rounds)
    groups = curves.groupby(["agent", "seed", curves["round"].map(bin_ends)], observed=True)
    return groups["window_accuracy"].mean().reset_index()
