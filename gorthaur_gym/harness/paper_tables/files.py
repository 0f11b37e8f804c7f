"""Writing of the paper tables and the diagram to a directory."""

import logging
import os
import re
from pathlib import Path

import pandas as pd

from gorthaur_gym.harness.export import render_csv, write_text
from gorthaur_gym.harness.paper_tables.comparison import build_comparison
from gorthaur_gym.harness.paper_tables.latex import render_latex
from gorthaur_gym.harness.paper_tables.markdown import render_markdown
from gorthaur_gym.harness.paper_tables.scores import build_settings_table
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.statistics.runs import select_metrics
from gorthaur_gym.plotting.style import write_figure

_REQUIRED_COLUMNS = ("env", "agent", "seed", "accuracy", "simulated")


def write_paper_tables(
    results: pd.DataFrame,
    output_directory: str | os.PathLike[str],
    metric: str | Metric | None = None,
    *,
    transpose: bool = False,
) -> list[Path]:
    """Write a paper's tables as LaTeX, Markdown and CSV, and its diagram as PDF and PNG.

    The file stems are `<metric>` (agents by environments), `<metric>-wilcoxon`,
    `<metric>-friedman`, `<metric>-critical-difference` and `tuned-settings`. An output that does
    not apply is not written, and its file from an earlier call is removed. The reason for an
    omitted test is logged as a warning and appended to `<metric>.md`.

    Args:
        results: One row per run: the result of `benchmark`, or `load_results(...).table`.
        output_directory: Created if it does not exist.
        metric: The metric to rank by. Default: each environment's primary metric; if these differ,
            `<metric>` is `primary`.
        transpose: Make environments the rows and agents the columns.

    Returns:
        The written paths, starting with `<metric>.tex`.

    Raises:
        TypeError: `results` is no DataFrame.
        ValueError: A required column is missing, `metric` has no direction, or no finished run
            has a value of it.
    """
    if not isinstance(results, pd.DataFrame):
        raise TypeError(
            f"results must be a DataFrame, not {type(results).__name__}; pass the result of "
            "benchmark(...), or load_results(directory).table"
        )
    if missing_columns := [name for name in _REQUIRED_COLUMNS if name not in results]:
        raise ValueError(f"results lacks the columns {', '.join(missing_columns)}")
    runs = results.astype({"env": str, "agent": str})
    comparison = build_comparison(runs, metric, transpose)
    names = {selected.name for selected in select_metrics(runs, metric).values()}
    stem = (
        "_".join(re.findall(r"\w+", "primary" if len(names) > 1 else names.pop(), re.ASCII))[:100]
        or "metric"
    )
    tables = {
        stem: comparison.scores,
        f"{stem}-wilcoxon": comparison.wilcoxon,
        f"{stem}-friedman": comparison.friedman,
        "tuned-settings": build_settings_table(runs),
    }
    texts: dict[str, str | None] = {}
    for name, table in tables.items():
        texts[f"{name}.tex"] = render_latex(table, name) if table else None
        texts[f"{name}.md"] = render_markdown(table) if table else None
        texts[f"{name}.csv"] = render_csv(table.data) if table else None
    for omission in comparison.omissions:
        logging.getLogger(__name__).warning(omission)
        texts[f"{stem}.md"] = f"{texts[f'{stem}.md']}\n{omission}\n"
    figures = {
        f"{stem}-critical-difference.{suffix}": comparison.diagram for suffix in ("pdf", "png")
    }

    paths = []
    for name, content in (texts | figures).items():
        path = Path(output_directory).expanduser() / name
        if content is None:
            path.unlink(missing_ok=True)  # it would contradict the new tables
            continue
        if isinstance(content, str):
            write_text(path, content)
        else:
            write_figure(content, path)
        paths.append(path)
    return paths
