"""The finished runs of a study's trials, from which an interrupted study resumes.

A line has a CRC-32 and a JSON record. A truncated or corrupt line is ignored, and its run repeated.
"""

import json
import zlib
from pathlib import Path
from typing import Any

type Record = dict[str, Any]


def read_records(path: Path) -> dict[str, Record]:
    """Return the records of the append-only file `path`, by key."""
    if not path.exists():
        return {}
    lines = (line.partition(b" ") for line in path.read_bytes().splitlines())
    return dict(json.loads(text) for crc, _, text in lines if crc == _compute_crc(text))


def append_record(path: Path, key: str, record: Record) -> None:
    text = json.dumps([key, record]).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            # The leading line break ends a line that a killed writer left incomplete.
            file.write(b"\n" + _compute_crc(text) + b" " + text)
    except OSError as error:
        raise OSError(
            f"cannot write to {path.parent}: {error.strerror or error}; the stored "
            "trials are intact, and the same command resumes from them"
        ) from error


def _compute_crc(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)
