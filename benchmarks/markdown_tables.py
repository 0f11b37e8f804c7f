"""Markdown output for the benchmarks. Imports only the standard library; see `processes`."""

from collections.abc import Iterable, Mapping

type Row = Mapping[str, object]


def print_table(title: str, rows: Iterable[Row]) -> None:
    """Print `rows` as a Markdown table, flushing each row as it is produced."""
    print(f"\n{title}\n")
    for index, row in enumerate(rows):
        if index == 0:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(_format_cell, row.values()))} |", flush=True)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
