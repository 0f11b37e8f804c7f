"""The encoding of table rows as contexts."""

import json
import os
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.core.atomic import atomic_replace
from gorthaur_gym.core.validation import CONTEXT_DTYPES, check_choice, check_count, check_size
from gorthaur_gym.encoding import CONSTANT_FEATURE, NUMERIC_ENCODINGS
from gorthaur_gym.encoding.column_encoding import ColumnEncoding
from gorthaur_gym.encoding.fitting import fit_categories, fit_column, fit_tags
from gorthaur_gym.tabular.columns import get_natural_sort_key, match_columns
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import normalize_name

MAX_BINS = 1000
_FORMAT_NAME = "gorthaur-encoder"
_FORMAT_VERSION = 2


@dataclass(frozen=True, repr=False)
class Encoder:
    """One-hot encodes categories, multi-hot encodes tags, and bins or standardizes numbers.

    Args:
        encodings: The encoding of each column. Use `fit` or `load` to create them.

    >>> people = pd.DataFrame({"age": [20, 30, 40, 50], "city": ["Nantes", "Lyon", None, "n/a"]})
    >>> encoder = Encoder.fit(people, bins=2)
    >>> encoder.feature_names
    ('age=20 to 30', 'age=40 to 50', 'city=Lyon', 'city=Nantes', 'city=(missing)')
    >>> encoder.apply({"age": 64, "city": "nantes"}).tolist()
    [0, 1, 0, 1, 0]
    """

    encodings: tuple[ColumnEncoding, ...]

    @classmethod
    def fit(
        cls,
        table: Source,
        *,
        bins: int = 4,
        numeric_encoding: str = "bins",
        ignore: str | Iterable[str] = (),
        categorical: str | Iterable[str] = (),
        tags: str | Iterable[str] = (),
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Fit an encoder to `table`. The feature order is independent of the column order.

        - Categories match regardless of case, spacing, typographic variants and a final period,
          comma or semicolon.
        - Tags are separated by `|` or `;`, or are lists, also as text: `["a", "b"]`, `{a,b}`.
          `,` and `/` separate tags if at least half of the tags that follow one also start a
          cell, so `Lyon, France` is one category.
        - Numbers with at most `bins` distinct values get one feature each. Numbers with leading
          zeros, or in a column named like `id`, `shop_id` or `shopId`, are categories. A currency
          symbol is ignored, and `5%` is 0.05.
        - Lists of equal length with fractions or repeated numbers are vectors. Each element is a
          real feature, and is not scaled.
        - Empty cells, `n/a`, `#N/A`, `null`, `NaN`, `?` and the like are missing, and a column with
          no other value is excluded. So are `NA`, except among codes such as `FR`, and `-`, except
          beside `+`. `None`, `unknown` and `missing` are missing only among numbers and dates.
        - A standardized column is 0 where it is constant or missing. Outliers are clipped first,
          at three times the width of the central 98% of the values from either end of that range.
          Numbered columns are in numeric order: `e2` precedes `e10`.

        Args:
            table: A table file, or a DataFrame.
            bins: The maximum number of bins for a column of numbers or dates.
            numeric_encoding: For numbers and dates: one-hot quantile "bins", or "standardize" for
                one real feature with mean 0 and variance 1.
            ignore: Columns to exclude.
            categorical: Columns in which each value is a category, even a number, a tag list or
                a missing value marker. Their cardinality is not limited.
            tags: Columns of tag lists, separated by the first of `|`, `;`, `,` and `/` that occurs
                in the column. The number of tags is not limited.
            decimal: The decimal mark, "." or ",", for ambiguous numbers such as 1,234.
            encoding: The codec of a text file that is neither Unicode nor Windows-1252.

        Returns:
            The fitted encoder.

        Raises:
            ValueError: One error lists all columns that have a few non-numeric values among
                numbers, mix currencies, may be numbers or tags (`11,24`), or are id-like: over 100
                categories, or a different one in each of over 20 rows.
        """
        table = _read_rows(table, (), decimal, encoding)
        ignored, *typed_columns = (
            match_columns(names, table, table.attrs["source"])
            for names in (ignore, categorical, tags)
        )
        [encoder] = fit_encoders(
            [table.drop(columns=ignored)], bins, numeric_encoding, *typed_columns
        )
        return cls(encoder.encodings)

    @property
    def columns(self) -> list[str]:
        """The columns that `apply` requires."""
        return [encoding.column for encoding in self.encodings]

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each feature, such as `age=18 to 34`."""
        names = tuple(name for encoding in self.encodings for name in encoding.feature_names)
        return names or (CONSTANT_FEATURE,)

    @property
    def context_type(self) -> str:
        """The type of the contexts: "real" with a standardized or vector column, or "binary"."""
        return "real" if any(each.is_real for each in self.encodings) else "binary"

    def apply(
        self,
        rows: Source | Mapping[str, Any],
        *,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> NDArray[Any]:
        """Encode new rows.

        A number outside the fitted range maps to the nearest bin, one between two bins to the
        higher, and an extreme standard score is clipped. An unknown category or tag, including
        the missing value, sets no feature.

        Args:
            rows: A table file, a DataFrame, or one row as a mapping from column to value.
            decimal: See `fit`.
            encoding: See `fit`.

        Returns:
            A matrix of contexts for a table, or one context for a mapping.

        Raises:
            ValueError: If a column is absent, or a value is invalid for its column's type.
        """
        if isinstance(rows, Mapping | pd.Series):
            scalar_keys = {
                normalize_name(each.column)
                for each in self.encodings
                if each.value_type not in ("tags", "vectors")
            }
            if any(normalize_name(key) in scalar_keys and np.ndim(x) for key, x in rows.items()):
                raise ValueError("a mapping represents one row; pass several rows as a DataFrame")
            return self.apply(pd.json_normalize([dict(rows)]), decimal=decimal)[0]
        table = _read_rows(rows, self.columns, decimal, encoding)
        if not self.encodings:
            return np.ones((len(table), 1), np.int8)
        shape = len(table), len(self.feature_names)
        dtype = CONTEXT_DTYPES[self.context_type]
        byte_count = shape[0] * shape[1] * dtype.itemsize
        check_size(f"{shape[0]:,} rows of {shape[1]:,} features", byte_count)
        contexts, start = np.zeros(shape, dtype), 0
        for each in self.encodings:
            stop = start + len(each.feature_names)
            each.write_features(table, contexts[:, start:stop])
            start = stop
        return contexts

    def to_dict(self) -> dict[str, Any]:
        """Serialize the encoder.

        Returns:
            A JSON-serializable record for `from_dict`.
        """
        records = [encoding.to_dict() for encoding in self.encodings]
        return {"format": _FORMAT_NAME, "version": _FORMAT_VERSION, "variables": records}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Deserialize an encoder.

        Args:
            record: A result of `to_dict`, of this or an earlier format version.

        Returns:
            The encoder.

        Raises:
            ValueError: If `record` is corrupt, or has a later format version.
        """
        try:
            check_choice("format", record["format"], [_FORMAT_NAME])
            if record["version"] <= _FORMAT_VERSION:
                # Version 1 matched categories by letter case only.
                defaults = {"is_normalized": False} if record["version"] == 1 else {}
                records = (defaults | stored for stored in record["variables"])
                return cls(tuple(map(ColumnEncoding.from_dict, records)))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError("the record is not an encoder, or is corrupt") from error
        raise ValueError(
            f"the encoder has format version {record['version']}, and this release reads up to "
            f"{_FORMAT_VERSION}; upgrade gorthaur-gym"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the encoder as JSON.

        Args:
            path: The file to replace atomically.
        """
        text = json.dumps(self.to_dict(), indent=1, ensure_ascii=False)
        with atomic_replace(Path(path)) as temporary_path:
            temporary_path.write_bytes(text.encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved encoder.

        Args:
            path: A file that `save` wrote.

        Returns:
            The encoder.

        Raises:
            ValueError: If the file is corrupt, or has a later format version.
        """
        try:
            return cls.from_dict(json.loads(Path(path).expanduser().read_bytes()))
        except ValueError as error:
            raise ValueError(f"cannot load an encoder from {path}: {error}") from error

    def __repr__(self) -> str:
        return f"Encoder({len(self.encodings):,} columns, {len(self.feature_names):,} features)"


def fit_encoders(
    tables: Iterable[pd.DataFrame],
    bins: int,
    numeric_encoding: str,
    categorical: Collection[str],
    tags: Collection[str],
) -> list[Encoder]:
    """Fit an encoder to each `read_table` result. One `ValueError` lists all invalid columns."""
    check_count("bins", bins, 2, MAX_BINS)
    check_choice("numeric_encoding", numeric_encoding, NUMERIC_ENCODINGS)
    encoders, errors = [], []
    for table in tables:
        names, encodings = sorted(table.columns, key=normalize_name), []
        if numeric_encoding == "standardize":  # keeps the order of an embedding's dimensions
            names.sort(key=lambda name: get_natural_sort_key(normalize_name(name)))
        for name in names:
            try:
                encodings.append(
                    fit_categories(table, name)
                    if name in categorical
                    else fit_tags(table, name)
                    if name in tags
                    else fit_column(table, name, bins, numeric_encoding)
                )
            except ValueError as error:
                errors.append((name, str(error)))
        encoders.append(Encoder(tuple(each for each in encodings if each.has_values)))
    if errors:
        names = list(dict(errors))
        flags = shlex.join(word for name in names for word in ("--ignore", name))
        raise ValueError(
            "".join(f"{message}.\n" for _, message in errors)
            + "Correct each column, list it in categorical or tags for one feature per value or "
            f"tag, or exclude it with ignore={names} or {flags}"
        )
    return encoders


def _read_rows(
    source: Source, columns: Iterable[str], decimal: str | None, encoding: str | None
) -> pd.DataFrame:
    is_frame = isinstance(source, pd.DataFrame)
    return read_table(
        source, list(columns), role="rows", decimal=decimal, encoding=encoding, keep_empty=is_frame
    )
