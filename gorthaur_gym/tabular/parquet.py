"""Reader for Parquet files, and for directories of them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset, parquet

from gorthaur_gym.tabular.cells import format_column
from gorthaur_gym.tabular.layout import Layout, RawTable, check_row_count


def read_parquet(location: Path | pa.BufferReader, layout: Layout, source: str) -> RawTable:
    """Read one column at a time. The fields of a struct give columns such as `user.id`."""
    is_directory = isinstance(location, Path) and location.is_dir()
    # Partition keys are strings, since Arrow would infer the integer 7 from `user=007`.
    partitions = sorted(Path(location).glob("**/*=*/")) if is_directory else []
    keys = pa.schema({each.name.partition("=")[0]: pa.string() for each in partitions})
    files = parquet.ParquetDataset(location, partitioning=dataset.partitioning(keys, flavor="hive"))
    row_count = sum(fragment.metadata.num_rows for fragment in files.fragments)
    check_row_count(source, row_count)
    fields = list(_iterate_fields(files.schema))
    # pandas stores an index of consecutive integers only in the metadata.
    ranges = {
        str(index["name"]): np.arange(index["start"], index["stop"], index["step"])
        for index in (files.schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] not in (None, *files.schema.names)
        if not is_directory
        and len(range(index["start"], index["stop"], index["step"])) == row_count
    }
    header = [*map(".".join, fields), *ranges]
    layout, columns = layout.check_stored_names(header, source), {}
    for index, name in layout.select_columns(header, source).items():
        if index < len(fields):
            column = files.read({name: pc.field(*fields[index])}).column(0)
        else:
            column = pa.chunked_array([ranges[header[index]]])
        columns[name] = column if layout.is_raw(name) else format_column(column)
    return RawTable(columns, np.arange(1, row_count + 1), "row", source)


def _iterate_fields(fields: Iterable[pa.Field], *parents: str) -> Iterator[tuple[str, ...]]:
    """Yield the path of each field that is neither a struct nor an unnamed index of pandas."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _iterate_fields(field.type, *parents, field.name)
        elif not field.name.startswith("__index_level_"):
            yield (*parents, field.name)
