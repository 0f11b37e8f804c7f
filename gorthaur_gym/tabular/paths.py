"""File suffixes and the syntax of source paths. Does not import pandas or Arrow."""

import csv
import os
from pathlib import Path

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", *JSON_SUFFIXES)
COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
TAR_SUFFIXES = (".tar", ".tgz", *(f".tar{suffix}" for suffix in COMPRESSION_MODULES))
COMPRESSED_SUFFIXES = (*COMPRESSION_MODULES, ".zip", ".tar", ".tgz")


def split_fragment(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Split `book.xlsx#sheet` or `archive.zip#member`. For other paths, the fragment is None."""
    container, _, fragment = os.fspath(source).rpartition("#")
    if container.lower().endswith((*WORKBOOK_SUFFIXES, *TAR_SUFFIXES, ".zip")):
        return Path(container).expanduser(), fragment or None
    return Path(source).expanduser(), None


def split_names(text: str) -> list[str]:
    """Split comma-separated names; a name that contains a comma is in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))
