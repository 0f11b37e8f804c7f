"""Export of result tables to CSV, Markdown or LaTeX, with user-supplied text escaped."""

import csv
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from gorthaur_gym.core.atomic import atomic_store
from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.harness import statistics
from gorthaur_gym.harness.escaping import (
    add_latex_definitions,
    escape_formula,
    escape_latex,
    escape_markdown,
)
from gorthaur_gym.harness.results.tables import Results
from gorthaur_gym.harness.simulation.metric import Metric, MetricSpec
from gorthaur_gym.harness.simulation.result import LEAVING_NOTE, TRAINED_NOTE
from gorthaur_gym.harness.statistics.runs import get_metrics

__all__ = ["export", "render_table"]

COMPUTED_TABLES: dict[str, Callable[[pd.DataFrame, Any], pd.DataFrame]] = {
    "leaderboard": statistics.leaderboard,
    "tests": statistics.paired_tests,
    "ranks": statistics.mean_ranks,
}
STORED_TABLES = (
    *("runs", "failures", "curves", "episode_curves", "members"),
    *("member_curves", "arms", "phases", "superseded"),
)
FORMAT_BY_SUFFIX = {".csv": "csv", ".md": "markdown", ".tex": "latex"}

_TEXT_HEADINGS = ("environment", "agent", "front", "ranked by", "± and p cover")
_REFERENCE_LABELS = {"uniform": "(uniform play)", "best_arm": "(best arm)", "ceiling": "(ceiling)"}


def export(
    results: Results,
    path: str | os.PathLike[str],
    table: str = "leaderboard",
    metric: str | Metric | None = None,
) -> None:
    """Write one table of a benchmark to a file.

    Args:
        results: The result of `load_results`.
        path: The file, whose suffix (.csv, .md or .tex) sets the format.
        table: "leaderboard", "tests", "ranks", or a table of `Results`.
        metric: The metric to rank by. Default: each environment's primary metric.

    Raises:
        ValueError: The suffix, `table` or `metric` is unknown, or `metric` has no direction.
    """
    path = Path(path).expanduser()
    check_choice("suffix", path.suffix.lower(), FORMAT_BY_SUFFIX)
    file_format = FORMAT_BY_SUFFIX[path.suffix.lower()]
    write_text(path, render_table(results, file_format, table, metric))


def write_text(path: Path, text: str) -> None:
    # Excel decodes a CSV file as UTF-8 only if it has a byte-order mark.
    encoding = "utf-8-sig" if path.suffix.lower() == ".csv" and not text.isascii() else "utf-8"
    with atomic_store(path) as temporary_path:
        temporary_path.write_text(text, encoding=encoding, newline="")


def render_table(
    results: Results,
    file_format: str,
    table: str = "leaderboard",
    metric: str | Metric | None = None,
) -> str:
    """Format one table of a benchmark.

    Args:
        results: The result of `load_results`.
        file_format: "csv", which has full precision, or "markdown" or "latex", which are rounded.
        table: "leaderboard", "tests", "ranks", or a table of `Results`.
        metric: The metric to rank by. Default: each environment's primary metric.

    Returns:
        The text that `export` writes.

    Raises:
        ValueError: `file_format`, `table` or `metric` is unknown, or `metric` has no direction.
    """
    renderers: Any = {"csv": render_csv, "markdown": render_markdown, "latex": render_latex}
    check_choice("format", file_format, renderers)
    check_choice("table", table, [*COMPUTED_TABLES, *STORED_TABLES])
    if table == "leaderboard" and file_format != "csv":
        frame = format_leaderboard(results.runs, metric)
        return renderers[file_format](frame, frame.columns.difference(_TEXT_HEADINGS))
    if table in COMPUTED_TABLES:
        frame = COMPUTED_TABLES[table](results.runs, metric)
    else:
        frame = getattr(results, table)
    if file_format != "csv":
        frame = frame.drop(columns="user_residuals", errors="ignore")  # kilobytes in each cell
    return renderers[file_format](add_caveat_columns(frame, results.runs))


