"""Reads the records of large files: one by one where that is cheap, and otherwise in blocks."""

import bisect
import functools
import os
import secrets
import weakref
from collections.abc import Sequence
from typing import Any

from feedline import _storage
from feedline._records.block_fetcher import Fetcher
from feedline._records.block_memory import BlockMemory
from feedline._records.blocks import Block, Blocks, Plan, Stored
from feedline._records.files import Record
from feedline._records.read_watch import Pace, Waste
from feedline._records.rows import Rows

_LINE_WORTH_A_REQUEST_BYTES = 32 << 10
_NEARBY_REPLACEMENTS = 8  # Then it is any record, since all of those at hand may be damaged.

Places = dict[Block, list[int]]  # Of each block's records, among those that are asked for.

# This process's readers: by a plan's loader, and for reading with no plan.
_for_loaders: dict[str, "_Reader"] = {}
_for_sources: "weakref.WeakKeyDictionary[FileRows, _Reader]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_for_loaders.clear)
os.register_at_fork(after_in_child=_for_sources.clear)


def forget(loader: str) -> None:
    """Frees what this process holds for that loader's plans."""
    _for_loaders.pop(loader, None)


class FileRows(Rows):
    def __init__(self, stored: Stored, *, is_lines: bool) -> None:
        self.stored = stored
        self.is_parsed = is_lines
        self._files = files = stored.files
        mean_bytes = sum(file.size for file in files.files) / len(files)
        self._are_large = not is_lines or mean_bytes >= _LINE_WORTH_A_REQUEST_BYTES
        self._name = secrets.token_hex(8)

    def __len__(self) -> int:
        return len(self._files)

    def read(self, indices: Sequence[int], plan: Any) -> list[Record]:
        if plan is None:
            return self._latest_reader().read(indices, None)
        plan = Plan._make(plan)
        if plan.loader not in _for_loaders:
            _for_loaders[plan.loader] = _Reader(self.stored, plan.loader, self._are_large)
        self._own_reader().latest_loader = plan.loader
        return _for_loaders[plan.loader].read(indices, plan)

    def describe(self, index: int) -> str:
        return self._files.describe(index)

    def locate(self, index: int, place: str) -> tuple[_storage.Storage, str]:
        own = self._files.files[self._files.file_of(index)].url
        url = _storage.beside(own, place)
        return self._files.storage.for_cells_of(own, url), url

    def replacement(self, index: int, attempt: int) -> int:
        """One bad sample is not to cost a row group, or half of a compressed file."""
        plan = self._latest_reader().plan
        is_cheap = self._files.access(self._files.file_of(index)) == "records"
        if plan is None or is_cheap or attempt >= _NEARBY_REPLACEMENTS:
            return index
        first, records, _ = plan.blocks[index % len(plan.blocks)]
        return first + index // len(plan.blocks) % records

    def _own_reader(self) -> "_Reader":
        known = _for_sources.get(self)
        return known or _for_sources.setdefault(self, _Reader(self.stored, self._name, True))

    def _latest_reader(self) -> "_Reader":
        """A replacement comes with no plan, and is most likely in the last one's blocks."""
        own = self._own_reader()
        return _for_loaders.get(own.latest_loader, own)


