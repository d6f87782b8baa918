"""A list of files that hold records, which are numbered through all of them."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._errors import Error
from feedline._records import index_build, index_store
from feedline._records.counts import Count
from feedline._records.damage import Buffer, Damage, Record
from feedline._records.index_format import Index
from feedline._records.tape import Progress, quoted
from feedline._storage import File, Storage, is_url, threads

__all__ = ["Access", "Buffer", "Damage", "Record", "RecordFiles", "Spans", "Stream", "alternatives"]

Access = Literal["records", "blocks", "forward"]

_log = logging.getLogger("feedline")


class Spans(NamedTuple):
    """A span is a file, or a Parquet row group. None is empty."""

    starts: NDArray[np.int64]  # Each one's first record, and then the total.
    sizes: NDArray[np.int64]  # In bytes, whichever keys are wanted.
    is_divisible: bool  # Whether a part of a span costs less to read than the whole.
    is_forward: bool  # Whether some file can only be read forwards.


class Stream(ABC):
    """Reads one file forwards. One thread uses it."""

    @abstractmethod
    def read_block(self, first: int, count: int) -> list[Buffer]:
        """As RecordFiles.read_block(). It starts the file again if `first` is behind."""

    @abstractmethod
    def close(self) -> None: ...


class RecordFiles(ABC):
    format: ClassVar[str]
    names: ClassVar[re.Pattern[str]]  # Of the files that are taken from a folder.
    keys_in_part: Collection[Hashable] = ()  # Their values may be given as Extents.

    def __init__(self, storage: Storage, files: object, keys: Collection[Hashable] | None) -> None:
        self.storage = storage
        self.files = self.find(storage, files)
        # A dict, since a set's pickle differs from one process to the next.
        self.wanted = None if keys is None else dict.fromkeys(_names(keys))

        indexes = self._own(index_store.load_beside(storage, self.files))
        counts = self._counts([file for file in self.files if file not in indexes])
        # Every rank must find the same, so an index in this host's cache has no say.
        self.is_ordered_by_counts = bool(counts)
        indexes |= self._cached([file for file in self.files if file not in indexes])
        counts = {file: count for file, count in counts.items() if file not in indexes}
        indexes |= self._build([f for f in self.files if f not in indexes and f not in counts])
        self._counted = {at: counts[file] for at, file in enumerate(self.files) if file in counts}
        lengths = [(counts.get(file) or indexes[file]).records for file in self.files]
        self.starts: NDArray[np.int64] = np.cumsum([0, *lengths], dtype=np.int64)
        if not len(self):
            others = f" or the {len(self.files) - 1:,} other files" * (len(self.files) > 1)
            raise ValueError(f"there are no records in {quoted(self.files[0])}{others}")
        self._damages: dict[int, str] = {}
        self._adopt_all(indexes)

    @classmethod
    def find(cls, storage: Storage, files: object) -> list[File]:
        return storage.find(files, lambda name: bool(cls.names.search(name)))

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def is_counted(self) -> bool:
        """Whether some file has a count and no index."""
        return bool(self._counted)

    def index(self) -> None:
        """Indexes the files that have only a count."""
        files = [self.files[at] for at in self._counted]
        indexes = self._cached(files)
        indexes |= self._build([file for file in files if file not in indexes])
        for at, count in self._counted.items():
            index = indexes[self.files[at]]
            if index.records != count.records:
                found = f"{index.records - 1:,} and then {index.damage}" if index.damage else None
                raise Error(
                    f"{count.origin!r} gives {count.records:,} records for "
                    f"{quoted(self.files[at])}, but it has {found or f'{index.records:,}'}; "
                    "run `feedline index` on the files, and start again"
                )
        self._adopt_all(indexes)
        self._counted = {}

    def file_of(self, index: int) -> int:
        return int(self.starts.searchsorted(index, "right")) - 1

    def check(self, files: Iterable[int]) -> None:
        """Raises if one of them has changed."""
        chosen = [self.files[file] for file in files]
        for file in chosen:
            if not is_url(file.url):
                self.storage.check(file)
        threads.for_ranges.map(self.storage.check, [(it,) for it in chosen if is_url(it.url)])

    def describe(self, index: int) -> str:
        file = self.file_of(index)
        return f"record {index - self.starts[file]} of {quoted(self.files[file])}"

    @abstractmethod
    def spans(self, as_counted: bool) -> Spans:
        """With `as_counted`, they are the same before and after index()."""

    @abstractmethod
    def access(self, file: int) -> Access: ...

    def reads_in_part(self, file: int, record_bytes: int) -> bool:
        """Whether read_records() would leave most of such a record to its decoder."""
        return False

    def read_records(self, indices: Sequence[int]) -> list[Record]:
        """For access "records". They may come in any order, and repeat."""
        raise NotImplementedError

    @abstractmethod
    def read_block(self, first: int, count: int) -> list[Buffer]:
        """Parts that make a block once joined. The records lie in one file."""

    def open_stream(self, file: int) -> Stream:
        """For access "forward"."""
        raise NotImplementedError

    @abstractmethod
    def take(self, block: memoryview, rows: Sequence[int]) -> list[Record]:
        """`rows` count from the block's first record. Nothing views `block` afterwards."""

    @classmethod
    @abstractmethod
    def build_index(cls, storage: Storage, file: File, progress: Progress) -> Index: ...

    @abstractmethod
    def _adopt(self, indexes: dict[int, Index]) -> None:
        """Keeps what reading needs. It may empty `indexes` as it goes, to free their memory."""

    def _counts(self, files: list[File]) -> dict[File, Count]:
        return {}

    def _cached(self, files: list[File]) -> dict[File, Index]:
        return self._own({file: it for file in files if (it := index_store.load_cached(file))})

    def _own(self, found: dict[File, Index]) -> dict[File, Index]:
        return {file: index for file, index in found.items() if index.format == self.format}

    def _build(self, files: list[File]) -> dict[File, Index]:
        return index_build.build_all(self.storage, files, self.build_index, [self.format])

    def _adopt_all(self, indexes: dict[File, Index]) -> None:
        numbered = {at: indexes[file] for at, file in enumerate(self.files) if file in indexes}
        indexes.clear()
        self._damages |= {
            int(self.starts[at + 1]) - 1: index.damage
            for at, index in numbered.items()
            if index.damage is not None
        }
        if odd := [at for at, index in numbered.items() if "warning" in index.notes]:
            others = f" (as do {len(odd) - 1:,} other files)" * (len(odd) > 1)
            warning = numbered[odd[0]].notes["warning"]
            _log.warning("%s %s%s", quoted(self.files[odd[0]]), warning, others)
        self._adopt(numbered)


def alternatives(key: Hashable) -> tuple[Hashable, ...]:
    """A key may list several, as in "jpg;png", or be a name that holds a semicolon."""
    return (key, *key.split(";")) if isinstance(key, str) and ";" in key else (key,)


def _names(keys: Collection[Hashable]) -> list[str]:
    return sorted({name for key in keys for name in alternatives(key) if isinstance(name, str)})