def format_leaderboard(
    runs: pd.DataFrame, metric: str | Metric | None = None, *, is_compact: bool = False
) -> pd.DataFrame:
    """Return the leaderboard as text cells, with p-values and rows for the reference lines.

    `is_compact` fits a terminal, with fewer metrics and fewer intervals.
    """
    leaderboard = statistics.leaderboard(runs, metric)
    tests = statistics.paired_tests(runs, metric).set_index(["env", "agent", "other"])
    p_values, test_uncertainties = tests["p_holm"].to_dict(), tests["uncertainty"].to_dict()
    columns = {
        name: (spec.short_heading or name, spec)
        for name, spec in get_metrics(runs).items()
        if (spec.short_heading and (spec.in_terminal or not is_compact))
        or name in set(leaderboard["ranked_by"])
    }
    trained_runs = {(env, agent) for env, agent, notes in list_notes(runs) if TRAINED_NOTE in notes}
    rows = []
    for env, env_rows in leaderboard.groupby("env", sort=False):
        best_agent, ranked_by = env_rows.iloc[0][["agent", "ranked_by"]]
        env_runs = runs[runs["env"] == env]
        env_cell = {"environment": format_env_title(env, env_runs, "simulated")}
        if ranked_by != "first_time_accuracy" and not statistics.has_repeats(env_runs):
            env_rows = env_rows.assign(first_time_accuracy=float("nan"))  # equals the accuracy
        if is_compact and LEAVING_NOTE in env_cell["environment"]:
            env_rows = env_rows.assign(regret=float("nan"))  # a sum over unequal numbers of rounds
        for row in env_rows.to_dict("records"):
            pair = env, best_agent, row["agent"]
            p, uncertainty = p_values.get(pair, float("nan")), row[f"{ranked_by}_uncertainty"]
            suffix = " (trained before)" if (env, row["agent"]) in trained_runs else ""
            rows.append(
                env_cell
                | {"agent": row["agent"] + suffix, "seeds": str(row["seeds"])}
                | {key: _format_estimate(row, spec, is_compact) for key, spec in columns.values()}
                | {"p against best": "<0.001" if p < 0.001 else _format_value(p)}
                | {"front": "yes" if row["on_front"] else "", "ranked by": columns[ranked_by][0]}
                | {"± and p cover": test_uncertainties.get(pair, uncertainty)}
            )
        rows += [
            env_cell | {"agent": _REFERENCE_LABELS[name], "accuracy": f"{accuracy:.3f}"}
            for name, accuracy in statistics.compute_reference_lines(env_runs).items()
        ]
    table = pd.DataFrame(rows or {"environment": [], "agent": []}).fillna("")
    return table.drop(columns=[h for h, _ in columns.values() if rows and not table[h].any()])


def format_env_title(env: Any, runs: pd.DataFrame, data_label: str = "simulated data") -> str:
    """Return `env`, followed by what is simulated in its `runs`."""
    labels = [data_label] if runs["simulated"].any() else []
    if any(LEAVING_NOTE in notes for *_, notes in list_notes(runs)):
        labels.append(LEAVING_NOTE)
    return f"{env} ({'; '.join(labels)})" if labels else env


def format_p_value(p: float, prefix: str = "") -> str:
    """Format `p` with three decimals after `prefix`, or as an upper bound if it is below 0.001.

    >>> format_p_value(0.0312, "= "), format_p_value(1e-9, "= ")
    ('= 0.031', '< 0.001')
    """
    return "–" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{prefix}{p:.3f}"


