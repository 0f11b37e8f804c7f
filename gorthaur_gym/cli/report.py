"""`gorthaur report`."""

from pathlib import Path
from typing import Annotated

import typer

from gorthaur_gym.cli.app import app, create_console

ResultsArgument = Annotated[
    Path, typer.Argument(metavar="DIRECTORY", help="Results directory from `gorthaur bench`.")
]
FiguresOption = Annotated[
    str | None, typer.Option(help="pdf, png or svg: also write each plot as a file.")
]
MetricOption = Annotated[
    str | None,
    typer.Option(
        help="Metric to rank by: NAME, NAME:minimize or NAME:maximize. "
        "Default: each environment's primary metric."
    ),
]


@app.command("report")
def generate_report(
    directory: ResultsArgument,
    out: Annotated[
        Path | None, typer.Option(help="Output file. Default: DIRECTORY/report.html.")
    ] = None,
    figures: FiguresOption = None,
    metric: MetricOption = None,
) -> None:
    """Write a benchmark's results as one self-contained HTML page."""
    from gorthaur_gym.report import write_report

    path = write_report(directory, out, figures=figures, metric=metric)
    create_console().print(f"Report: {path}", soft_wrap=True)
