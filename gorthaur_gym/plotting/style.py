"""The style and layout helpers of all Matplotlib figures, and escaping of their labels."""

import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import cycle
from pathlib import Path
from typing import IO, Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from gorthaur_gym.core.atomic import atomic_store

TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1c2430", "#667085", "#e4e7ec"
PALETTE = (
    *("#0b62c4", "#e8710a", "#12996b", "#d6336c", "#7d55c7"),
    *("#38b2d9", "#b39300", "#8c564b", "#f08cb8", "#3d4654"),
)
MARKERS = "osD^vPX<>h"  # distinguish agents in greyscale
MAX_LABELLED_CHANGE_POINTS = 4
FIGURE_WIDTH = 5.0  # inches: fits a column of a paper and is legible on a phone
# The supported file formats, each with the metadata keys to omit.
FORMATS = {
    "pdf": ("CreationDate", "Creator"),
    "png": ("Software",),
    "svg": ("Creator", "Date", "Format", "Type"),
}

_LINE_HEIGHT = 0.15  # inches
_REFERENCE_LINE_STYLES = {"ceiling": (0, (8, 2)), "best single arm": "-.", "uniform play": ":"}
_RC_PARAMS: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": MUTED_COLOR,
    "axes.grid": True,
    "axes.labelcolor": TEXT_COLOR,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 10,
    "grid.color": GRID_COLOR,
    "legend.fontsize": 9.5,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts
    "svg.fonttype": "none",  # browser fonts cover more scripts than Matplotlib's
    "svg.hashsalt": "gorthaur",  # makes the output deterministic
    "text.color": TEXT_COLOR,
    "text.parse_math": True,  # required to render \$ as $
    "text.usetex": False,
    "xtick.color": MUTED_COLOR,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.color": MUTED_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's `rcParams`, and restore the previous ones on exit."""
    with mpl.rc_context(_RC_PARAMS):
        yield


def escape_label(text: object, width: int = 48) -> str:
    """Escape `text` for Matplotlib, and wrap it to at most three lines of `width` characters."""
    printable = re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", str(text))
    lines = textwrap.wrap(printable, width)
    if len(lines) > 3:
        lines = [lines[0], lines[1][: width - 1] + "…", printable[-width:]]
    return "\n".join(lines).replace("$", r"\$")


def assign_colors(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(PALETTE)))


def create_figure(*titles: str, height: float = 3.0) -> Figure:
    title = "\n".join(escape_label(title, 62) for title in titles)
    figure = Figure((FIGURE_WIDTH, height + _LINE_HEIGHT * title.count("\n")), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", size=9.5, color=MUTED_COLOR)
    return figure


def create_plot(*titles: str, height: float = 3.0) -> tuple[Figure, Axes]:
    figure = create_figure(*titles, height=height)
    return figure, figure.subplots()


def add_row_labels(axes: Axes, names: Iterable[str], width: int = 26, gap: float = 0.09) -> Any:
    """Label one row per name from the top, enlarge the figure, and return the y positions."""
    labels = [escape_label(name, width) for name in names]
    heights = np.array([gap + _LINE_HEIGHT * (1 + label.count("\n")) for label in labels])
    positions = heights.cumsum() - heights / 2
    axes.set_yticks(positions, labels, size=9, linespacing=1.0)
    axes.set_ylim(heights.sum() + 0.05, -0.05)
    axes.tick_params("y", length=0)
    figure: Any = axes.figure
    figure.set_figheight(figure.get_figheight() + heights.sum())
    return positions


def filter_visible_levels(
    levels: Mapping[str, float], limits: tuple[float, float]
) -> dict[str, float]:
    """Return the levels within half an axis range of `limits`; others would flatten the data."""
    low, high = limits
    margin = (high - low) / 2
    return {name: y for name, y in levels.items() if low - margin <= y <= high + margin}


def draw_references(draw_line: Callable[..., Any], levels: Mapping[str, float]) -> dict[str, Any]:
    """Draw reference lines with `axhline` or `axvline`, and return their handles by name."""
    return {
        name: draw_line(level, color=MUTED_COLOR, lw=1, ls=_REFERENCE_LINE_STYLES[name], zorder=1)
        for name, level in levels.items()
    }


def add_legend(figure: Figure, *groups: Mapping[str, Any]) -> None:
    """Add a legend below the plot and enlarge the figure. Each group maps labels to handles."""
    # Explicit labels, since Matplotlib ignores artist labels that start with an underscore.
    labels = [escape_label(name) for group in groups for name in group]
    if not labels:
        return
    label_width = max((len(line) for label in labels for line in label.splitlines()), default=0)
    column_count = max(1, min(len(labels), int(figure.get_figwidth() * 12.5) // (label_width + 6)))
    legend = figure.legend(
        [handle for group in groups for handle in group.values()],
        labels,
        loc="outside lower center",
        ncols=column_count,
        columnspacing=1.2,
        handlelength=1.6,
    )
    with _ignore_missing_glyphs():
        legend_height = legend.get_window_extent().height / figure.dpi
    figure.set_figheight(figure.get_figheight() + legend_height)


def format_rounds_axis(axes: Axes, last_round: int, change_points: Iterable[int] = ()) -> None:
    """Label the x axis in rounds, and mark each change point: a line, or a tick if many."""
    axes.set(xlim=(0, last_round), xlabel="round")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    rounds = sorted(change_points)
    is_labelled = len(rounds) <= MAX_LABELLED_CHANGE_POINTS
    height, transform = 1 if is_labelled else 0.04, axes.get_xaxis_transform()
    axes.vlines(rounds, 0, height, TEXT_COLOR, "--", transform=transform, lw=1, gid="drifts")
    for x in rounds if is_labelled else ():
        axes.text(x, 1.01, "drift", transform=transform, ha="center", size=8.5, color=MUTED_COLOR)


def save_figure(figure: Figure, target: Path | IO[bytes], file_format: str, dpi: int = 200) -> None:
    """Write `figure` in one of `FORMATS`, without timestamps or URLs in its metadata."""
    metadata = dict.fromkeys(FORMATS[file_format])
    with use_report_style(), _ignore_missing_glyphs() if file_format == "svg" else nullcontext():
        figure.savefig(target, format=file_format, dpi=dpi, metadata=metadata)


def write_figure(figure: Figure, path: Path) -> None:
    with atomic_store(path) as temporary_path:
        save_figure(figure, temporary_path, path.suffix[1:])


@contextmanager
def _ignore_missing_glyphs() -> Iterator[None]:
    """Suppress missing-glyph warnings, since the browser renders SVG text with its fonts."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield
