"""`read_table`, the entry point for all table formats."""

import csv
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from compression.zstd import ZstdError
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.tabular.cells import format_column
from gorthaur_gym.tabular.columns import as_name_list
from gorthaur_gym.tabular.delimited import read_delimited
from gorthaur_gym.tabular.files import iterate_chunks, read_bytes
from gorthaur_gym.tabular.json_records import JSON_START, read_json
from gorthaur_gym.tabular.layout import UNNAMED_PREFIX, Layout, RawTable
from gorthaur_gym.tabular.parquet import read_parquet
from gorthaur_gym.tabular.paths import (
    JSON_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    split_fragment,
)
from gorthaur_gym.tabular.workbooks import read_workbook

type Source = str | os.PathLike[str] | pd.DataFrame

# The public option that sets `names`, by the role of the table.
_NAMES_OPTIONS = dict.fromkeys(("", "ratings", "labels", "events", "log"), "column_names") | {
    "users": "users_column_names",
    "items": "items_column_names",
}


def read_table(
    source: Source,
    required_columns: str | Sequence[str] = (),
    *,
    required_only: bool = False,
    is_optional: Callable[[str], bool] = lambda name: False,
    raw_column: str = "",
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    keep_empty: bool = False,
    role: str = "",
) -> pd.DataFrame:
    """Read `source` into Categorical columns of normalized text, with "" for a missing value.

    Types are not inferred, so `007` and `NA` are preserved; `tabular.columns` parses ids, numbers
    and dates. The index contains the line or row numbers in `source`.

    - The delimiter is a comma, semicolon, tab, `|`, `::`, spaces, `:`, `^`, `~` or U+0001.
    - The header must lie within the first 100 rows.
    - A field in double quotes may contain delimiters, line breaks, and quotes that are doubled or
      follow a backslash. A quote is malformed if it never closes, closes in mid-field, or would
      merge complete rows. That is an error in a file with commas, semicolons or a quoted header.
      In any other file, all quotes are then literal text.
    - A workbook cell that is merged over several rows applies to each, except in `.ods`.

    Args:
        source: A DataFrame or a path. `book.xlsx#name` selects a sheet, `data.zip#name` a member.
        required_columns: Matched ignoring case and whitespace, and renamed to these spellings.
        required_only: Whether to skip all other columns.
        is_optional: With `required_only`, whether to read another column, given its name.
        raw_column: A column to read if it exists, and to leave in its stored type. For mostly
            distinct values, such as timestamps, that is several times faster.
        names: The column names of a file without a header. An empty sequence generates
            "column 1", "column 2" and so on.
        decimal: The decimal mark, "." or ",", for ambiguous numbers such as 1,234.
        encoding: The codec of a text file, such as "cp1251". Default: UTF-8, UTF-16, UTF-32 or
            Windows-1252, as detected.
        keep_empty: Whether to keep rows in which all values are missing.
        role: The role of the table in error messages, such as "ratings".

    Returns:
        The table. Its `attrs` have the `source`, the `separator` and the `decimal` mark.

    Raises:
        FileNotFoundError: If the file does not exist.
        TypeError: If `source` is neither a path nor a DataFrame.
        ValueError: If the table is malformed, empty or too large, or lacks a required column.

    >>> read_table(pd.DataFrame({" User": ["007 ", 7]}), "user")["user"].tolist()
    ['007', '7']
    """
    if decimal is not None:
        check_choice("decimal mark", decimal, ".,")
    names = None if names is None else as_name_list(names)
    required_columns = as_name_list(required_columns)
    layout = Layout(
        required_columns,
        is_optional if required_only else lambda name: True,
        names,
        _NAMES_OPTIONS.get(role),
        raw_column,
    )
    if isinstance(source, pd.DataFrame):
        raw = _read_frame(source, layout, f"the {role} DataFrame" if role else "the DataFrame")
        decimal = decimal or source.attrs.get("decimal")
    elif isinstance(source, str | os.PathLike):
        raw = _read_file(source, layout, encoding)
    else:
        raise TypeError(
            f"{role or 'a table'} must be a path or a pandas DataFrame, "
            f"not a {type(source).__name__}"
        )

    columns = {
        name: _convert_column(each, layout.is_raw(name)) for name, each in raw.columns.items()
    }
    table = pd.DataFrame(columns, pd.Index(raw.row_numbers, name=raw.index_name), copy=False)
    is_kept = np.full(len(table), keep_empty)
    for name in filterfalse(layout.is_raw, columns):
        has_value = (table[name] != "").to_numpy()
        is_kept |= has_value
        if name.startswith(UNNAMED_PREFIX) and not has_value.any():
            del table[name]
    if not (keep_empty or is_kept.any()):
        raise ValueError(f"{raw.source} has no rows below its header")
    kept_count = np.count_nonzero(is_kept)  # a slice drops trailing rows without a copy
    table = table.iloc[:kept_count] if is_kept[:kept_count].all() else table[is_kept]
    table.attrs = {"source": raw.source, "separator": raw.delimiter, "decimal": decimal}
    return table


