"""The plot of a replayed history over calendar time."""

import json
from collections.abc import Iterable

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from gorthaur_gym.plotting import style
from gorthaur_gym.report.view import EnvironmentView, PlotSource, build_view

_BIN_COUNT = 25
_MIN_VISITS_PER_BIN = 50
_TICK_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]  # from years to seconds


def has_calendar_times(view: EnvironmentView) -> bool:
    return bool(view.curves["timestamp"].notna().any())


@style.use_report_style()
def plot_history(
    results: PlotSource, env: str | None = None, *, agents: Iterable[str] | None = None
) -> Figure:
    """Plot the hits per visit over calendar time, as means over the seeds.

    Each point covers about equally many visits, and is at the time of the last.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown, or the environment is no history with calendar times.
    """
    view = build_view(results, env)
    if not has_calendar_times(view):
        raise ValueError(f"{view.env} does not replay a history with dates or epoch times")
    agents = view.select_agents(agents)
    slate_size = json.loads(view.runs["env_settings"].iloc[0]).get("slate_size", 1)
    bin_count = min(_BIN_COUNT, max(view.horizon // _MIN_VISITS_PER_BIN, 1))
    curves = view.curves.assign(bin=(view.curves["round"] - 1) * bin_count // view.horizon)
    times = pd.to_datetime(curves.groupby("bin")["timestamp"].max(), unit="s")
    hits = slate_size * curves.pivot_table("window_accuracy", "bin", "agent", observed=True)

    figure, axes = style.create_plot(view.format_title(agents))
    lines = {
        agent: axes.plot(times, hits[agent], color=color, marker="o", markersize=2.5)[0]
        for agent, color in view.get_colors(agents).items()
    }
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
    axes.xaxis.set_major_formatter(
        ConciseDateFormatter(locator, formats=_TICK_FORMATS, show_offset=False)
    )
    first_time, last_time = pd.to_datetime(curves["timestamp"].agg(["min", "max"]), unit="s")
    axes.set_xlabel(f"{first_time:%d %b %Y} to {last_time:%d %b %Y}, UTC")
    axes.set(ylim=(0, None), ylabel=f"hits per visit, in slates of {slate_size}")
    style.add_legend(figure, lines)
    return figure
