"""Parquet files, in which a row is a record."""

import os
import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from feedline._records import parquet_block, parquet_footer, parquet_groups
from feedline._records.damage import Buffer, Damage, Record
from feedline._records.files import Access, RecordFiles, Spans, alternatives
from feedline._records.index_format import Index, no_ends
from feedline._records.tape import Progress, quoted
from feedline._storage import File, Storage

_FOOTERS_BYTES = 2**24  # As stored. Parsed, they take several times as much.
_MOST_FOOTERS = 1024
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class _Caches:
    """One process's. Threads share it without a lock, and at worst repeat each other's work."""

    def __init__(self, gives_arrays: bool) -> None:
        self.pid = os.getpid()
        self.pa = parquet_footer.arrow()
        self.reader = parquet_block.Reader(self.pa, gives_arrays)
        self.footers: dict[int, tuple[Any, int]] = {}

    def keep(self, file: int, footer: tuple[Any, int]) -> None:
        kept, size = {file: footer}, footer[1]
        for other, older in self.footers.copy().items():
            if (size := size + older[1]) > _FOOTERS_BYTES or len(kept) == _MOST_FOOTERS:
                break
            kept[other] = older
        self.footers = kept


class ParquetFiles(RecordFiles):
    format = "parquet"
    names = re.compile(r"(?i)\.(parquet|parq|pq)$")
    _caches: _Caches | None = None

    def __init__(self, storage: Storage, files: object, keys: Collection[Hashable] | None) -> None:
        parquet_footer.arrow()
        self._columns: dict[str, None] = {}
        super().__init__(storage, files, keys)
        self._partitions = _partitions(self.files, self.wanted or ())
        known = self._columns | dict.fromkeys(self._partitions)
        for key in keys if keys and self._columns else ():
            if not any(name in known for name in alternatives(key)):
                raise ValueError(f"no file has a column {key!r}; they have {list(self._columns)}")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_caches"}

    def _own_caches(self) -> _Caches:
        if (caches := self._caches) is None or caches.pid != os.getpid():
            caches = self._caches = _Caches(self.wanted is not None)
        return caches

    @classmethod
    def build_index(cls, storage: Storage, file: File, progress: Progress) -> Index:
        try:
            metadata, footer_bytes = parquet_footer.read(storage, file)
            groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
            rows = [group.num_rows for group in groups]
            sizes = [group.total_byte_size for group in groups]
            if min(rows + sizes, default=0) < 0 or sum(rows) != metadata.num_rows:
                raise Damage("the file's footer is corrupt: its counts disagree")
            columns, cause = metadata.schema.to_arrow_schema().names, None
        except Damage as damage:
            rows, sizes, columns, footer_bytes, cause = [1], [1], [], 0, str(damage)
        notes = {"rows": rows, "bytes": sizes, "columns": columns, "footer": footer_bytes}
        return Index(cls.format, sum(rows), sum(sizes), None, cause, notes, [], no_ends())

    def _adopt(self, indexes: dict[int, Index]) -> None:
        if not indexes:
            return
        notes = [index.notes for index in indexes.values()]
        self._columns = {name: None for note in notes for name in note["columns"]}
        self._footer_bytes = np.array([note["footer"] for note in notes], np.int64)
        # Row groups are numbered through all files, the empty ones too.
        self._first_groups = np.cumsum([0, *(len(note["rows"]) for note in notes)])
        self._group_starts = np.cumsum([0, *(rows for note in notes for rows in note["rows"])])
        self._group_bytes = np.array([size for note in notes for size in note["bytes"]], np.int64)

    def spans(self, as_counted: bool) -> Spans:
        filled = np.flatnonzero(np.diff(self._group_starts))
        starts = np.append(self._group_starts[filled], len(self))
        return Spans(starts, np.maximum(self._group_bytes[filled], 1), False, False)

    def access(self, file: int) -> Access:
        return "blocks"

    def describe(self, index: int) -> str:
        file = self.file_of(index)
        return f"row {index - self.starts[file]} of {quoted(self.files[file])}"

    def read_block(self, first: int, count: int) -> list[Buffer]:
        number, stop = self.file_of(first), first + count
        assert stop <= self.starts[number + 1]
        block, caches, file = parquet_block.Builder(number), self._own_caches(), self.files[number]
        try:
            if first in self._damages:
                raise Damage(self._damages[first])
            if (footer := caches.footers.get(number)) is None:
                footer = parquet_footer.read(self.storage, file, int(self._footer_bytes[number]))
                caches.keep(number, footer)
        except Damage as damage:
            block.add_damage(count, str(damage))
            return block.parts()
        parts, group = [], int(self._group_starts.searchsorted(first, "right")) - 1
        while (start := int(self._group_starts[group])) < stop:
            end = min(stop, int(self._group_starts[group + 1]))
            if rows := range(max(first - start, 0), end - start):
                parts.append(parquet_groups.Part(group - int(self._first_groups[number]), rows))
            group += 1
        parquet_groups.read_into(
            block, caches.pa, self.storage, file, footer[0], parts, self.wanted
        )
        return block.parts()

    def take(self, block: memoryview, rows: Sequence[int]) -> list[Record]:
        records = self._own_caches().reader.take(block, rows)
        for name, values in self._partitions.items():
            if (file := parquet_block.file_of(block)) in values:
                for record in records:
                    if not isinstance(record, Damage):
                        record.setdefault(name, values[file])
        return records


def _partitions(files: list[File], wanted: Collection[str]) -> dict[str, dict[int, Any]]:
    """For each wanted key that names Hive folders, such as label=3, its value by file."""
    found: dict[str, dict[int, Any]] = {}
    for number, file in enumerate(files):
        path = file.url.partition("?")[0] if file.url.startswith("http") else file.url
        for folder in path.split("/")[:-1]:
            name, equals, value = folder.partition("=")
            if equals and name in wanted:
                found.setdefault(name, {})[number] = None if value == _HIVE_NULL else unquote(value)
    for values in found.values():
        if all(value is None or re.fullmatch(r"-?\d{1,18}", value) for value in values.values()):
            values.update({file: int(text) for file, text in values.items() if text is not None})
    return found
