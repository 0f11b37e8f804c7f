"""Figures 2 and 3: cumulative accuracy of the portfolios and of the best standalone members."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from gorthaur_gym.plotting import style
from gorthaur_gym.report.curves import draw_curves
from gorthaur_gym.report.view import EnvironmentView
from gorthaur_gym.reproduction.published import (
    CONTEXT_FREE_MEMBERS,
    CONTEXTUAL_MEMBERS,
    EXP3,
    FITTED_WHEEL,
    MOVIELENS,
    PORTFOLIOS,
    PRINTED_WHEEL,
)

_SELECTOR_COLORS = {
    EXP3: style.PALETTE[0],
    FITTED_WHEEL: style.PALETTE[1],
    PRINTED_WHEEL: style.PALETTE[3],
}
_MEMBER_GROUPS = {
    "contextual": (CONTEXTUAL_MEMBERS, style.PALETTE[2]),
    "context-free": (CONTEXT_FREE_MEMBERS, style.TEXT_COLOR),
}


@style.use_report_style()
def plot_panels(views: Sequence[EnvironmentView]) -> Figure:
    """Plot one panel per environment, in up to two columns."""
    column_count = min(len(views), 2)
    row_count = math.ceil(len(views) / column_count)
    width = style.FIGURE_WIDTH * (1 if column_count == 1 else 1.7)
    figure = Figure((width, 3.2 * row_count), layout="constrained")
    handles: dict[str, Any] = {}
    for index, view in enumerate(views, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        line_styles: dict[str, dict[str, Any]] = {}
        for portfolio in sorted(PORTFOLIOS, key=lambda portfolio: not portfolio.share_rewards):
            color = _SELECTOR_COLORS[portfolio.selector]
            dashes = "-" if portfolio.share_rewards else "--"
            line_styles[portfolio.label] = {"color": color, "ls": dashes, "lw": 1.3}
        member_labels = {}
        for group, (members, color) in _MEMBER_GROUPS.items():
            best_member = view.leaderboard.loc[list(members.values()), "accuracy"].idxmax()
            line_styles[best_member] = {"color": color, "ls": ":"}
            member_labels[best_member] = f"best {group} alone"
        lines = draw_curves(axes, view, "accuracy", line_styles)
        handles |= {member_labels.get(agent, agent): line for agent, line in lines.items()}
        subtitle = f"best alone: {' and '.join(member_labels)}; preset partly fitted"
        axes.set_title(f"{style.escape_label(view.title)}\n{subtitle}", pad=14, size=9.5)
        metric = "share of ratings ≥ 4" if view.env.endswith(MOVIELENS) else "accuracy"
        axes.set_ylabel(f"cumulative {metric}")
    style.add_legend(figure, handles)
    return figure
