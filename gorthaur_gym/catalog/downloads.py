"""Download, import and checksum verification of the files in the data directory."""

import hashlib
import logging
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pooch

from gorthaur_gym.catalog.sources import DataFile, DatasetSource, get_source
from gorthaur_gym.core.atomic import atomic_store

_TIMEOUT_SECONDS = 4, 10  # connect timeout, read timeout


class MissingDataError(FileNotFoundError):
    """A real dataset is not in the data directory and could not be downloaded."""

    def __init__(self, message: str, simulated_env_id: str | None = None) -> None:
        hint = f" The simulated twin {simulated_env_id} needs no file." if simulated_env_id else ""
        super().__init__(message + hint)
        self.reason = message


def get_data_directory() -> Path:
    return Path(os.environ.get("GORTHAUR_DATA") or pooch.os_cache("gorthaur-gym")).expanduser()


def get_status(name: str) -> str:
    """Return "present", "missing" or "corrupt" for the dataset `name`."""
    files = get_source(name).files
    existing_files = [file for file in files if _get_path(file).is_file()]
    if not all(_has_valid_checksum(_get_path(file).read_bytes(), file) for file in existing_files):
        return "corrupt"
    return "present" if len(existing_files) == len(files) else "missing"


def fetch_files(name: str) -> list[Path]:
    """Return the verified file paths of the dataset `name`, and download any missing file."""
    source = get_source(name)
    for file in source.files:
        path = _get_path(file)
        if path.is_file():
            _read_verified(path, file, " Move or delete it to download it again.")
        elif source.request_instructions:
            raise MissingDataError(
                f"{path.name} is missing from {path.parent}. {source.request_instructions}",
                source.simulated_env_id,
            )
        else:
            _download_file(name, file)
    return [_get_path(file) for file in source.files]


def find_optional_files(name: str) -> list[Path]:
    """Return the paths of the optional files of the dataset `name` that exist."""
    return [path for path in map(_get_path, get_source(name).optional_files) if path.is_file()]


def import_files(name: str, paths: Iterable[Path]) -> None:
    """Verify a dataset's files in `paths`, and copy them to the data directory."""
    source, path_by_name = get_source(name), index_files(paths)
    if source.archive and (archive_path := path_by_name.get(source.archive.path)):
        _store_files(_extract_files(source, _read_verified(archive_path, source.archive)))
        return
    contents = {}
    for file in source.files + source.optional_files:
        path = path_by_name.get(_get_path(file).name.casefold(), _get_path(file))
        if path.is_file():
            contents[file] = _read_verified(path, file)
        elif file in source.files:
            raise ValueError(f"{name} needs {path.name}, which is not among the given files")
    _store_files(contents)


def index_files(paths: Iterable[Path]) -> dict[str, Path]:
    """Map case-folded file names to `paths`; a directory is searched two levels deep."""
    files = []
    for path in map(Path.expanduser, paths):
        if not path.exists():
            raise FileNotFoundError(f"there is no file or directory {path}")
        files += [*path.glob("*/*"), *path.glob("*")] if path.is_dir() else [path]
    return {path.name.casefold(): path for path in files}


def store_data_file(file: DataFile) -> AbstractContextManager[Path]:
    """Yield a temporary path that atomically replaces `file` in the data directory."""
    return atomic_store(_get_path(file), ". Set GORTHAUR_DATA to another directory.")


def _get_path(file: DataFile) -> Path:
    return get_data_directory() / file.path


def _has_valid_checksum(content: bytes, file: DataFile) -> bool:
    return file.sha256 in (None, hashlib.sha256(content).hexdigest())


def _read_verified(path: Path, file: DataFile, hint: str = "") -> bytes:
    if not _has_valid_checksum(content := path.read_bytes(), file):
        raise ValueError(
            f"{path} is corrupt or modified: its SHA-256 differs from the published one.{hint}"
        )
    return content


def _extract_files(source: DatasetSource, content: bytes) -> dict[DataFile, bytes]:
    with ZipFile(BytesIO(content)) as archive:
        optional_files = [file for file in source.optional_files if file.path in archive.namelist()]
        return {file: archive.read(file.path) for file in (*source.files, *optional_files)}


def _store_files(contents: dict[DataFile, bytes]) -> None:
    for file, content in contents.items():
        with store_data_file(file) as temporary_path:
            temporary_path.write_bytes(content)


def _download_file(name: str, file: DataFile) -> None:
    """Download `file`, or the archive that contains it, from the first URL that succeeds."""
    from requests import exceptions

    source, path = get_source(name), _get_path(file)
    remote_file = source.archive or file
    for url in remote_file.urls:
        try:
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, buffer := BytesIO(), None)
        except exceptions.HTTPError as error:
            cause = f"failed (HTTP {error.response.status_code})"  # type: ignore[union-attr]
        except exceptions.ChunkedEncodingError:
            cause = "was truncated"
        except exceptions.RequestException as error:
            cause = f"failed ({type(error).__name__})"
        else:
            if _has_valid_checksum(content := buffer.getvalue(), remote_file):
                _store_files(_extract_files(source, content) if source.archive else {file: content})
                logging.getLogger(__name__).warning(
                    "Downloaded %s. Credit: %s. %s.", remote_file.path, source.credit, source.terms
                )
                return
            cause = "was truncated or modified (SHA-256 mismatch)"
    raise MissingDataError(
        f"{path.name} is missing from {path.parent}, and the download {cause}. "
        f"Download {remote_file.urls[0]} and run `gorthaur data import {name} FILES`, "
        "or set GORTHAUR_DATA to a directory that contains it.",
        source.simulated_env_id,
    )
