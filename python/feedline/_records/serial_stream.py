"""Reads blocks from a file that is compressed, or has only a count."""

import collections
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline._errors import JobError
from feedline._records import serial_block
from feedline._records.compression import INPUT_BYTES
from feedline._records.damage import Buffer, Damage, check_block
from feedline._records.files import Stream
from feedline._records.tape import Tape, content, quoted
from feedline._storage import File, Storage, is_url

Scan = Callable[[Tape, dict[str, Any]], Iterator[Sequence[int]]]

_MOST_REMOTE_BYTES = 2**24
_MOST_LOCAL_BYTES = 2**20
_REMEDY = "run `feedline index` on the files"


class SerialStream(Stream):
    """It asks for ranges about as long as the records that are due. A connection that was left
    open would fetch megabytes that a rank which stops in mid-file never uses.
    """

    def __init__(
        self, storage: Storage, file: File, records: range, scan: Scan, origin: str | None
    ) -> None:
        """`origin` names the file that gave the count, if no index did."""
        self._storage, self._file, self._records = storage, file, records
        self._scan, self._origin, self._where = scan, origin, quoted(file)
        self.close()

    def close(self) -> None:
        self._scanner: Iterator[Sequence[int]] | None = None
        self._kept: collections.deque[tuple[int, Buffer]] = collections.deque()
        self._row = self._position = 0  # The next record, and where it starts.
        self._ends = array("q")  # Of the records from there on that have been scanned.
        self._damage: str | None = None
        self._goal = self._block_records = 0

    def read_block(self, first: int, count: int) -> list[Buffer]:
        row = first - self._records.start
        if row < self._row:
            self.close()
        try:
            return self._read_block(row, count)
        except BaseException:
            self.close()  # A generator that has raised cannot go on.
            raise

    def _read_block(self, row: int, count: int) -> list[Buffer]:
        self._goal, self._block_records = row + count, count
        while self._row < row and self._scan_to(1):
            self._pass(min(row - self._row, len(self._ends)))
        self._scan_to(count)
        sound = min(count, len(self._ends))
        damages = [self._why_missing()] * (count - sound)
        if self._goal == len(self._records) and self._origin is not None and not damages:
            if self._scan_to(count + 1):
                raise JobError(
                    f"{self._where} has more than the {len(self._records):,} records that "
                    f"{self._origin!r} gives for it; {_REMEDY}"
                )
            if self._damage is not None:  # No record was counted for it, and it must show.
                sound, damages = sound - 1, [self._damage]
        bounds = np.concatenate(([self._position], np.array(self._ends[:sound], np.int64)))
        parts = serial_block.pack(bounds, self._cut, damages)
        self._pass(sound)
        return parts

    def _why_missing(self) -> str:
        if self._damage is not None:
            return self._damage
        found = self._row + len(self._ends)
        origin = "its index" if self._origin is None else repr(self._origin)
        return (
            f"the file ends after {found:,} records, but {origin} gives {len(self._records):,}; "
            f"if the file is whole, {_REMEDY}"
        )

    def _scan_to(self, count: int) -> bool:
        """Whether there are so many more records."""
        if self._scanner is None:
            _, chunks = content(self._fetch(), self._where)
            self._scanner = self._scan(Tape(self._keep(chunks), self._where), {})
        try:
            while len(self._ends) < count:
                self._ends.extend(next(self._scanner))
        except StopIteration:
            pass
        except Damage as damage:
            self._damage = str(damage)
        return len(self._ends) >= count

    def _pass(self, count: int) -> None:
        if count:
            self._row, self._position = self._row + count, self._ends[count - 1]
            del self._ends[:count]
        while self._kept and self._kept[0][0] + len(self._kept[0][1]) <= self._position:
            self._kept.popleft()

    def _fetch(self) -> Iterator[Buffer]:
        file, at = self._file, 0
        most = _MOST_REMOTE_BYTES if is_url(file.url) else _MOST_LOCAL_BYTES
        while at < file.size:
            due = max(self._goal - self._row - len(self._ends), self._block_records / 4)
            size = min(int(1.05 * due * file.size / len(self._records)) + 4096, most)
            stop = min(at + size + -size % INPUT_BYTES, file.size)
            yield self._storage.read(file, at, stop)
            at = stop

    def _keep(self, chunks: Iterator[Buffer]) -> Iterator[Buffer]:
        at = 0
        for chunk in chunks:
            self._kept.append((at, chunk))
            at += len(chunk)
            check_block(at - self._position, self._where)
            yield chunk

    def _cut(self, start: int, stop: int) -> list[Buffer]:
        return [
            memoryview(chunk)[max(start - at, 0) : stop - at]
            for at, chunk in self._kept
            if at < stop and at + len(chunk) > start
        ]
