"""Reader for delimited text files."""

import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from gorthaur_gym.tabular.dialect import (
    Dialect,
    detect_delimiter,
    has_simple_quoting,
    normalize_chunk,
    resolve_quoting,
)
from gorthaur_gym.tabular.layout import SAMPLE_ROW_COUNT, Layout, RawTable, check_row_count

_BLOCK_SIZE = 2**24


def read_delimited(head: str, chunks: Iterable[str], layout: Layout, source: str) -> RawTable:
    """Read the text `chunks`, with the delimiter of the first one, `head`."""
    dialect = Dialect(detect_delimiter(head.split("\n")[:SAMPLE_ROW_COUNT], layout))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")  # Arrow reads fastest from uncompressed UTF-8
        return _parse_table(path, *_write_copy(chunks, path, dialect, source), layout, source)


def _write_copy(
    chunks: Iterable[str], path: Path, dialect: Dialect, source: str
) -> tuple[Dialect, NDArray[np.int32]]:
    """Write normalized UTF-8 to `path`. Return its dialect and each row's first line."""
    line_count, is_simple, chunk = 0, True, ""
    with path.open("wb") as file:
        for raw_chunk in chunks:
            chunk = normalize_chunk(raw_chunk, dialect)
            file.write(chunk.encode())
            line_count += chunk.count("\n")
            is_simple = is_simple and has_simple_quoting(chunk, dialect)
        line_count += not chunk.endswith("\n")
        # The added empty line gives Arrow a row to read in a file that has only a header.
        file.write(b"\n" if chunk.endswith("\n") else b"\n\n")
    check_row_count(source, line_count)
    dialect, row_starts = (dialect, []) if is_simple else resolve_quoting(path, dialect, source)
    if row_starts:
        return dialect, np.array(row_starts, np.int32)
    return dialect, np.arange(1, line_count + 2, dtype=np.int32)


def _parse_table(
    path: Path, dialect: Dialect, row_starts: NDArray[np.int32], layout: Layout, source: str
) -> RawTable:
    with path.open(encoding="utf-8") as file:
        sample = list(islice(dialect.make_reader(file), SAMPLE_ROW_COUNT))
    header, data_start = layout.find_header(sample, source)
    selected = layout.select_columns(header, source)
    row_starts = row_starts[data_start:]
    skipped_line_count = int(row_starts[0]) - 1

    blank_rows: list[int] = []
    ragged_rows: list[Any] = []

    def handle_invalid_row(row: Any) -> str:
        if row.text.replace(dialect.delimiter_char, "").strip():
            ragged_rows.append(row)
            return "error"
        blank_rows.append(row.number - skipped_line_count - 1)
        return "skip"

    keys = [str(index) for index in range(len(header))]
    column_types = {
        keys[index]: pa.string() if layout.is_raw(name) else pa.dictionary(pa.int32(), pa.string())
        for index, name in selected.items()
    }
    try:
        table = arrow_csv.read_csv(
            path,
            # Only a single-threaded reader reports the number of a ragged row.
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_SIZE,
                skip_rows=skipped_line_count,
                column_names=keys,
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter_char,
                quote_char=dialect.quote or False,
                escape_char=dialect.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(column_types=column_types, include_columns=list(column_types)),
        )
    except pa.ArrowInvalid:
        if not ragged_rows:
            raise
        row = ragged_rows[0]
        text = row.text.replace(dialect.delimiter_char, dialect.delimiter)
        raise ValueError(
            f"{source}, line {row_starts[row.number - skipped_line_count - 1]}: "
            f"{row.actual_columns} fields separated by {dialect.delimiter!r}, "
            f"expected {len(header)}: {text[:60]!r}"
        ) from None
    columns = dict(zip(selected.values(), table.columns, strict=True))
    return RawTable(columns, np.delete(row_starts, blank_rows), "line", source, dialect.delimiter)
