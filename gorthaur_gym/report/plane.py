"""Plots of accuracy against diversity, with the Pareto front and parameter sweeps."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gorthaur_gym.harness import statistics
from gorthaur_gym.plotting import style
from gorthaur_gym.plotting.style import MUTED_COLOR, PALETTE, TEXT_COLOR
from gorthaur_gym.report.sweeps import MIN_SWEEP_SIZE, Sweep, format_sweep_value
from gorthaur_gym.report.view import PlotSource, build_view

MAX_SWEEPS = 4
_MAX_LABELS = 12
_LABEL_SIZE = (0.11, 0.06)  # width and height, in axes coordinates
_LABEL_STYLE: dict[str, Any] = {
    "textcoords": "offset points",
    "size": 8.5,
    "color": TEXT_COLOR,
    "zorder": 4,
    "bbox": {"fc": "white", "lw": 0, "pad": 0.5, "alpha": 0.75},
}


@style.use_report_style()
def plot_plane(
    results: PlotSource, env: str | None = None, *, agents: Iterable[str] | None = None
) -> Figure:
    """Plot every agent's mean accuracy against its diversity, with 95% confidence intervals.

    A line connects the agents of each sweep.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents in the legend. Default: the leading ones.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown.
    """
    view = build_view(results, env)
    table, sweeps = view.leaderboard, view.sweeps[:MAX_SWEEPS]
    figure, axes = _create_plane(view.title, table)
    sweep_agents = {agent for sweep in sweeps for agent in sweep.values}
    labelled_agents = view.select_agents(agents)
    if agents is None:
        labelled_agents = [agent for agent in labelled_agents if agent not in sweep_agents]
    colors = view.get_colors(labelled_agents)
    unused_colors = [color for color in PALETTE if color not in colors.values()] or PALETTE

    sweep_handles = {
        sweep.label: _draw_points(axes, table.loc[list(sweep.values)], color, ".-")
        for sweep, color in zip(sweeps, cycle(unused_colors))
    }
    agent_handles = {
        agent: _draw_points(axes, table.loc[[agent]], colors[agent], marker)
        for agent, marker in zip(labelled_agents, cycle(style.MARKERS))
    }
    _draw_intervals(axes, table.loc[labelled_agents], list(colors.values()))
    handles = {}
    if len(others := table.drop(list(sweep_agents.union(labelled_agents)))):
        label = f"{len(others):,} other agent{'s' * (len(others) > 1)}"
        x, y = others["diversity"], others["accuracy"]
        (handles[label],) = axes.plot(x, y, ".", c=MUTED_COLOR, alpha=0.6)
    handles["Pareto front"] = _draw_front(axes, table)
    if view.has_metric("mix"):
        references, x = statistics.compute_reference_lines(view.runs), np.array([0, 1])
        y = statistics.compute_baseline(x, references["uniform"], references["best_arm"])
        (handles["baseline"],) = axes.plot(x, y, color=TEXT_COLOR, lw=0.8, zorder=1)
    low, high = axes.get_ylim()
    levels = {name: level for name, level in view.references.items() if low < level < high}
    handles |= style.draw_references(axes.axhline, levels)
    style.add_legend(figure, sweep_handles, agent_handles, handles)
    return figure


@style.use_report_style()
def plot_sweep(results: PlotSource, env: str | None = None, *, agent: str | None = None) -> Figure:
    """Plot a sweep, with its setting's values and its Pareto front.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agent: The label of an agent in the sweep. Default: the largest sweep.

    Returns:
        The figure.

    Raises:
        ValueError: `env` is unknown, or has no such sweep.
    """
    view = build_view(results, env)
    sweep = next((sweep for sweep in view.sweeps if agent is None or agent in sweep.values), None)
    if sweep is None:
        raise ValueError(
            f"{view.env} has no sweep{f' with agent {agent!r}' if agent else ''}: a sweep requires "
            f"at least {MIN_SWEEP_SIZE} agents that differ in exactly one numeric setting"
        )
    points = view.leaderboard.loc[list(sweep.values)]
    figure, axes = _create_plane(view.title, points)
    line = _draw_points(axes, points, PALETTE[0], "o-")
    if len(points) <= 2 * _MAX_LABELS:
        _draw_intervals(axes, points, [PALETTE[0]])
    front = _draw_front(axes, points)
    _annotate_values(axes, points, sweep)
    style.add_legend(figure, {sweep.label: line}, {"Pareto front of the sweep": front})
    return figure


def _create_plane(title: str, points: pd.DataFrame) -> tuple[Figure, Axes]:
    """Create axes whose limits fit the means; the median margin makes them robust to outliers."""
    figure, axes = style.create_plot(title, height=3.3)
    for metric, set_limits in (("diversity", axes.set_xlim), ("accuracy", axes.set_ylim)):
        means = points[metric]
        median_margin = np.nan_to_num((points[f"{metric}_high"] - means).quantile(0.5))
        padding = max(0.12 * np.ptp(means), 1.3 * median_margin, 0.002)
        overflow = 0.04 * (np.ptp(means) + padding)  # permitted beyond [0, 1]
        set_limits(max(means.min() - padding, -overflow), min(means.max() + padding, 1 + overflow))
    axes.set(xlabel="diversity", ylabel="accuracy")
    return figure, axes


def _draw_points(axes: Axes, points: pd.DataFrame, color: str, line_format: str) -> Any:
    x, y = points["diversity"], points["accuracy"]
    return axes.plot(x, y, line_format, color=color, lw=1.2, ms=6, zorder=3)[0]


def _draw_intervals(axes: Axes, points: pd.DataFrame, colors: list[str]) -> None:
    options: dict[str, Any] = {"colors": colors, "lw": 0.9, "alpha": 0.45}
    axes.hlines(points["accuracy"], points["diversity_low"], points["diversity_high"], **options)
    axes.vlines(points["diversity"], points["accuracy_low"], points["accuracy_high"], **options)


def _draw_front(axes: Axes, points: pd.DataFrame) -> Any:
    """Draw the step function below which every point is dominated."""
    on_front = statistics.is_pareto_optimal(points[["accuracy", "diversity"]])
    front = points[on_front].sort_values("diversity")
    x, y = front["diversity"], front["accuracy"]
    return axes.step(x, y, where="pre", color="#c4cad4", lw=3, marker="o", ms=10, zorder=1.5)[0]


def _annotate_values(axes: Axes, points: pd.DataFrame, sweep: Sweep) -> None:
    """Label points with the setting's value, endpoints first, skipping labels that overlap."""
    coordinates, values = points[["diversity", "accuracy"]].to_numpy(), list(sweep.values.values())
    indices = np.linspace(0, len(values) - 1, _MAX_LABELS).round().astype(int)
    occupied: list[Any] = []
    for index in dict.fromkeys([0, indices[-1], *indices]):
        position = axes.transLimits.transform(coordinates[index])
        if all((abs(position - other) > _LABEL_SIZE).any() for other in occupied):
            occupied.append(position)
            label = format_sweep_value(values[index])
            axes.annotate(label, coordinates[index], (5, 6), **_LABEL_STYLE)
