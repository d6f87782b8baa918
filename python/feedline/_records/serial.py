"""What tar and JSON Lines share: records that follow one another, perhaps compressed."""

import contextlib
import copy
from abc import abstractmethod
from array import array
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._records import compression, counts, damage, ranges, serial_block
from feedline._records.damage import Buffer, Damage, Record
from feedline._records.extents import Extent
from feedline._records.files import Access, RecordFiles, Spans, Stream
from feedline._records.index_format import Index, no_ends
from feedline._records.serial_stream import SerialStream
from feedline._records.tape import FileTape, Progress, Tape, quoted
from feedline._storage import File, Storage, is_url

_PENDING_ENDS = 2**14


class SerialFiles(RecordFiles):
    """A record starts where the one before it ends, so it holds what was passed over between."""

    def __init__(self, storage: Storage, files: object, keys: Collection[Hashable] | None) -> None:
        # For each plain file a zero, and then the low 32 bits of where each record ends.
        self._bounds = no_ends()
        self._carries: list[int] = []  # Places in _bounds at which an offset passes 4 GiB again.
        self._bases = np.empty(0, np.int64)  # Each file's place in _bounds, or -1.
        self._content_bytes = np.empty(0, np.int64)
        self._notes: dict[int, dict[str, Any]] = {}
        super().__init__(storage, files, keys)

    @staticmethod
    @abstractmethod
    def scan(tape: Tape, notes: dict[str, Any]) -> Iterator[Sequence[int]]:
        """Yields where records end, a few at a time. Raises Damage if the rest is lost."""

    @abstractmethod
    def parse(self, data: memoryview) -> Record: ...

    def parse_in_part(self, records: list[Extent]) -> list[Record]:
        """For those of which reads_in_part() holds."""
        return []

    @classmethod
    def build_index(cls, storage: Storage, file: File, progress: Progress) -> Index:
        notes: dict[str, Any] = {}
        low, pending, records, cause = array("I"), array("q"), 0, None
        carries: list[int] = []

        def flush() -> None:
            ends = np.array(pending, np.int64)
            while len(ends) and ends[-1] >= (limit := (len(carries) + 1) << 32):
                carries.append(len(low) + int(ends.searchsorted(limit)))
            low.frombytes(ends.astype(np.uint32).tobytes())
            del pending[:]

        with contextlib.closing(FileTape(storage, file, progress)) as tape:
            try:
                for ends in cls.scan(tape, notes):
                    records += len(ends)
                    if tape.compression is None:
                        pending.extend(ends)
                        if len(pending) > _PENDING_ENDS:
                            flush()
            except Damage as found:
                records, cause = records + 1, str(found)
        flush()
        size = tape.reached if tape.compression else file.size
        stored = np.frombuffer(low, np.uint32)
        return Index(cls.format, records, size, tape.compression, cause, notes, carries, stored)

    def _counts(self, files: list[File]) -> dict[File, counts.Count]:
        def is_slow_to_index(file: File) -> bool:
            if is_url(file.url):
                return True
            head = self.storage.read(file, 0, min(compression.HEAD_BYTES, file.size))
            return compression.compression_of(head) is not None

        return counts.find(self.storage, list(filter(is_slow_to_index, files)))

    def _adopt(self, indexes: dict[int, Index]) -> None:
        if not len(self._bases):
            self._bases = np.full(len(self.files), -1, np.int64)
            self._content_bytes = np.zeros(len(self.files), np.int64)
        bounds, bases = self._bounds.copy(), self._bases.copy()
        for file in list(indexes):
            index = indexes.pop(file)
            self._content_bytes[file] = index.content_bytes
            if index.notes:
                self._notes[file] = index.notes
            if index.compression is None:
                bases[file] = base = len(bounds)
                # It grows in place as the indexes are freed, so that they are never held twice.
                bounds.resize(base + 1 + len(index.ends), refcheck=False)
                bounds[base + 1 :] = index.ends
                self._carries += [base + 1 + row for row in index.carries]
        self._bounds, self._bases = bounds, bases

    def spans(self, as_counted: bool) -> Spans:
        assert as_counted or not self.is_counted
        filled = np.flatnonzero(np.diff(self.starts))
        stored = np.array([file.size for file in self.files], np.int64)
        sizes = np.maximum((stored if as_counted else self._content_bytes)[filled], 1)
        is_forward = as_counted or bool((self._bases[filled] < 0).any())
        return Spans(np.append(self.starts[filled], len(self)), sizes, True, is_forward)

    def access(self, file: int) -> Access:
        return "forward" if self._bases[file] < 0 else "records"

    def _offsets(self, places: NDArray[np.int64], bases: Any) -> NDArray[np.int64]:
        offsets = self._bounds[places].astype(np.int64)
        if self._carries:
            carries = np.array(self._carries)
            passed = carries.searchsorted(places, "right") - carries.searchsorted(bases, "right")
            offsets += passed << 32
        return offsets

    def read_records(self, indices: Sequence[int]) -> list[Record]:
        found: dict[int, memoryview | Record] = {}
        sound = []
        for index in sorted(set(indices)):
            if index in self._damages:
                found[index] = Damage(self._damages[index])
            else:
                sound.append(index)
        if sound:
            numbers = np.array(sound, np.int64)
            files = self.starts.searchsorted(numbers, "right") - 1
            bases = self._bases[files]
            assert bases.min() >= 0
            places = bases + numbers - self.starts[files]
            starts, stops = self._offsets(places, bases), self._offsets(places + 1, bases)
            wanted, large = {}, {}
            for index, file, start, stop in zip(
                sound, files.tolist(), starts.tolist(), stops.tolist(), strict=True
            ):
                if stop - start > damage.MOST_RECORD_BYTES:
                    found[index] = damage.oversized(stop - start)
                elif self.reads_in_part(file, stop - start):
                    large[index] = Extent(self.storage, self.files[file], start, stop - start)
                else:
                    wanted[index] = file, start, stop
            contents = ranges.read_merged(self.storage, self.files, list(wanted.values()))
            found.update(zip(wanted, contents, strict=True))
            found.update(zip(large, self.parse_in_part(list(large.values())), strict=True))
        return [
            self.parse(data) if isinstance(data := found[index], memoryview) else copy.copy(data)
            for index in indices
        ]

    def read_block(self, first: int, count: int) -> list[Buffer]:
        number = self.file_of(first)
        file, base, last = self.files[number], int(self._bases[number]), first + count - 1
        assert base >= 0
        assert last < self.starts[number + 1]
        damages = [self._damages[last]] if last in self._damages else []
        place = base + first - int(self.starts[number])
        bounds = self._offsets(np.arange(place, place + count - len(damages) + 1), base)
        sizes = np.diff(bounds)
        damage.check_block(int(sizes[sizes <= damage.MOST_RECORD_BYTES].sum()), quoted(file))
        return serial_block.pack(
            bounds, lambda start, stop: [self.storage.read(file, start, stop)], damages
        )

    def open_stream(self, file: int) -> Stream:
        records = range(int(self.starts[file]), int(self.starts[file + 1]))
        origin = self._counted[file].origin if file in self._counted else None
        return SerialStream(self.storage, self.files[file], records, self.scan, origin)

    def take(self, block: memoryview, rows: Sequence[int]) -> list[Record]:
        return serial_block.take(block, rows, self.parse)
