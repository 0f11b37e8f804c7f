"""The critical-difference diagram of Demšar (2006)."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gorthaur_gym.plotting import style

_LABEL_WIDTH = 32  # characters
_ROW_HEIGHT = 0.16  # inches


@style.use_report_style()
def draw_critical_difference(
    ranks: pd.Series, p_values: pd.DataFrame, critical_difference: float, *titles: str
) -> Figure:
    """Draw mean `ranks` on an axis, with a bar across each group whose `p_values` exceed 0.05."""
    from scikit_posthocs import critical_difference_diagram  # slow: imports seaborn

    figure, axes = style.create_plot(*titles, height=0.6)
    artists = critical_difference_diagram(
        ranks,
        p_values,
        ax=axes,
        left_only=True,
        elbow_props={"color": style.MUTED_COLOR, "lw": 0.6},
        marker_props={"s": 10, "color": style.TEXT_COLOR, "clip_on": False},
        crossbar_props={"color": style.PALETTE[0], "linewidth": 2.5, "solid_capstyle": "round"},
    )
    # Tick labels replace the library's texts, so that the layout reserves their width.
    left, right = 1 - len(ranks) / 25, len(ranks) * 1.02
    ranks = ranks.sort_values()
    labels = [
        f"{style.escape_label(agent, _LABEL_WIDTH)} ({rank:.2f})" for agent, rank in ranks.items()
    ]
    bar_spacing, y = 0.45, 0.0
    for (crossbar,) in artists["crossbars"]:
        crossbar.set_ydata([level * bar_spacing for level in crossbar.get_ydata()])
        y = min(y, crossbar.get_ydata()[0])
    y, positions = y - 0.4, []
    for label, elbow, text in zip(labels, artists["elbows"], artists["labels"], strict=True):
        line_count = 1 + label.count("\n")
        positions.append(y - line_count / 2)
        rank = elbow.get_xdata()[-1]
        elbow.set_data([left, rank, rank], [positions[-1], positions[-1], 0])
        text.remove()
        y -= line_count
    axes.yaxis.set_visible(True)
    axes.set_yticks(positions, labels, size=8.5, linespacing=1.0)
    axes.tick_params("y", length=0)
    axes.tick_params("x", labelsize=8.5)
    axes.grid(False)
    ticks = MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]).tick_values(1, len(ranks))
    axes.set_xticks([1, *(tick for tick in ticks if 1 < tick <= len(ranks))])
    axes.spines["top"].set(visible=True, bounds=(1, len(ranks)))
    right = max(right, 1.02 * (1 + critical_difference))
    axes.plot([1, 1 + critical_difference], [2, 2], "|-", color=style.TEXT_COLOR, lw=1)
    axes.text(1, 2.4, f"critical difference = {critical_difference:.2f}", size=8.5)
    axes.set(xlim=(left, right), ylim=(y, 3.2))
    figure.set_figheight(figure.get_figheight() - 0.2 + _ROW_HEIGHT * (3.2 - y))
    return figure
