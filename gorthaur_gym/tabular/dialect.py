"""Detection of the delimiter and the quoting of a text table."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gorthaur_gym.tabular.layout import Layout

# In order of preference. The second group is common inside values, so it is tried last.
_DELIMITER_GROUPS = ("::", "\t", ";", ",", "|"), (" ", ":", "^", "~", "\x01")
# `csv` and Arrow take one character, so longer delimiters are replaced by a control character.
_UNIT_SEPARATOR = "\x1f"
_RFC_4180_DELIMITERS = (",", ";")
_MAX_LINE_LENGTH = 2**16  # under a wrong delimiter, a line must fit `csv.field_size_limit()`


class Dialect(NamedTuple):
    """The syntax of the lines that `normalize_chunk` returns."""

    delimiter: str
    quote: str | None = '"'
    escape: str | None = None

    @property
    def delimiter_char(self) -> str:
        return _UNIT_SEPARATOR if self.delimiter == "::" else self.delimiter

    def make_reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        return csv.reader(
            lines,
            delimiter=self.delimiter_char,
            quotechar=self.quote,
            escapechar=self.escape,
            strict=strict,
        )


def detect_delimiter(lines: Sequence[str], layout: Layout) -> str:
    """Return the delimiter that `csv.Sniffer` finds among those that agree with `layout`."""
    lines = [line[:_MAX_LINE_LENGTH] for line in lines if line.strip()]
    candidates = _list_candidates(lines, layout)
    delimiters = {Dialect(delimiter).delimiter_char: delimiter for delimiter in candidates}
    # The sniffer would treat an apostrophe as a quote, and count delimiters inside quotes.
    sample = re.sub(r""""[^"\n]*"|["']""", "x", "\n".join(lines)).replace("::", _UNIT_SEPARATOR)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(delimiters)
    try:
        return delimiters[sniffer.sniff(sample, "".join(delimiters)).delimiter]
    except csv.Error:  # one column, or ragged rows, which the parser reports with their line
        return max(candidates, key=lambda delimiter: sum(delimiter in line for line in lines))


def _list_candidates(lines: list[str], layout: Layout) -> list[str]:
    """Prefer delimiters that yield the expected columns, since tag separators can be frequent."""

    def split_lines(delimiter: str) -> list[list[str]]:
        dialect = Dialect(delimiter)
        return [next(dialect.make_reader([normalize_chunk(line, dialect)])) for line in lines]

    def matches_layout(delimiter: str) -> bool:
        if layout.names:
            field_counts = [len(row) for row in split_lines(delimiter)]
            return 2 * field_counts.count(len(layout.names)) > len(lines)
        return bool(layout.required_columns) and any(map(layout.is_header, split_lines(delimiter)))

    def splits_lines(delimiter: str) -> bool:
        is_split = [len(row) > 1 for row in split_lines(delimiter)]
        is_preferred = delimiter in _DELIMITER_GROUPS[0]
        return 2 * sum(is_split) >= len(lines) if is_preferred else all(is_split)

    for predicate in (matches_layout, splits_lines):
        for group in _DELIMITER_GROUPS:
            if candidates := list(filter(predicate, group)):
                return candidates
    return [",", "\t", ";", "|"]


def normalize_chunk(chunk: str, dialect: Dialect) -> str:
    """Rewrite lines so that one character separates fields, with no spaces around quotes."""
    quoted = r'"(?:[^"\n]|"")*+"'
    if dialect.delimiter == " ":
        chunk = chunk.replace("\t", " ")
        if "  " in chunk or " \n" in f"{chunk}\n" or "\n " in f"\n{chunk}":
            return re.sub(rf"(?m)(?<!\S)({quoted})|^ +| ++$|( ) +", r"\1\2", chunk)
        return chunk
    if dialect.delimiter == "::":
        if '"' not in chunk:
            return chunk.replace("::", _UNIT_SEPARATOR)
        pattern = rf"(?<![^: \n])({quoted})|::"
        chunk = re.sub(pattern, lambda match: match[1] or _UNIT_SEPARATOR, chunk)
    if not (' "' in chunk or '" ' in chunk) or has_simple_quoting(chunk, dialect):
        return chunk
    character = re.escape(dialect.delimiter_char)
    return re.sub(rf"(?m)(^|{character}) *({quoted}) *(?={character}|$)", r"\1\2", chunk)


def has_simple_quoting(chunk: str, dialect: Dialect) -> bool:
    """Return whether each field that starts with a quote ends with one, on the same line."""
    if '"' not in chunk:
        return True
    end = rf"\x{ord(dialect.delimiter_char):02x}\n"
    padding = "" if dialect.delimiter == " " else " *"
    field = rf'(?:"(?:[^"\n]|"")*"|{padding}(?:[^" {end}][^{end}]*)?)'
    pattern = rf"\A{field}(?:[{end}]{field})*\z"
    return pc.match_substring_regex(pa.scalar(chunk), pattern).as_py()


def resolve_quoting(path: Path, dialect: Dialect, source: str) -> tuple[Dialect, list[int]]:
    """Return the dialect under which the file's quotes are valid, and each row's first line.

    Tab-separated files are rarely quoted, so their unmatched quotes are literal characters.
    """
    errors = []
    for candidate in (dialect, dialect._replace(escape="\\")):
        try:
            return candidate, list(_iterate_row_starts(path, candidate, source))
        except ValueError as error:
            errors.append(error)
    with path.open(encoding="utf-8") as file:
        is_header_quoted = re.fullmatch(r'".*"\n', file.readline())
    if dialect.delimiter in _RFC_4180_DELIMITERS or is_header_quoted:
        raise errors[0]
    return dialect._replace(quote=None), []


def _iterate_row_starts(path: Path, dialect: Dialect, source: str) -> Iterator[int]:
    row_lines: list[str] = []

    def record_lines(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    line_number = 1
    with path.open(encoding="utf-8") as file:
        try:
            for row in dialect.make_reader(record_lines(file), strict=True):
                if len(row_lines) > 1 and _are_complete_rows(row_lines, len(row), dialect):
                    raise csv.Error(f"a quoted field would merge {len(row_lines)} rows")
                yield line_number
                line_number += len(row_lines)
                row_lines.clear()
        except csv.Error as error:
            raise ValueError(
                f"{source}, line {line_number}: unmatched quote ({error}) in "
                f'{row_lines[0].strip()[:60]!r}; quote the field and double each " inside it'
            ) from None


def _are_complete_rows(lines: list[str], field_count: int, dialect: Dialect) -> bool:
    """Return whether the lines that a quoted field spans are rows, joined by unmatched quotes."""
    if dialect.delimiter in _RFC_4180_DELIMITERS:
        pattern = f"{dialect.delimiter_char}(?! )"  # in free text, a space follows
    else:
        pattern, lines = re.escape(dialect.delimiter_char), [lines[0], lines[-1]]
    counts = {len(re.split(pattern, line)) for line in lines if line.strip()}
    return len(counts) == 1 and counts.pop() >= max(field_count, 2)
