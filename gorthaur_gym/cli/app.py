"""The Typer application, and console output shared by the commands."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
global_options = {"traceback": False}


@app.callback()
def set_global_options(
    traceback: Annotated[bool, typer.Option("--traceback", help="Print tracebacks.")] = False,
) -> None:
    """Compare recommendation bandits on accuracy and diversity, under drift."""
    global_options["traceback"] = traceback


def create_console(*, stderr: bool = False) -> Console:
    """Return a console that interprets no markup, and does not wrap lines in a pipe."""
    output = Console(markup=False, emoji=False, highlight=False, stderr=stderr)
    if not output.is_terminal:
        output.width = 1000
    return output


def print_table(rows: Iterable[Mapping[str, Any]], title: str | None = None) -> None:
    """Print records that have the same keys."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        if not table.columns:
            for key, value in row.items():
                table.add_column(
                    key, justify="left" if isinstance(value, str) else "right", overflow="fold"
                )
        table.add_row(*map(_format_cell, row.values()))
    if title:
        create_console().print(title, style="bold")
    create_console().print(table)


def _format_cell(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:,.3f}" if abs(value) < 100 else f"{value:,.0f}"
    return str(value)
