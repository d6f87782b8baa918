"""Reads the records of large files: one by one where that is cheap, and otherwise in blocks."""

import bisect
import os
import secrets
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from feedline import _storage
from feedline._records.block_fetcher import Fetcher
from feedline._records.block_memory import BlockMemory
from feedline._records.blocks import Block, Blocks, Plan, Stored
from feedline._records.files import Record
from feedline._records.read_watch import Pace, Waste
from feedline._records.rows import MOST_FILE_BYTES, Rows

_LINE_WORTH_A_REQUEST_BYTES = 32 << 10
_NEARBY_REPLACEMENTS = 8  # Then it is any record, since all of those at hand may be damaged.


class _Reader:
    """The state of a FileRows in one process."""

    def __init__(self) -> None:
        self.fetchers: dict[tuple[int, int], Fetcher] = {}  # By rank and budget.
        self.plan: Plan | None = None
        self.planned: list[Block] = []  # Those of the plan that are read whole, sorted.
        self.is_planned_as_slow = False
        self.pace = Pace()
        self.waste = Waste()
        self.blocks: Blocks | None = None  # For records that no plan has.


_readers: "weakref.WeakKeyDictionary[FileRows, _Reader]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_readers.clear)


class FileRows(Rows):
    def __init__(self, stored: Stored, *, is_lines: bool) -> None:
        self.stored = stored
        self.is_parsed = is_lines
        self._files = files = stored.files
        mean_bytes = sum(file.size for file in files.files) / len(files)
        self._are_large = not is_lines or mean_bytes >= _LINE_WORTH_A_REQUEST_BYTES
        self._name = secrets.token_hex(8)  # By which a host's executors find their shared memory.

    def __len__(self) -> int:
        return len(self._files)

    def describe(self, index: int) -> str:
        return self._files.describe(index)

    def fetch(self, index: int, place: _storage.File | str) -> Future[bytes]:
        assert isinstance(place, str)
        own = self._files.files[self._files.file_of(index)].url
        url = _storage.beside(own, place)
        return self._files.storage.for_cells_of(own, url).fetch(url, MOST_FILE_BYTES)

    def replacement(self, index: int, attempt: int) -> int:
        """One bad sample is not to cost a row group, or half of a compressed file."""
        plan = self._reader.plan
        if plan is None or attempt >= _NEARBY_REPLACEMENTS or self._access(index) == "records":
            return index
        first, records, _ = plan.blocks[index % len(plan.blocks)]
        return first + index // len(plan.blocks) % records

    def read(self, indices: Sequence[int], plan: Any) -> list[Record]:
        reader = self._reader
        new = [] if plan is None else self._follow(reader, Plan._make(plan))
        planned = [] if plan is None else reader.planned
        alone: list[int] = []
        by_block: dict[Block, list[int]] = {}
        for place, index in enumerate(indices):
            block = _holding(planned, index) or self._unplanned_block(reader, index)
            (alone if block is None else by_block.setdefault(block, [])).append(place)
        if new:
            self._fetcher(reader).request(new, _epoch_of(reader), by_block)
        elif by_block and plan is None:
            self._note_waste(reader, by_block)
        records = self._take(reader, by_block, indices) if by_block else {}
        if alone:
            start = time.monotonic() - time.thread_time()
            read = self._files.read_records([indices[place] for place in alone])
            if plan is not None:
                reader.pace.add(len(alone), time.monotonic() - time.thread_time() - start)
            records.update(zip(alone, read, strict=True))
        return [records[place] for place in range(len(indices))]

    @property
    def _reader(self) -> _Reader:
        return _readers.get(self) or _readers.setdefault(self, _Reader())

    def _access(self, index: int) -> str:
        return self._files.access(self._files.file_of(index))

    def _follow(self, reader: _Reader, plan: Plan) -> list[Block]:
        """Gives the blocks to fetch that the last plan lacked."""
        last, reader.plan = reader.plan, plan
        if reader.is_planned_as_slow != reader.pace.is_slow:
            last, reader.is_planned_as_slow = None, reader.pace.is_slow
        if plan == last:
            return []
        is_continued = last is not None and last[1:] == plan[1:]
        known = set(last.blocks) if last is not None and is_continued else set()
        new = [Block(*it) for it in dict.fromkeys(plan.blocks) if it not in known]
        new = [it for it in new if self._is_read_whole(it, plan, reader.pace)]
        still = set(plan.blocks) if is_continued else set()
        reader.planned = sorted([it for it in reader.planned if it in still] + new)
        return new

    def _is_read_whole(self, block: Block, plan: Plan, pace: Pace) -> bool:
        file = self._files.file_of(block.first)
        if self._files.access(file) != "records":
            return True
        if not _storage.is_url(self._files.files[file].url) and not pace.is_slow:
            return False  # The kernel's cache serves all of the host's executors.
        # Each of a pool's workers has a few records of every block.
        return not (plan.is_on_pool and self._are_large)

    def _unplanned_block(self, reader: _Reader, index: int) -> Block | None:
        if self._access(index) == "records":
            return None
        here = self._fetcher(reader).memory.holding(index)
        return here or _holding(reader.planned, index) or self._blocks(reader).holding(index)

    def _note_waste(self, reader: _Reader, by_block: dict[Block, list[int]]) -> None:
        with self._fetcher(reader).memory.reading() as view_of:
            absent = [block for block in by_block if view_of(block[:2]) is None]
        # Until it has read all of the records or filled the memory, it may waste nothing.
        spell = len(self), 4 * self.stored.shuffle_bytes
        reader.waste.add(sum(map(len, by_block.values())), absent, *spell)

    def _blocks(self, reader: _Reader) -> Blocks:
        reader.blocks = reader.blocks or self.stored.blocks(1, self._files.is_counted)
        return reader.blocks

    def _fetcher(self, reader: _Reader) -> Fetcher:
        if (plan := reader.plan) is not None:
            key = plan.rank, plan.budget
        else:
            key = next(iter(reader.fetchers), None) or (
                0,
                self._blocks(reader).budget(self.stored.shuffle_bytes),
            )
        if key not in reader.fetchers:
            memory = BlockMemory.open(f"{self._name}-{key[0]}", key[1])
            # A budget changes with the world size or the batch size, and its memory is then let go.
            reader.fetchers = {it: own for it, own in reader.fetchers.items() if it[0] != key[0]}
            reader.fetchers[key] = Fetcher(self._files, memory)
        return reader.fetchers[key]

    def _take(
        self, reader: _Reader, by_block: dict[Block, list[int]], indices: Sequence[int]
    ) -> dict[int, Record]:
        fetcher, records = self._fetcher(reader), dict[int, Record]()
        while True:
            with fetcher.memory.reading() as view_of:
                changes = fetcher.memory.changes()
                for block in list(by_block):
                    if (view := view_of(block[:2])) is not None:
                        places = by_block.pop(block)
                        rows = [indices[place] - block.first for place in places]
                        records.update(zip(places, self._files.take(view, rows), strict=True))
            if not by_block:
                return records
            fetcher.wait(list(by_block), _epoch_of(reader), changes)


def _epoch_of(reader: _Reader) -> int:
    return 0 if reader.plan is None else reader.plan.epoch % 2**63


def _holding(blocks: list[Block], index: int) -> Block | None:
    number = bisect.bisect(blocks, (index + 1,)) - 1
    is_within = number >= 0 and index < blocks[number].first + blocks[number].records
    return blocks[number] if is_within else None