def _convert_column(column: Any, is_raw: bool) -> Any:
    """Return a pandas array: a Categorical of normalized text unless `is_raw`."""
    if isinstance(column, pd.api.extensions.ExtensionArray):
        return column
    if not is_raw:
        return format_column(column)
    return column.array if isinstance(column, pd.Series) else pd.arrays.ArrowExtensionArray(column)


def _read_file(source: str | os.PathLike[str], layout: Layout, encoding: str | None) -> RawTable:
    path, fragment = split_fragment(source)
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    source = f"{path}#{fragment}" if fragment else str(path)
    try:
        if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
            return read_parquet(path, layout, source)
        content, name = read_bytes(path, fragment)
        if content.getvalue().startswith(b"PAR1\x15"):  # the magic number, and a page header
            return read_parquet(pa.BufferReader(content.getvalue()), layout, source)
        if (suffix := Path(name).suffix.lower()) in WORKBOOK_SUFFIXES:
            location = (path, fragment) if name == path.name else (Path(source), None)
            return read_workbook(content, *location, layout, fill_merged=suffix != ".ods")
        chunks = iterate_chunks(content, encoding, source)
        head = next(chunks, "")
        if JSON_START.match(head) or (head.strip() and suffix in JSON_SUFFIXES):
            is_array = head.lstrip().startswith("[")
            return read_json(chain([head], chunks), layout, source, is_array=is_array)
        return read_delimited(head, chain([head], chunks), layout, source)
    except (
        EOFError,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        ZstdError,
    ) as error:
        raise ValueError(f"{source} is corrupt or truncated: {error}") from None
    except (OSError, RuntimeError, csv.Error, CalamineError, pa.ArrowException) as error:
        raise ValueError(f"cannot read {source}: {error}") from None


def _read_frame(frame: pd.DataFrame, layout: Layout, source: str) -> RawTable:
    if layout.names and list(frame.columns) == list(range(len(layout.names))):
        frame = frame.set_axis(layout.names, axis="columns")  # as from `read_csv(header=None)`
    layout = layout.check_stored_names(frame.columns, source)
    if "separator" in frame.attrs and frame.index.name in ("line", "row"):  # from `read_table`
        source = frame.attrs["source"]
        columns = {
            name: column.array if (column := frame.iloc[:, index]).dtype == "category" else column
            for index, name in layout.select_columns(frame.columns, source).items()
        }
        return RawTable(columns, frame.index, frame.index.name, source, frame.attrs["separator"])
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    selected = layout.select_columns(frame.columns, source)
    columns = {name: frame.iloc[:, index] for index, name in selected.items()}
    return RawTable(columns, np.arange(len(frame)), "row", source)
