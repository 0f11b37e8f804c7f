"""Header detection and column selection, shared by the readers of all formats."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low
from typing import Any, NamedTuple

from gorthaur_gym.core.validation import check_count
from gorthaur_gym.tabular.columns import match_name
from gorthaur_gym.tabular.text import is_missing_marker, normalize_name, normalize_text

type Row = Sequence[str]

SAMPLE_ROW_COUNT = 100  # leading rows from which the header and the delimiter are detected
MAX_ROWS = 100_000_000
UNNAMED_PREFIX = "unnamed column"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_COMMENT = re.compile(r"[#%]+( |$)|sep=")


class RawTable(NamedTuple):
    """The output of a format's reader."""

    columns: dict[str, Any]  # Series or Arrow arrays; a Categorical is already normalized text
    row_numbers: Any
    index_name: str  # "line" or "row"
    source: str
    delimiter: str | None = None


@dataclass(frozen=True)
class Layout:
    """The columns that the caller of `read_table` expects."""

    required_columns: Sequence[str]
    is_optional: Callable[[str], bool]  # whether to read a column that is not required
    names: Sequence[str] | None
    names_option: str | None = None  # the public option that sets `names`, for error messages
    raw_column: str = ""  # read if it exists, and not converted to a Categorical

    def is_raw(self, name: str) -> bool:
        return bool(self.raw_column) and normalize_name(name) == normalize_name(self.raw_column)

    def is_selected(self, name: str) -> bool:
        return (
            normalize_name(name) in self.required_keys
            or self.is_raw(name)
            or self.is_optional(name)
        )

    @property
    def required_keys(self) -> set[str]:
        return set(map(normalize_name, self.required_columns))

    def is_header(self, row: Row) -> bool:
        return self.required_keys <= set(map(normalize_name, row))

    def find_header(self, sample: Sequence[Row], source: str) -> tuple[Row, int]:
        """Return the column names and the index of the first data row in `sample`."""
        # The first cell is not counted: a title fills only that cell, and a header may omit it.
        widths = {
            index: sum(bool(cell.strip()) for cell in row[1:])
            for index, row in enumerate(sample)
            if "".join(row).strip()
        }
        if not widths:
            raise ValueError(f"{source} is empty")
        if self.names is not None:
            return self._apply_names(sample, list(widths), source)
        if self.required_columns and (matches := [i for i in widths if self.is_header(sample[i])]):
            index = max(matches, key=widths.__getitem__)
        else:
            candidates = [index for index in widths if widths[index]] or list(widths)
            median_width = median_low(widths[index] for index in candidates)
            index = next(index for index in candidates if widths[index] >= median_width)
        if self._is_data_row(sample[index], sample[index + 1 :]):
            raise ValueError(
                f"{source}: the header is missing, since the table starts with values "
                f"({', '.join(map(normalize_text, sample[index]))[:60]}); {self._format_hint()}"
            )
        return sample[index], index + 1

    def select_columns(self, header: Sequence[Any], source: str) -> dict[int, str]:
        """Return the output name of each column to read, by its index in `header`."""
        names = [normalize_text(str(name)) for name in header]
        for required_name in self.required_columns:
            try:
                match_name(required_name, filter(None, names), source)
            except ValueError as error:
                if self.names is None and self.names_option:
                    error.args = (f"{error} (if the header is missing, {self._format_hint()})",)
                raise
        required = {normalize_name(name): name for name in self.required_columns}
        selected = {
            index: required.get(normalize_name(name), name or f"{UNNAMED_PREFIX} {index + 1}")
            for index, name in enumerate(names)
            # An unnamed first column contains the row labels that pandas and R write.
            if self.is_selected(name) and (index or name)
        }
        counts = Counter(map(normalize_name, selected.values()))
        for name in selected.values():
            if counts[normalize_name(name)] > 1:
                raise ValueError(f"{source} has more than one column named {name!r}")
        return selected

    def check_stored_names(self, columns: Sequence[object], source: str) -> "Layout":
        """Reject `names` that differ from the stored `columns`; return a copy without its hint."""
        if self.names and list(map(str, columns)) != self.names:
            raise ValueError(
                f"{source} already has column names ({', '.join(map(str, columns))[:60]}); "
                f"{self.names_option or 'names'} is for a file without a header"
            )
        return replace(self, names_option=None)

    def _format_hint(self) -> str:
        if self.names_option is None:
            return "add a first line that names the columns"
        flag = self.names_option.replace("_", "-")
        return f"name all columns in order with {self.names_option}=[...] or --{flag} A,B,..."

    def _apply_names(
        self, sample: Sequence[Row], indices: list[int], source: str
    ) -> tuple[Row, int]:
        """Return the names and the first data row's index, for a table without a header."""
        indices = [index for index in indices if not _COMMENT.match(sample[index][0])] or indices
        # With given names, a row that fills only its first cell is data. Otherwise it is a title.
        rests = {index: sample[index][1:] for index in indices}
        index = next(
            (i for i in indices if (rests[i] if self.names else any(rests[i]))), indices[0]
        )
        row, option = sample[index], self.names_option or "names"
        if not self.names:
            return [f"column {number + 1}" for number in range(len(row))], index
        preview = ", ".join(row)[:60]
        if len(row) != len(self.names):
            raise ValueError(
                f"{source} has {len(row)} columns ({preview}), "
                f"but {option} has {len(self.names)} names"
            )
        if list(map(normalize_name, row)) == list(map(normalize_name, self.names)):
            return self.names, index + 1
        numeric_headings = _list_numeric_headings(_zip_columns(row, sample[index + 1 :]))
        if numeric_headings and all(map(_is_word, numeric_headings)):
            raise ValueError(f"{source} has a header ({preview}); remove it, or omit {option}")
        return self.names, index

    def _is_data_row(self, row: Row, rows_below: Sequence[Row]) -> bool:
        """Return whether the header candidate `row` resembles `rows_below`."""
        columns = _zip_columns(row, rows_below)
        numeric_headings = _list_numeric_headings(columns)
        if any(map(_is_word, numeric_headings)):
            return False
        numbers = list(filter(_NUMBER.fullmatch, numeric_headings))
        repeated = [cell for cell, values in columns if cell in values]
        has_names = any(_is_word(cell) and cell not in repeated for cell, _ in columns)
        number_cells = [cell for cell, _ in columns if _NUMBER.fullmatch(cell)]
        # Consecutive integers can be column names: the defaults of pandas, or years.
        if _are_consecutive(number_cells) and (number_cells[0] == "0" or has_names):
            return False
        if 2 * len(repeated) > max(len(columns), 2):
            return True
        if not (self.required_columns and self.is_header(row)):
            return bool(numbers)
        return bool(numbers and self.required_keys & set(map(normalize_name, numbers + repeated)))


def check_row_count(source: str, row_count: int) -> None:
    check_count(f"the number of rows in {source}", row_count, 0, MAX_ROWS)


def _zip_columns(row: Row, rows_below: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Pair each cell of `row` with the non-missing values below it, skipping copies of `row`."""
    rows = [other for other in rows_below if len(other) == len(row) and other != row]
    columns = (map(normalize_text, column) for column in zip(row, *rows, strict=True))
    return [
        (cell, [value for value in values if not is_missing_marker(value)])
        for cell, *values in columns
    ]


def _list_numeric_headings(columns: list[tuple[str, list[str]]]) -> list[str]:
    return [cell for cell, values in columns if values and all(map(_NUMBER.fullmatch, values))]


def _are_consecutive(numbers: list[str]) -> bool:
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    return all(int(second) == int(first) + 1 for first, second in pairwise(numbers))


def _is_word(cell: str) -> bool:
    return not (_NUMBER.fullmatch(cell) or is_missing_marker(cell))
