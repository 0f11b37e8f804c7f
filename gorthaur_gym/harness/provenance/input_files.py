"""Recording the files that a run reads, through Python's audit events."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from gorthaur_gym.harness.provenance.versions import is_library_path

FileDigests = dict[str, str]  # by path as it was opened; "" if there is no readable file

_recorded_digests: ContextVar[FileDigests | None] = ContextVar("recorded_digests", default=None)
_COMPILE_CACHE_SUFFIXES = (".nbi", ".nbc")
_VIRTUAL_DIRECTORIES = ("/proc/", "/sys/", "/dev/fd/")


@contextmanager
def record_input_files() -> Iterator[FileDigests]:
    """Yield a mapping that receives the digest of each file that the block opens for reading."""
    _install_audit_hook()
    digests: FileDigests = {}
    with _recorded_digests.set(digests):
        yield digests
    for path in [path for path, digest in digests.items() if digest and not Path(path).exists()]:
        del digests[path]  # a temporary file of the run


def hash_files(paths: Iterable[str]) -> FileDigests:
    return {path: _hash_file(path) for path in paths}


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "sqlite3.connect") or (digests := _recorded_digests.get()) is None:
        return
    is_output = event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
    if is_output or not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    path = os.fsdecode(arguments[0])
    if path.endswith(".pyc"):
        with suppress(ValueError):
            path = source_from_cache(path)
    is_ignored = path.endswith(_COMPILE_CACHE_SUFFIXES) or path.startswith(_VIRTUAL_DIRECTORIES)
    if not is_ignored and path not in digests:
        with _recorded_digests.set(None):  # hashing opens the file too
            if not is_library_path(Path(path)):
                digests[path] = _hash_file(path)


def _hash_file(path: str) -> str:
    with suppress(OSError, ValueError):
        if (file := Path(path)).is_file():
            status = file.stat()
            version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            return _hash_content(file.absolute(), version)
    return ""


@lru_cache(maxsize=4096)
def _hash_content(path: Path, version: tuple[int, ...]) -> str:
    """`version` is part of the cache key, so that each run does not hash a large model again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