def list_notes(runs: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Return each distinct (env, agent, notes) among the runs that have notes."""
    return _list_texts(runs, "notes")


def list_omitted_metrics(runs: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Return each distinct (env, agent, reasons) among the runs that omit a metric."""
    return _list_texts(runs, "omitted_metrics")


def list_tuned_settings(runs: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Return each distinct (env, agent, settings) among the runs of tuned agents."""
    return [row for row in _list_texts(runs, "tuned_settings") if row[-1]]


def _list_texts(runs: pd.DataFrame, column: str) -> list[tuple[str, str, str]]:
    columns = runs.reindex(columns=["env", "agent", column])
    return list(columns.dropna().drop_duplicates().itertuples(index=False, name=None))


def render_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV, with an apostrophe before text that parses as a formula.

    >>> print(render_csv(pd.DataFrame({"agent": ["=1+1"], "difference": [-0.5]})), end="")
    "agent","difference"
    "'=1+1",-0.5
    """
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    escaped = table.assign(**{name: table[name].map(escape_formula) for name in text_columns})
    return escaped.rename(columns=escape_formula).to_csv(
        index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )


def render_markdown(table: pd.DataFrame, numeric_columns: Iterable[str] = ()) -> str:
    cells = _format_cells(table, escape_markdown)
    return render_pipe_table(cells, _get_alignments(table, numeric_columns)) + "\n"


def render_latex(table: pd.DataFrame, numeric_columns: Iterable[str] = ()) -> str:
    source = render_tabular(
        _format_cells(table, escape_latex), _get_alignments(table, numeric_columns)
    )
    return add_latex_definitions(source + "\n")


def render_pipe_table(cells: Sequence[Sequence[str]], alignments: str) -> str:
    """Lay out escaped `cells`, the header first, in Markdown. `alignments` is like "lrr"."""
    names = [{"l": "left", "r": "right"}[alignment] for alignment in alignments]
    return tabulate(cells[1:], cells[0], "pipe", colalign=names, disable_numparse=True)


def render_tabular(cells: Sequence[Sequence[str]], alignments: str) -> str:
    """Like `render_pipe_table`, as a LaTeX `tabular`, which requires the booktabs package."""
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    lines = r"\toprule", header, r"\midrule", *rows, r"\bottomrule"
    return "\n".join([rf"\begin{{tabular}}{{{alignments}}}", *lines, r"\end{tabular}"])


def add_caveat_columns(table: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Ensure that an exported table has the column `simulated`, and `notes` if there are any."""
    if "simulated" not in table:
        envs = runs.loc[runs["simulated"], "env"].unique()
        table = table.assign(simulated=table["env"].isin(envs) if "env" in table else len(envs) > 0)
    if "notes" in table or not list_notes(runs):
        return table
    keys = [name for name in ("env", "agent") if name in table]
    notes = runs.dropna(subset="notes").groupby(keys)["notes"]
    texts = notes.agg(lambda rows: "; ".join(dict.fromkeys("; ".join(rows).split("; "))))
    return table.join(texts, on=keys)


def _format_estimate(row: dict[str, Any], metric: MetricSpec, is_compact: bool) -> str:
    name, space = metric.name, "" if is_compact else " "
    mean, margin, spec = row[name], row[f"{name}_high"] - row[name], f"z,.{metric.decimals}f"
    if pd.isna(mean):
        return ""
    text = format(mean, spec)
    if name == "rounds_to_recover" and row.get("recovered", 1) < 1:
        return f"≥{space}{text}"  # a phase without recovery is right-censored
    if pd.isna(margin) or (is_compact and name not in (row["ranked_by"], "accuracy", "diversity")):
        return text
    uncertainty = row[f"{name}_uncertainty"]
    suffix = "" if uncertainty == row[f"{row['ranked_by']}_uncertainty"] else f" ({uncertainty})"
    return f"{text}{space}±{space}{margin:{spec}}{suffix}"


def _format_cells(table: pd.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    """Convert each heading and value to one line of escaped text."""
    rows = table.columns, *table.astype(object).itertuples(index=False, name=None)
    return [[escape(_format_value(value)) for value in row] for row in rows]


def _format_value(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.0005 else f"{value:,.3f}"
    return str(value)


def _get_alignments(table: pd.DataFrame, numeric_columns: Iterable[str]) -> str:
    numeric_columns = {*numeric_columns, *table.select_dtypes("number")}
    return "".join("r" if name in numeric_columns else "l" for name in table)
