"""Extraction, decompression and decoding of files."""

import importlib
import io
import logging
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import chardet

from gorthaur_gym.core.validation import check_choice, check_size
from gorthaur_gym.tabular.paths import COMPRESSION_MODULES, TAR_SUFFIXES

_CHUNK_SIZE = 2**20
_AUXILIARY_MEMBER = re.compile(r"/$|__MACOSX|(^|/)(\.|readme|licen[cs]e)[^/]*$", re.IGNORECASE)
# A short file has too little text to tell Windows-1252 from the other code pages.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_bytes(path: Path, member: str | None) -> tuple[io.BytesIO, str]:
    """Return the decompressed content of a file or of an archive's member, and its name."""
    check_size(f"reading {path}", path.stat().st_size)
    name, content = path.name, io.BytesIO()
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if name.lower().endswith(".zip"):
            archive = stack.enter_context(zipfile.ZipFile(file))
            file = archive.open(name := _select_member(path, archive.namelist(), member))
        elif name.lower().endswith(TAR_SUFFIXES):
            tar = stack.enter_context(tarfile.open(fileobj=file))
            names = [entry.name for entry in tar if entry.isfile()]
            file = tar.extractfile(name := _select_member(path, names, member))
        if module_name := COMPRESSION_MODULES.get(Path(name).suffix.lower()):
            file, name = importlib.import_module(module_name).open(file), Path(name).stem
        while chunk := file.read(_CHUNK_SIZE):
            content.write(chunk)
            check_size(f"reading {path}", content.tell())
    content.seek(0)
    return content, name


def iterate_chunks(content: io.BytesIO, encoding: str | None, source: str) -> Iterator[str]:
    """Yield the text of `content` in chunks of complete lines, then close it to free its memory."""
    if encoding is None:
        encoding = chardet.detect(
            content.getvalue().replace(b"\x01", b","),  # a delimiter, which chardet calls binary
            include_encodings=_ENCODINGS,
            max_bytes=len(content.getvalue()) + 1,
        )["encoding"]
        if encoding is None:
            raise ValueError(f"{source} is not a text table; if it is, set encoding")
        if encoding == "Windows-1252":
            message = "%s is not UTF-8, and is read as Windows-1252; set encoding if that is wrong."
            logging.getLogger(__name__).warning(message, source)
    try:
        with io.TextIOWrapper(content, encoding) as text:
            while chunk := text.read(_CHUNK_SIZE) + text.readline():
                if "\0" in chunk:
                    raise ValueError(f"{source} is not a text table: it contains NUL bytes")
                yield chunk.removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"cannot decode {source} as {encoding} ({error}); set encoding to its code page, "
            "such as 'cp1251' or 'shift_jis', or save it as UTF-8"
        ) from None


def _select_member(path: Path, names: list[str], member: str | None) -> str:
    matches = [name for name in names if member and f"/{name}".endswith(f"/{member}")]
    if member and not matches:
        check_choice(f"member of {path}", member, names)
    if member in names:
        return member
    tables = matches or [name for name in names if not _AUXILIARY_MEMBER.search(name)]
    if len(tables) != 1:
        hint = f"; select one, as in {path}#{tables[0]}" if tables else ""
        raise ValueError(f"{path} contains {len(tables)} files{hint}")
    return tables[0]
