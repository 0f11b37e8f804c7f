"""Reader for Excel and OpenDocument spreadsheets."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook

from gorthaur_gym.core.validation import check_choice, check_size
from gorthaur_gym.tabular.cells import format_cell
from gorthaur_gym.tabular.layout import SAMPLE_ROW_COUNT, Layout, RawTable

_EXPANSION_FACTOR = 32  # approximate ratio of a workbook's size in memory to its file size


def read_workbook(
    content: BytesIO, path: Path, sheet_name: str | None, layout: Layout, *, fill_merged: bool
) -> RawTable:
    """Read the sheet `sheet_name`, or by default the only sheet that matches `layout`."""
    check_size(f"reading {path}", _EXPANSION_FACTOR * len(content.getvalue()))
    with CalamineWorkbook.from_filelike(content) as workbook:
        if sheet_name is not None:
            check_choice(f"sheet of {path}", sheet_name, workbook.sheet_names)
        sheets = {
            name: rows
            for name in ([sheet_name] if sheet_name else workbook.sheet_names)
            if (rows := _read_sheet(workbook, name, fill_merged=fill_merged))
        }
    if not sheets:
        raise ValueError(f"{path} is empty")
    samples = {
        name: [list(map(format_cell, row)) for row in rows[:SAMPLE_ROW_COUNT]]
        for name, rows in sheets.items()
    }
    matches = [name for name in sheets if layout.names or any(map(layout.is_header, samples[name]))]
    if len(matches) > 1:
        raise ValueError(
            f"{path} has several matching sheets ({', '.join(matches)}); "
            f"select one, as in {path}#{matches[0]}"
        )
    selected = (matches or list(sheets))[0]
    source = f"{path}#{selected}" if sheet_name or len(sheets) > 1 else str(path)
    header, data_start = layout.find_header(samples[selected], source)
    rows = sheets[selected][data_start:]
    columns = {
        name: pd.Series([row[index] for row in rows], dtype=object)
        for index, name in layout.select_columns(header, source).items()
    }
    return RawTable(columns, np.arange(len(rows)) + data_start + 1, "row", source)


def _read_sheet(workbook: CalamineWorkbook, name: str, *, fill_merged: bool) -> list[list[Any]]:
    """Return the rows from cell A1. `fill_merged` copies vertically merged cells to each row."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=fill_merged)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if fill_merged else ():
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return rows
