"""The columns that a dataset's contexts were encoded from."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class SourceColumns:
    """A `read_table` result as Parquet bytes, which are compact and unpickle without pandas."""

    parquet_bytes: bytes = field(repr=False)

    @classmethod
    def from_frame(cls, table: "pd.DataFrame") -> Self:
        return cls(table.to_parquet(compression="zstd", index=True))

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(BytesIO(self.parquet_bytes))

    @cached_property
    def checksum(self) -> str:
        """A SHA-256 of the names and values, without the file's path, line numbers and layout."""
        import pandas as pd

        digest = hashlib.sha256()
        for name, column in self.to_frame().sort_index(axis=1).items():
            digest.update(f"|{name}|".encode())
            digest.update(pd.util.hash_pandas_object(column, index=False).to_numpy().tobytes())
        return digest.hexdigest()
