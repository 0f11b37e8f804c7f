"""Rendering of a `Table` as LaTeX floats, split so that each fits a page."""

import re
import textwrap
from itertools import batched, pairwise, product
from typing import NamedTuple

from gorthaur_gym.harness.escaping import add_latex_definitions, escape_latex
from gorthaur_gym.harness.export import render_tabular
from gorthaur_gym.harness.paper_tables.table import Cell, Table

# Widths are in characters of the \small font, about 4.6 pt each.
_PAGE_WIDTH = 88
_COLUMN_WIDTH = 50  # of a two-column paper
_HEADING_WIDTH = 12
_LABEL_WIDTHS = {1: [30], 2: [28, 28], 3: [24, 24, 38]}  # by the number of label columns
_MAX_LINES = 36
_MAX_PENDING_FLOATS = 16  # LaTeX fails when its float queue overflows
_EMPHASIS_MACROS = {"best": r"\textbf", "tied": r"\underline"}
_FLOAT = r"""\begin{%(environment)s}[tp]
\centering
\caption{%(caption)s}
\label{%(label)s}
\smallskip\small\setlength{\tabcolsep}{4pt}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
%(tabular)s}
%(notes)s\end{%(environment)s}
"""


class _WrappedCell(NamedTuple):
    cell: Cell
    lines: list[str]

    @property
    def width(self) -> int:
        return max(map(len, self.lines)) + len(self.cell.margin) + len(self.cell.marker) + 2


def render_latex(table: Table, name: str) -> str:
    """Return floats with the labels `tab:<name>`, `tab:<name>-2` and so on."""
    label_count, label_widths = table.label_column_count, _LABEL_WIDTHS[table.label_column_count]
    header = _wrap_row(table.header, label_widths + [_HEADING_WIDTH] * len(table.header))
    rows = [_wrap_row(row, label_widths) for row in table.rows]
    widths = [max(cell.width for cell in column) for column in zip(header, *rows, strict=True)]
    column_groups = [range(label_count, len(widths))]
    if label_count == 1:  # a matrix; in the other tables, the columns belong together
        column_groups = _split_evenly(widths[1:], _PAGE_WIDTH - widths[0], start=1)
    heights = [max(len(cell.lines) for cell in row) for row in rows]
    parts = list(product(column_groups, _split_evenly(heights, _MAX_LINES)))
    is_narrow = len(parts) == 1 and sum(widths) <= _COLUMN_WIDTH
    caption = escape_latex(table.format_caption("Underlined"))
    notes = escape_latex(" ".join(table.notes))
    floats = []
    for number, (columns, row_indices) in enumerate(parts, 1):
        alignments = dict.fromkeys(range(label_count), "l") | dict.fromkeys(columns, "r")
        continuation = rf"Continuation of Table~\ref{{tab:{name}}} (part {number} of {len(parts)})."
        body_cells = (_render_row(rows[index], alignments, "t") for index in row_indices)
        cells = [_render_row(header, alignments, "b"), *body_cells]
        fields = {
            "environment": "table" if is_narrow else "table*",
            "caption": caption if number == 1 else continuation,
            "label": f"tab:{name}" if number == 1 else f"tab:{name}-{number}",
            "tabular": render_tabular(cells, "".join(alignments.values())),
            "notes": notes and f"\\par\\smallskip{{\\footnotesize {notes}\\par}}\n",
        }
        floats.append(_FLOAT % fields)
    body = "\\clearpage\n".join(map("".join, batched(floats, _MAX_PENDING_FLOATS, strict=False)))
    return "% Requires \\usepackage{booktabs,graphicx}\n" + add_latex_definitions(body)


def _split_evenly(sizes: list[int], capacity: int, start: int = 0) -> list[range]:
    """Return the fewest ranges of indices whose `sizes` fit `capacity`, with similar totals."""

    def find_starts(limit: int) -> list[int]:
        starts, total = [0], 0
        for index, size in enumerate(sizes):
            if total and total + size > limit:
                starts.append(index)
                total = 0
            total += size
        return starts

    starts = find_starts(capacity)
    while capacity > 1 and len(tighter := find_starts(capacity - 1)) == len(starts):
        starts, capacity = tighter, capacity - 1
    return [range(start + first, start + end) for first, end in pairwise([*starts, len(sizes)])]


def _wrap_text(text: str, width: int) -> list[str]:
    """Split `text` into lines, after a separator unless a word is far longer than `width`.

    >>> _wrap_text("sim/MovieLens-ColdStart-v0", 12)
    ['sim/', 'MovieLens-', 'ColdStart-v0']
    """
    lines = [""]
    for word in re.split(r"(?<=[-/:,_ ])(?!v\d+$)", text):  # a version stays with its id
        for piece in textwrap.wrap(word, width + 6, drop_whitespace=False):
            if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return lines


def _wrap_row(cells: list[Cell], widths: list[int]) -> list[_WrappedCell]:
    """Wrap the leading `cells` to `widths`, and leave the others on one line."""
    return [
        _WrappedCell(
            cell, _wrap_text(cell.text, widths[index]) if index < len(widths) else [cell.text]
        )
        for index, cell in enumerate(cells)
    ]


def _render_row(row: list[_WrappedCell], alignments: dict[int, str], anchor: str) -> list[str]:
    """Return the columns in `alignments`. `anchor` aligns multi-line cells: "t" or "b"."""
    sources = []
    for index, alignment in alignments.items():
        cell, lines = row[index]
        source = r"\\".join(map(escape_latex, lines))
        if cell.status in _EMPHASIS_MACROS:
            source = f"{_EMPHASIS_MACROS[cell.status]}{{{source}}}"
        if cell.margin:
            source += rf"{{\scriptsize\,$\pm${cell.margin}}}"
        if cell.marker:
            source += rf"\textsuperscript{{{escape_latex(cell.marker)}}}"
        if len(lines) > 1:
            source = rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{source}\end{{tabular}}"
        sources.append(source)
    return sources
