"""Rendering of a `Table` as Markdown."""

from itertools import batched

from gorthaur_gym.harness.escaping import escape_markdown
from gorthaur_gym.harness.export import render_pipe_table
from gorthaur_gym.harness.paper_tables.table import Cell, Table

_MAX_VALUE_COLUMNS = 6
_EMPHASIS_DELIMITERS = {"best": "**", "tied": "*"}


def render_markdown(table: Table) -> str:
    """Return the caption, one pipe table per group of columns, and the notes."""
    label_count = table.label_column_count
    cells = [list(map(_render_cell, row)) for row in (table.header, *table.rows)]
    groups = batched(range(label_count, len(table.header)), _MAX_VALUE_COLUMNS, strict=False)
    blocks = [escape_markdown(table.format_caption("Italic"))]
    for columns in list(groups) or [()]:
        rows = [[*row[:label_count], *(row[index] for index in columns)] for row in cells]
        blocks.append(render_pipe_table(rows, "l" * label_count + "r" * len(columns)))
    if table.notes:
        blocks.append(escape_markdown(" ".join(table.notes)))
    return "\n\n".join(blocks) + "\n"


def _render_cell(cell: Cell) -> str:
    delimiter = _EMPHASIS_DELIMITERS.get(cell.status, "")
    parts = [delimiter + escape_markdown(cell.text) + delimiter]
    parts += [cell.margin and f"± {cell.margin}", escape_markdown(cell.marker)]
    return " ".join(filter(None, parts))
