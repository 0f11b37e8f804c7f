"""Plots of episodes: hits by round, and return against diversity."""

from collections.abc import Iterable
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.harness.statistics import estimate_mean
from gorthaur_gym.plotting import style
from gorthaur_gym.report.view import EnvironmentView, PlotSource, build_view


@style.use_report_style()
def plot_hits(
    results: PlotSource, env: str | None = None, *, agents: Iterable[str] | None = None
) -> Figure:
    """Plot the mean reward sum of an episode's first rounds, with 95% bands over the seeds only.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown, or the environment has no episodes.
    """
    view = _build_episode_view(results, env)
    agents = view.select_agents(agents)
    figure, axes = style.create_plot(view.format_title(agents))
    curves = view.episode_curves[view.episode_curves["agent"].isin(agents)]
    # After its longest episode, a run's hits stay constant.
    by_round = curves.pivot(index="round", columns=["agent", "seed"], values="hits").ffill()
    lines = {}
    for agent, color in view.get_colors(agents).items():
        mean, margin = estimate_mean(by_round[agent].stack().groupby("round"))
        (lines[agent],) = axes.plot(mean, color=color, marker="o" if len(mean) == 1 else "")
        axes.fill_between(mean.index, mean - margin, mean + margin, color=color, alpha=0.15, lw=0)
    axes.set(
        xlabel="round of the episode", ylabel="cumulative hits", xlim=(0, None), ylim=(0, None)
    )
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    style.add_legend(figure, lines)
    return figure


@style.use_report_style()
def plot_episode_return(
    results: PlotSource,
    env: str | None = None,
    *,
    agents: Iterable[str] | None = None,
    metric: str = "diversity",
) -> Figure:
    """Plot the mean episode return against `metric`, with 95% confidence intervals.

    Args:
        results: A results directory, or the result of `load_results`.
        env: The environment's label; optional if there is only one.
        agents: The labels of the agents to show. Default: the leading ones.
        metric: The metric on the horizontal axis.

    Returns:
        The figure.

    Raises:
        ValueError: A label is unknown, or the environment has no episodes.
    """
    view = _build_episode_view(results, env)
    check_choice("metric", metric, view.metrics)
    agents = view.select_agents(agents)
    figure, axes = style.create_plot(view.format_title(agents))
    handles = {}
    for (agent, color), marker in zip(view.get_colors(agents).items(), cycle(style.MARKERS)):
        row = view.leaderboard.loc[agent]
        x, y = row[metric], row["episode_return"]
        margins = row["episode_return_high"] - y, row[f"{metric}_high"] - x
        bars = axes.errorbar(x, y, *margins, marker=marker, color=color, ls="", elinewidth=0.9)
        handles[agent] = bars.lines[0]
    axes.set_xlabel(style.escape_label(metric, 62))
    axes.set_ylabel("episode return")
    style.add_legend(figure, handles)
    return figure


def _build_episode_view(results: PlotSource, env: str | None) -> EnvironmentView:
    view = build_view(results, env)
    if not view.has_metric("episode_return"):
        raise ValueError(f"{view.env} has no episodes; this plot requires episode_length")
    return view
