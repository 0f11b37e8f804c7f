"""Reader for JSON records: one object per line, or an array of objects."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from gorthaur_gym.tabular.layout import Layout, RawTable, check_row_count

JSON_START = re.compile(r"""\s*(\[\s*)?\{\s*["']""")
# Numbers remain text, since a column with missing values would round long ids to floats.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def read_json(chunks: Iterable[str], layout: Layout, source: str, *, is_array: bool) -> RawTable:
    """Read a column for each key. The keys of a nested object give columns such as `user.id`."""
    frames = []
    keys: dict[str, None] = {}
    batches = (
        [enumerate(_decode("".join(chunks), source, 1), 1)]
        if is_array
        else _iterate_batches(chunks, source)
    )
    for batch in batches:
        records = dict(batch)
        for number, record in records.items():
            if not isinstance(record, dict):
                raise ValueError(f"{source}: record {number} is not a JSON object")
        frame = pd.json_normalize(list(records.values())).set_axis(list(records))
        keys |= dict.fromkeys(frame.columns)
        frames.append(frame[list(filter(layout.is_selected, frame.columns))])
        check_row_count(source, max(records, default=0))
    table = pd.concat(frames)
    # A null in place of a nested object is not a column.
    parents = {key[: dot.start()] for key in keys for dot in re.finditer(r"\.", key)}
    header = [
        key for key in keys if not (key in parents and key in table and table[key].isna().all())
    ]
    layout = layout.check_stored_names(header, source)
    columns = {
        name: table[header[index]] for index, name in layout.select_columns(header, source).items()
    }
    return RawTable(columns, table.index, "row" if is_array else "line", source)


def _iterate_batches(chunks: Iterable[str], source: str) -> Iterator[list[tuple[int, Any]]]:
    """Yield the line number and the value of each non-empty line, one list per chunk."""
    start = 1
    for chunk in chunks:
        lines = enumerate(chunk.split("\n"), start)
        yield [(number, _decode(line, source, number)) for number, line in lines if line.strip()]
        start += chunk.count("\n")


def _decode(text: str, source: str, first_line_number: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{source}, line {first_line_number + error.lineno - 1}: invalid JSON ({error.msg}); "
            "expected one object per line, or one array of objects"
        ) from None
