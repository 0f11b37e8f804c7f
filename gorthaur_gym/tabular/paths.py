"""File suffixes and the syntax of source paths. Does not import pandas or Arrow."""

import csv
import os
from pathlib import Path

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
COMPRESSED_SUFFIXES = (*COMPRESSION_MODULES, ".zip")


def split_fragment(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Split `book.xlsx#sheet` or `archive.zip#member`. For other paths, the fragment is None."""
    container, _, fragment = os.fspath(source).rpartition("#")
    if Path(container).suffix.lower() in (*WORKBOOK_SUFFIXES, ".zip"):
        return Path(container).expanduser(), fragment or None
    return Path(source).expanduser(), None


def split_names(text: str) -> list[str]:
    """Split comma-separated names; a name that contains a comma is in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))
