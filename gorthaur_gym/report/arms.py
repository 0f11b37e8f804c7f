"""Plots of the distribution of recommendations over the arms."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from gorthaur_gym.core.validation import check_count
from gorthaur_gym.plotting import style
from gorthaur_gym.report.view import EnvironmentView, PlotSource, build_view

DEFAULT_ARM_COUNT = 20


@style.use_report_style()
def plot_arms(
    results: PlotSource,
    env: str | None = None,
    *,
    agents: Iterable[str] | None = None,
    top: int = DEFAULT_ARM_COUNT,
) -> Figure:
    """Plot each agent's share of recommendations for the `top` most recommended arms.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.
        top: The number of arms, at most 200.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown.
    """
    check_count("top", top, 1, 200)
    view = build_view(results, env)
    agents = view.select_agents(agents)
    arms = _select_arms(view, agents)
    shares = arms.pivot_table("share", "arm", "agent", observed=True)
    arm_count, shares = len(shares), shares.loc[shares.mean(axis=1).nlargest(top).index]
    names = arms.drop_duplicates("arm").set_index("arm")["name"]

    subtitles = [f"The {top} most recommended of {arm_count:,} arms"] if arm_count > top else []
    figure, axes = style.create_plot(view.format_title(agents), *subtitles, height=0.9)
    y = style.add_row_labels(axes, names[shares.index], width=36, gap=0.04)
    handles = {}
    for (agent, color), marker in zip(view.get_colors(agents).items(), cycle(style.MARKERS)):
        (handles[agent],) = axes.plot(shares[agent], y, marker, c=color, ms=4.5, alpha=0.8)
    uniform_line = axes.axvline(1 / arm_count, color=style.MUTED_COLOR, lw=1, ls=":")
    # A square-root scale keeps small shares distinguishable when one arm dominates.
    axes.set_xscale(
        "function", functions=(lambda x: np.sign(x) * abs(x) ** 0.5, lambda x: x * abs(x))
    )
    max_share = shares.max(axis=None)
    axes.set_xticks([float(f"{max_share * fraction:.1g}") for fraction in (0, 0.07, 0.3, 0.85)])
    axes.set(xlim=(-max_share / 900, max_share * 1.1), xlabel="share of recommendations (√ scale)")
    axes.xaxis.set_major_formatter(lambda share, _: f"{float(f'{100 * share:.2g}'):g}%")
    style.add_legend(figure, handles, {"equal shares": uniform_line})
    return figure


@style.use_report_style()
def plot_coverage(
    results: PlotSource, env: str | None = None, *, agents: Iterable[str] | None = None
) -> Figure:
    """Plot the cumulative share of a run's n most recommended arms, as a function of n.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown.
    """
    figure, axes, lines = _plot_by_rank(results, env, agents, "share", is_cumulative=True)
    ranks = max((np.asarray(line.get_xdata()) for line in axes.lines), key=len)
    (uniform_line,) = axes.plot(ranks, ranks / len(ranks), color=style.MUTED_COLOR, lw=1, ls=":")
    axes.set(xscale="log", ylim=(0, 1.02), ylabel="share of recommendations")
    axes.set_xlabel(f"most recommended arms, of {len(ranks):,}")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.tick_params("x", which="minor", labelbottom=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    style.add_legend(figure, lines, {"equal shares": uniform_line})
    return figure


@style.use_report_style()
def plot_exposure(
    results: PlotSource, env: str | None = None, *, agents: Iterable[str] | None = None
) -> Figure:
    """Plot how often each item was shown, in descending order. The curves are means over seeds.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown.
    """
    figure, axes, lines = _plot_by_rank(results, env, agents, "pulls")
    axes.set_yscale("symlog", linthresh=1, linscale=0.4)  # shows the items without exposure
    axes.set(ylim=(-0.2, None), xlabel="items, from the most shown", ylabel="times shown")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    style.add_legend(figure, lines)
    return figure


def _select_arms(view: EnvironmentView, agents: list[str]) -> pd.DataFrame:
    """Return the rows of `agents` for the arms that were available in any of their runs."""
    arms = view.arms[view.arms["agent"].isin(agents)]
    return arms[arms["arm"].isin(arms["arm"][arms["available"]].unique())]


def _plot_by_rank(
    results: PlotSource,
    env: str | None,
    agents: Iterable[str] | None,
    column: str,
    *,
    is_cumulative: bool = False,
) -> tuple[Figure, Axes, dict[str, Line2D]]:
    """Plot `column` of each run's arms in descending order, as a mean over an agent's runs."""
    view = build_view(results, env)
    agents = view.select_agents(agents)
    figure, axes = style.create_plot(view.format_title(agents))
    lines = {}
    for agent, color in view.get_colors(agents).items():
        arms = _select_arms(view, [agent])
        means = np.sort(arms.pivot(index="seed", columns="arm", values=column)).mean(axis=0)[::-1]
        ranks = np.arange(1, len(means) + 1)
        (lines[agent],) = axes.plot(ranks, means.cumsum() if is_cumulative else means, color=color)
    return figure, axes, lines
