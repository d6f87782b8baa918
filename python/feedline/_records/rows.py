"""Where a source's records come from, when Python reads them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from feedline import _storage
from feedline._records.files import Record

MOST_FILE_BYTES = 1 << 30


class Rows:
    is_parsed = False  # Whether text in them is a value, and never JSON that is yet to be parsed.

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, indices: Sequence[int], plan: Any) -> list[Record]:
        """`plan` is their request's."""
        raise NotImplementedError

    def describe(self, index: int) -> str:
        """Where the record is, if its index does not say."""
        return ""

    def locate(self, index: int, place: str) -> tuple[_storage.Storage, str]:
        """What reads the file that a record names, and its full path or URL."""
        raise NotImplementedError


class ColumnRows(Rows):
    """Columns in memory, whose paths are absolute."""

    def __init__(
        self, columns: Mapping[Hashable, Sequence[Any]], storage: _storage.Storage
    ) -> None:
        self.columns = columns
        self._storage = storage

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def read(self, indices: Sequence[int], plan: Any) -> list[Record]:
        columns: Any = self.columns.items()
        return [{key: column[index] for key, column in columns} for index in indices]

    def locate(self, index: int, place: str) -> tuple[_storage.Storage, str]:
        return self._storage, place
