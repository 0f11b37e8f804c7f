"""`gorthaur export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gorthaur_gym.cli.app import app, create_console
from gorthaur_gym.cli.report import MetricOption, ResultsArgument

_TABLES = (
    "leaderboard, tests, ranks, runs, failures, curves, episode_curves, members, member_curves, "
    "arms, phases"
)


@app.command("export")
def export_table(
    directory: ResultsArgument,
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A .csv, .md or .tex file. Default: print Markdown. With --paper, a directory. "
            "Default: DIRECTORY/tables."
        ),
    ] = None,
    table: Annotated[str, typer.Option(help=f"One of {_TABLES}.")] = "leaderboard",
    metric: MetricOption = None,
    paper: Annotated[
        bool,
        typer.Option(
            "--paper",
            help="Write agents by environments and the rank tests in every format, and the "
            "critical-difference diagram.",
        ),
    ] = False,
    transpose: Annotated[
        bool, typer.Option("--transpose", help="With --paper: environments are the rows.")
    ] = False,
) -> None:
    """Write a table of results as CSV, Markdown or LaTeX."""
    from gorthaur_gym.harness.export import (
        FORMAT_BY_SUFFIX,
        export,
        list_omitted_metrics,
        render_table,
    )
    from gorthaur_gym.harness.results.tables import load_results

    if transpose and not paper:
        raise ValueError("--transpose requires --paper")
    if paper and table != "leaderboard":
        raise ValueError("--paper and --table are mutually exclusive")
    if paper and file and file.suffix.lower() in FORMAT_BY_SUFFIX:
        raise ValueError(f"--paper writes several files; pass a directory instead of {file}")
    results = load_results(directory)
    if paper:
        from gorthaur_gym.harness.paper_tables import write_paper_tables

        output_directory = file or directory / "tables"
        for path in write_paper_tables(
            results.table, output_directory, metric, transpose=transpose
        ):
            create_console().print(str(path), soft_wrap=True)
    elif file is None:
        sys.stdout.write(render_table(results, "markdown", table, metric))
    else:
        export(results, file, table, metric)
    for env, agent, reasons in list_omitted_metrics(results.runs):
        create_console(stderr=True).print(f"Omitted for {agent} on {env}: {reasons}")
    if len(results.failures) or results.missing:
        create_console(stderr=True).print(
            f"Incomplete: {len(results.failures):,} runs failed, and {results.missing:,} "
            "are pending."
        )
