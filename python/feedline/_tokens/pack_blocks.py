"""Packs the records of large files in groups of whole blocks, so that each block is read once."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline._records.blocks import Block, Blocks, Plan, Stored
from feedline._tokens.pack_plan import Lengths, Numbers, RowPlan, plan_freely, plan_groups

# Saved state means a place among the rows that these give, so they may never change.
_LEAST_ROWS = 256  # A group's last row is half empty, on average.
_MOST_READ_BYTES = 16 << 20
_MOST_RUNS = 32
_GOOD_FILL_PERCENT = 99
_WORTH_SPREADING, _WORTH_A_WARNING = 200, 20  # One row in so many would be saved.

_log = logging.getLogger("feedline")


class _Group(NamedTuple):
    """Records that share rows. A run is a group of consecutive ones."""

    reads: list[Block]
    file: int  # The one among whose blocks it is best read, if files are read forwards.

    @property
    def cost(self) -> int:
        return sum(block.cost for block in self.reads)


class _GroupBlocks(Blocks):
    """Groups of rows, which the block order takes for blocks of records."""

    def __init__(self, starts: Numbers, groups: list[_Group], source: Blocks) -> None:
        self.starts = starts
        self.costs = np.array([group.cost for group in groups], np.int64)
        self.files = np.array([group.file for group in groups], np.int64)
        self.is_forward = source.is_forward
        self.window_bytes = source.window_bytes
        self.usual_bytes = int(self.costs.sum()) // len(groups)


class PackedBlocks:
    """A Pack's rows, as the block order sees them. It stands in for the source's Stored."""

    is_ordered_by_counts = False  # Whichever the source's is, the rows were planned with it.

    def __init__(self, stored: Stored, lengths: Lengths, length: int) -> None:
        self._stored = stored
        blocks = stored.blocks(1, stored.is_ordered_by_counts)
        groups, self.plan = _plan(blocks, lengths, length)
        self._blocks = _GroupBlocks(self.plan.group_starts, groups, blocks)
        self._reads = np.array([it for group in groups for it in group.reads], np.int64)
        self._read_starts = np.cumsum([0, *(len(group.reads) for group in groups)])
        self._reads_in_order = np.argsort(self._reads[:, 0])

    def __len__(self) -> int:
        return self.plan.rows

    @property
    def shuffle_bytes(self) -> int:
        return self._stored.shuffle_bytes

    @property
    def is_local(self) -> bool:
        return self._stored.is_local

    def blocks(self, ranks: int, as_counted: bool) -> Blocks:
        return self._blocks

    def digest(self, as_counted: bool) -> str:
        return self._stored.digest(self._stored.is_ordered_by_counts) + self.plan.digest()

    def check(self, firsts: Iterable[int]) -> None:
        self._stored.check([first for first, _, _ in self._reads_for(firsts)])

    def translate(self, plan: Any) -> tuple[Any, ...]:
        """A request's plan, with the source's blocks in place of the groups."""
        own = Plan._make(plan)
        return tuple(own._replace(blocks=self._reads_for(first for first, _, _ in own.blocks)))

    def rows_near(self, example: int) -> range:
        """Those of its group."""
        order = self._reads_in_order
        read = order[self._reads[:, 0].searchsorted(example, "right", order) - 1]
        group = int(self._read_starts.searchsorted(read, "right")) - 1
        return range(*self._blocks.starts[group : group + 2].tolist())

    def _reads_for(self, rows: Iterable[int]) -> list[tuple[int, int, int]]:
        groups = self._blocks.starts.searchsorted(list(rows), "right") - 1
        starts, stops = self._read_starts[groups].tolist(), self._read_starts[groups + 1].tolist()
        spans = dict.fromkeys(zip(starts, stops, strict=True))
        return [tuple(it) for start, stop in spans for it in self._reads[start:stop].tolist()]


def _plan(blocks: Blocks, lengths: Lengths, length: int) -> tuple[list[_Group], RowPlan]:
    tokens = np.add.reduceat(lengths, blocks.starts[:-1], dtype=np.int64)
    runs = list(_runs(blocks, tokens, _LEAST_ROWS * length))
    plan = plan_groups(lengths, length, map(_examples, runs))
    if len(runs) == 1 or 100 * int(tokens.sum()) >= _GOOD_FILL_PERCENT * plan.rows * length:
        return runs, plan
    # Neighbours may be alike in length.
    if len(spread := _spread(runs, blocks)) < len(runs):
        other = plan_groups(lengths, length, map(_examples, spread))
        if (plan.rows - other.rows) * _WORTH_SPREADING > plan.rows:
            runs, plan = spread, other
    _warn_if_wasteful(plan, lengths, length)
    return runs, plan


def _spread(runs: list[_Group], blocks: Blocks) -> list[_Group]:
    """Joins runs from all over the files, into groups that each fit in a window."""
    if blocks.is_forward:  # Each such group would take a pass through the files.
        count = 1 if sum(run.cost for run in runs) <= blocks.window_bytes else len(runs)
    else:
        each = min(max(blocks.window_bytes // max(run.cost for run in runs), 1), _MOST_RUNS)
        count = -(-len(runs) // each)
    return [
        _Group([block for run in runs[first::count] for block in run.reads], runs[first].file)
        for first in range(count)
    ]


def _warn_if_wasteful(plan: RowPlan, lengths: Lengths, length: int) -> None:
    fewest = plan_freely(lengths, length).rows
    if (plan.rows - fewest) * _WORTH_A_WARNING > plan.rows:
        _log.warning(
            "Pack takes %d rows where %d would do, since it packs records that are stored near "
            "one another, and those are alike in length; write the files in a random order",
            plan.rows,
            fewest,
        )


def _runs(blocks: Blocks, tokens: Numbers, least: int) -> Iterator[_Group]:
    """Each has `least` tokens, if there are so many. Only small files share one with another."""
    ends = np.cumsum(tokens)
    to_files_end = (ends[blocks.files.searchsorted(blocks.files, "right") - 1] - ends).tolist()
    files, counts = blocks.files.tolist(), np.diff(blocks.starts).tolist()
    cuts, before, total = [0], 0, int(ends[-1])
    for number, (end, rest) in enumerate(zip(ends.tolist(), to_files_end, strict=True)):
        if min(end - before, total - end, rest or least) >= least:
            cuts.append(number + 1)
            before = end
    for start, stop in itertools.pairwise([*cuts, len(blocks)]):
        reads = list[Block]()
        for number in range(start, stop):
            block = Block(int(blocks.starts[number]), counts[number], int(blocks.costs[number]))
            is_continued = number > start and files[number] == files[number - 1]
            if is_continued and reads[-1].cost + block.cost <= _MOST_READ_BYTES:
                first, records, cost = reads.pop()
                block = Block(first, records + block.records, cost + block.cost)
            reads.append(block)
        # A file that it shares with other runs is the last, or else the first.
        is_last_shared = stop < len(blocks) and files[stop] == files[stop - 1]
        yield _Group(reads, files[stop - 1 if is_last_shared else start])


def _examples(group: _Group) -> Numbers:
    return np.concatenate([np.arange(it.first, it.first + it.records) for it in group.reads])
