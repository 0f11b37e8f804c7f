"""Download, import and checksum verification of the files in the data directory."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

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
    if not all(_has_valid_checksum(_get_path(file), file) for file in existing_files):
        return "corrupt"
    return "present" if len(existing_files) == len(files) else "missing"


def fetch_files(name: str) -> list[Path]:
    """Return the verified file paths of the dataset `name`, and download any missing file."""
    source = get_source(name)
    for file in source.files:
        path = _get_path(file)
        if path.is_file():
            _verify_checksum(path, file, " Move or delete it to download it again.")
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
        _verify_checksum(archive_path, source.archive)
        with TemporaryDirectory() as directory:
            _make_unzip_processor(source, directory)(str(archive_path), "download", None)
            _store_files(_find_extracted_files(source, directory))
        return
    input_paths = {}
    for file in source.files:
        target_path = _get_path(file)
        input_paths[file] = path_by_name.get(target_path.name.casefold(), target_path)
        if not input_paths[file].is_file():
            raise ValueError(f"{name} needs {target_path.name}, which is not among the given files")
        _verify_checksum(input_paths[file], file)
    for file in source.optional_files:
        if optional_path := path_by_name.get(_get_path(file).name.casefold()):
            input_paths[file] = optional_path
    _store_files(input_paths)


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


def _has_valid_checksum(path: Path, file: DataFile) -> bool:
    return file.sha256 in (None, pooch.file_hash(str(path)))


def _verify_checksum(path: Path, file: DataFile, hint: str = "") -> None:
    if not _has_valid_checksum(path, file):
        raise ValueError(
            f"{path} is corrupt or modified: its SHA-256 differs from the published one.{hint}"
        )


def _make_unzip_processor(source: DatasetSource, directory: str) -> pooch.Unzip:
    members = [file.path for file in source.files + source.optional_files]
    return pooch.Unzip(members, extract_dir=directory)


def _find_extracted_files(source: DatasetSource, directory: str) -> dict[DataFile, Path]:
    optional_files = [file for file in source.optional_files if Path(directory, file.path).exists()]
    return {file: Path(directory, file.path) for file in (*source.files, *optional_files)}


def _store_files(input_paths: dict[DataFile, Path]) -> None:
    for file, input_path in input_paths.items():
        with store_data_file(file) as temporary_path:
            shutil.copyfile(input_path, temporary_path)


def _download_file(name: str, file: DataFile) -> None:
    """Download `file`, or the archive that contains it, from the first URL that succeeds.

    Pooch writes to a temporary directory: it extracts non-atomically, and creates files that
    only their owner can read, whereas the data directory may be shared.
    """
    from requests import exceptions

    source, path = get_source(name), _get_path(file)
    remote_file = source.archive or file
    for url in remote_file.urls:
        with TemporaryDirectory() as directory, _suppress_pooch_log():
            try:
                pooch.retrieve(
                    url,
                    remote_file.sha256,
                    remote_file.path,
                    directory,
                    processor=_make_unzip_processor(source, directory) if source.archive else None,
                    downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS),
                )
            except exceptions.HTTPError as error:
                cause = f"failed (HTTP {error.response.status_code})"  # type: ignore[union-attr]
            except exceptions.ChunkedEncodingError:
                cause = "was truncated"
            except exceptions.RequestException as error:
                cause = f"failed ({type(error).__name__})"
            except ValueError:
                cause = "was truncated or modified (SHA-256 mismatch)"
            except OSError as error:
                raise OSError(
                    f"cannot write {path}: {error.strerror or error} in the temporary directory "
                    f"{directory}. Set TMPDIR to another directory."
                ) from error
            else:
                if source.archive:
                    _store_files(_find_extracted_files(source, directory))
                else:
                    _store_files({file: Path(directory, file.path)})
                logging.getLogger(__name__).warning(
                    "Downloaded %s. Credit: %s. %s.", remote_file.path, source.credit, source.terms
                )
                return
    raise MissingDataError(
        f"{path.name} is missing from {path.parent}, and the download {cause}. "
        f"Download {remote_file.urls[0]} and run `gorthaur data import {name} FILES`, "
        "or set GORTHAUR_DATA to a directory that contains it.",
        source.simulated_env_id,
    )


@contextmanager
def _suppress_pooch_log() -> Iterator[None]:
    """Disable Pooch's log on stderr, whose messages name only temporary paths."""
    logger = pooch.get_logger()
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
