"""Atomic file replacement: readers see the old or the new content, never a partial write."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_replace(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends without an exception.

    `~` is expanded, a symbolic link is followed, and an existing file keeps its mode. Writers of
    one path are serialized, so each can reuse the temporary name and remove the files of a
    killed writer.
    """
    from filelock import FileLock  # takes 0.1 s to import

    path = path.expanduser()
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout, which cannot be replaced
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    name_digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:32]
    temporary_path = path.with_name(f".{name_digest}.tmp")
    lock_path = temporary_path.with_suffix(".lock")
    with FileLock(lock_path):
        try:
            temporary_path.unlink(missing_ok=True)
            if is_overwrite := path.is_file():
                temporary_path.touch(0o600)  # never more readable than the file that it replaces
            yield temporary_path
            if is_overwrite:
                _copy_permissions(path, temporary_path)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
            with suppress(PermissionError):  # on Windows, the release removes it
                lock_path.unlink()


def _copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    for user, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError, AttributeError):  # requires POSIX and privileges
            os.chown(target, user, group)
    shutil.copymode(source, target)


@contextmanager
def atomic_store(path: Path, hint: str = "") -> Iterator[Path]:
    """Wrap `atomic_replace` so that an `OSError` names `path` instead of the temporary file."""
    try:
        with atomic_replace(path) as temporary_path:
            yield temporary_path
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}{hint}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file, which is flushed to disk and then atomically replaces `path`."""
    with atomic_replace(path) as temporary_path, temporary_path.open("wb") as file:
        yield file
        file.flush()
        if temporary_path.is_file():
            os.fsync(file.fileno())