class _Reader:
    def __init__(self, stored: Stored, name: str, are_large: bool) -> None:
        """A host's readers of one `name` share their blocks."""
        self.plan: Plan | None = None
        self.latest_loader = ""
        self._stored, self._files = stored, stored.files
        self._name, self._are_large = name, are_large
        self._planned: list[Block] = []  # Those of the plan that are read whole, sorted.
        self._pace, self._waste = Pace(), Waste()
        self._is_planned_as_slow = False
        self._fetchers: dict[int, Fetcher] = {}  # One, by its budget.
        weakref.finalize(self, _abandon, self._fetchers).atexit = False

    def read(self, indices: Sequence[int], plan: Plan | None) -> list[Record]:
        new = [] if plan is None else self._follow(plan)
        planned = [] if plan is None else self._planned
        alone, by_block = list[int](), Places()
        for place, index in enumerate(indices):
            block = _holding(planned, index) or self._unplanned_block(index)
            (alone if block is None else by_block.setdefault(block, [])).append(place)
        if plan is not None and new:
            stayed = self._fetcher().request(new, self._epoch(), by_block)
            # They are not fetched again, so nothing else would notice that their files had changed.
            if not plan.is_early:
                self._stored.check(block.first for block in stayed)
        elif by_block and plan is None:
            self._note_waste(by_block)
        records = self._take(by_block, indices) if by_block else {}
        if alone:
            with self._pace.timing(len(alone)):
                read = self._files.read_records([indices[place] for place in alone])
            records.update(zip(alone, read, strict=True))
        return [records[place] for place in range(len(indices))]

    def _epoch(self) -> int:
        return 0 if self.plan is None else self.plan.epoch % 2**63

    def _follow(self, plan: Plan) -> list[Block]:
        """Gives the blocks to fetch that the last plan lacked."""
        last, self.plan = self.plan, plan
        if self._is_planned_as_slow != self._pace.is_slow:
            last, self._is_planned_as_slow = None, self._pace.is_slow
        if plan == last:
            return []
        is_continued = last is not None and last[1:] == plan[1:]
        known = set(last.blocks) if last is not None and is_continued else set()
        new = [Block(*it) for it in dict.fromkeys(plan.blocks) if it not in known]
        new = [block for block in new if self._is_read_whole(block, plan)]
        still = known.intersection(plan.blocks)
        self._planned = sorted([block for block in self._planned if block in still] + new)
        return new

    def _is_read_whole(self, block: Block, plan: Plan) -> bool:
        file = self._files.file_of(block.first)
        if self._files.access(file) != "records":
            return True
        if self._files.reads_in_part(file, block.cost // block.records):
            return False
        if not _storage.is_url(self._files.files[file].url) and not self._pace.is_slow:
            return False  # The kernel's cache serves all of the host's executors.
        # Each of a pool's workers has a few records of every block.
        return not (plan.is_on_pool and self._are_large)

    def _unplanned_block(self, index: int) -> Block | None:
        if self._files.access(self._files.file_of(index)) == "records":
            return None
        here = self._fetcher().memory.holding(index)
        return here or _holding(self._planned, index) or self._blocks.holding(index)

    @functools.cached_property
    def _blocks(self) -> Blocks:
        """For records that no plan has."""
        return self._stored.blocks(1, self._files.is_counted)

    def _note_waste(self, by_block: Places) -> None:
        with self._fetcher().memory.reading() as view_of:
            absent = [block for block in by_block if view_of(block[:2]) is None]
        # Until it has read all of the records or filled the memory, it may waste nothing.
        spell = len(self._files), 4 * self._stored.shuffle_bytes
        self._waste.add(sum(map(len, by_block.values())), absent, *spell)

    def _fetcher(self) -> Fetcher:
        """A plan's budget changes once an epoch that began on other ranks is over."""
        if self.plan is not None:
            budget = self.plan.budget
        else:
            budget = next(iter(self._fetchers), 0) or self._blocks.budget(
                self._stored.shuffle_bytes
            )
        if (fetcher := self._fetchers.get(budget)) is None:
            fetcher = Fetcher(self._files, BlockMemory.open(self._name, budget))
            _abandon(self._fetchers)
            self._fetchers[budget] = fetcher
        return fetcher

    def _take(self, by_block: Places, indices: Sequence[int]) -> dict[int, Record]:
        fetcher, records = self._fetcher(), dict[int, Record]()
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
            fetcher.wait(by_block, self._epoch(), changes)


def _abandon(fetchers: dict[int, Fetcher]) -> None:
    while fetchers:
        fetchers.popitem()[1].abandoned.set()


def _holding(blocks: list[Block], index: int) -> Block | None:
    number = bisect.bisect(blocks, (index + 1,)) - 1
    is_within = number >= 0 and index < blocks[number].first + blocks[number].records
    return blocks[number] if is_within else None
