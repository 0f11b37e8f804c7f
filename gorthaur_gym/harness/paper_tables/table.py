"""A formatted table that is independent of the output format."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.metric_table import METRICS
from gorthaur_gym.harness.statistics.runs import select_metrics

_MAX_LISTED_LABELS = 12


class Cell(NamedTuple):
    text: str
    margin: str = ""  # the half-width of the confidence interval
    status: str = ""  # "best" and "tied" are emphasized
    marker: str = ""  # a superscript that the notes explain


@dataclass(frozen=True, eq=False)
class Table:
    """Unescaped cells with their caption, and the unrounded `data` for CSV.

    Attributes:
        label_column_count: The number of leading columns that hold text; the others hold numbers.
        legend: A template with the field `tie_style`. It contains no user-supplied text.
    """

    caption: str
    notes: list[str]
    header: list[Cell]
    rows: list[list[Cell]]
    data: pd.DataFrame
    label_column_count: int = 1
    legend: str = ""

    def format_caption(self, tie_style: str) -> str:
        return f"{self.caption} {self.legend.format(tie_style=tie_style)}".strip()


def format_labels(labels: Iterable[str]) -> str:
    """Join the first `labels`, and count the others.

    >>> format_labels("abcdefghijklmn")
    'a; b; c; d; e; f; g; h; i; j; k; l and 2 more'
    """
    labels = list(labels)
    omitted_count = len(labels) - _MAX_LISTED_LABELS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return "; ".join(labels[:_MAX_LISTED_LABELS]) + suffix


def format_metric(metric: str) -> str:
    """Return a built-in metric's name in words, and a custom one unchanged."""
    return metric.replace("_", " ") if metric in METRICS else metric


def describe_metrics(runs: pd.DataFrame, metric: str | Metric | None) -> str:
    """Return the metric that ranks `runs`, in words."""
    names = dict.fromkeys(format_metric(m.name) for m in select_metrics(runs, metric).values())
    return " or ".join(names)
