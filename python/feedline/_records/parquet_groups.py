"""Fetches the wanted columns of Parquet row groups, and decodes them into a block."""

import bisect
import contextlib
import io
import mmap
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from feedline._records import ranges
from feedline._records.damage import Buffer, Damage, check_block
from feedline._records.parquet_block import Builder
from feedline._records.tape import quoted
from feedline._storage import File, Storage, is_url

_REQUEST_BYTES = 2**23
# Rows are decoded a few at a time, so that the limit on a block is met before memory is gone, and
# no array passes Arrow's 2 GiB.
_MOST_PIECE_ROWS = 1024
_PIECE_BYTES = 2**22
_REMEDY = "save the file with smaller row groups, or ask for fewer fields"


class Part(NamedTuple):
    """The rows that are wanted of a row group."""

    group: int
    rows: range


class _Fetched(io.RawIOBase):
    """Stands in for the file. Until fetch(), it notes what is asked for and answers with zeros.

    Such a rehearsal tells which ranges pyarrow needs. The footer tells too, but pyarrow ends the
    process when it is asked about a column whose entry there is corrupt.
    """

    def __init__(self, storage: Storage, file: File) -> None:
        self._storage, self._file, self._position = storage, file, 0
        self._noted: set[tuple[int, int]] | None = set()
        self._noted_bytes = 0
        self._starts: list[int] = []
        self._contents: list[memoryview] = []

    def fetch(self) -> None:
        chunks, self._noted = self._noted or (), None
        step = _REQUEST_BYTES if is_url(self._file.url) else self._file.size
        wanted = sorted(
            (0, at, min(at + step, stop))
            for start, stop in chunks
            for at in range(start, stop, step)
        )
        self._starts = [start for _, start, _ in wanted]
        self._contents = ranges.read_merged(self._storage, [self._file], wanted)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read_buffer(self, size: int) -> Buffer:
        parts: list[Buffer] = []
        at, stop = self._position, min(self._position + size, self._file.size)
        if self._noted is not None and at < stop:
            self._noted.add((at, stop))
            self._noted_bytes += stop - at
            check_block(self._noted_bytes, quoted(self._file), _REMEDY)
            parts, at = [memoryview(mmap.mmap(-1, stop - at, mmap.MAP_PRIVATE))], stop
        while at < stop:
            held = bisect.bisect_right(self._starts, at) - 1
            part: Buffer = b""
            if held >= 0:
                part = self._contents[held][at - self._starts[held] : stop - self._starts[held]]
            parts.append(part or self._storage.read(self._file, at, stop))
            at += len(parts[-1])
        self._position = at
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._file.size if size < 0 else size))

    def close(self) -> None:
        self._starts, self._contents = [], []
        super().close()


def read_into(
    block: Builder,
    pa: Any,
    storage: Storage,
    file: File,
    metadata: Any,
    parts: list[Part],
    wanted: Collection[str] | None,
) -> None:
    failures = pa.ArrowException, OSError, ValueError, Damage
    with _Fetched(storage, file) as source:
        reader = pa.parquet.ParquetFile(
            source, metadata=metadata, pre_buffer=False, page_checksum_verification=True
        )
        names = None
        if wanted is not None:
            names = [name for name in reader.schema_arrow.names if name in wanted]
        for part in parts:
            with contextlib.suppress(*failures):
                next(reader.iter_batches(1, [part.group], names, use_threads=False), None)
        source.fetch()
        for part in parts:
            group, left = metadata.row_group(part.group), len(part.rows)
            fitting = _PIECE_BYTES * group.num_rows // max(group.total_byte_size, 1)
            try:
                for batch in _batches(pa, reader, part, min(fitting + 1, _MOST_PIECE_ROWS), names):
                    block.add(batch)
                    left -= batch.num_rows
                    check_block(block.size, quoted(file), _REMEDY)
            except MemoryError:
                raise
            except failures as error:
                block.add_damage(left, f"row group {part.group} is corrupt: {str(error).strip()}")


def _batches(
    pa: Any, reader: Any, part: Part, piece_rows: int, names: Collection[str] | None
) -> Iterator[Any]:
    at, plain = 0, None
    for batch in reader.iter_batches(piece_rows, [part.group], names, use_threads=False):
        start, stop = max(part.rows.start - at, 0), min(part.rows.stop - at, batch.num_rows)
        at += batch.num_rows
        if start < stop:
            if names is not None and batch.num_columns > len(names):
                batch = batch.select(names)  # pyarrow also takes "a.b" to mean a part of "a".
            batch.validate()
            batch = batch.slice(start, stop - start)
            if plain is None:
                plain = pa.schema([_plain(pa, field) for field in batch.schema])
                has_dictionary = plain != batch.schema
            yield batch.cast(plain) if has_dictionary else batch
        if at >= part.rows.stop:
            return
    raise Damage(f"it ends after {at:,} rows")


def _plain(pa: Any, field: Any) -> Any:
    """The field without dictionaries, which would have to be stored with each piece."""
    kind, types = field.type, pa.types
    if types.is_dictionary(kind):
        kind = kind.value_type
    elif types.is_struct(kind):
        kind = pa.struct([_plain(pa, child) for child in kind])
    elif types.is_map(kind):
        kind = pa.map_(_plain(pa, kind.key_field), _plain(pa, kind.item_field), kind.keys_sorted)
    elif types.is_fixed_size_list(kind):
        kind = pa.list_(_plain(pa, kind.value_field), kind.list_size)
    elif types.is_list(kind):
        kind = pa.list_(_plain(pa, kind.value_field))
    elif types.is_large_list(kind):
        kind = pa.large_list(_plain(pa, kind.value_field))
    return field.with_type(kind)
