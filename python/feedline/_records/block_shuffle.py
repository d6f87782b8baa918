"""The order of one epoch of blocks. Saved state depends on this arithmetic, and tests pin it.

The blocks are permuted, and that list is cut into a stretch for each rank. Each stretch is cut into
windows, and the records of each window are permuted. A *position* counts records in that order.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from feedline import _native
from feedline._records.blocks import Blocks, Numbers

# Of those that can only be read forwards. More mix better, and make a resume read more.
_FILES_AT_ONCE = 32
_UNSHUFFLED_WINDOW_BLOCKS = 16

# The next window is fetched bit by bit, and is all asked for when this much of the last is taken.
_FETCHED_BY = 3 / 4

# For each world size that the epoch has run on, that and the samples which its ranks took in turn.
Taken = tuple[tuple[int, int], ...]
BlockFields = tuple[int, int, int]


class Window:
    def __init__(self, firsts: Numbers, counts: Numbers, costs: Numbers, key: int | None) -> None:
        self.blocks = list(zip(firsts.tolist(), counts.tolist(), costs.tolist(), strict=True))
        self._ends = np.cumsum(counts)
        self._shifts = firsts - (self._ends - counts)
        self._key = key

    def records(self, start: int, stop: int) -> list[int]:
        """At these positions from its start."""
        places = _permuted(np.arange(start, stop), int(self._ends[-1]), self._key)
        records: list[int] = (
            places + self._shifts[self._ends.searchsorted(places, "right")]
        ).tolist()
        return records


class Leg(NamedTuple):
    """Consecutive positions in one window, counted from its start."""

    window: Window
    positions: range


class Reach(NamedTuple):
    """The blocks that a run of records needs."""

    in_use: list[BlockFields]
    coming: list[BlockFields]  # Those of the next window.
    progress: float  # Through the last window in use.

    def due(self) -> list[BlockFields]:
        return self.in_use + self.coming[: int(len(self.coming) * self.progress / _FETCHED_BY)]


class Walk:
    """Goes along some legs, a run of records at a time."""

    def __init__(self, legs: Iterator[Leg]) -> None:
        self._legs = itertools.pairwise(itertools.chain(legs, [None]))
        self._leg: Leg | None = None
        self._following: Leg | None = None
        self._done = 0

    def take(self, count: int) -> tuple[list[int], Reach]:
        """It gives fewer only at the end."""
        records, in_use = list[int](), list[BlockFields]()
        while len(records) < count and (leg := self._unfinished()) is not None:
            part = leg.positions[self._done : self._done + count - len(records)]
            records += leg.window.records(part.start, part.stop)
            in_use += leg.window.blocks
            self._done += len(part)
        coming = [] if self._following is None else self._following.window.blocks
        progress = 1 if self._leg is None else self._done / len(self._leg.positions)
        return records, Reach(in_use, coming, progress)

    def _unfinished(self) -> Leg | None:
        if self._leg is None or self._done == len(self._leg.positions):
            (self._leg, self._following), self._done = next(self._legs, (None, None)), 0
        return self._leg


class BlockShuffle:
    def __init__(self, blocks: Blocks, ranks: int, key: int | None) -> None:
        """`ranks` is how many began the epoch. With no `key`, records keep their stored order."""
        self._blocks, self._ranks, self._key = blocks, ranks, key
        self.window_bytes = blocks.window_bytes
        if key is None:  # A window is then only what is fetched ahead.
            self.window_bytes = min(
                self.window_bytes, _UNSHUFFLED_WINDOW_BLOCKS * blocks.usual_bytes
            )
        # The blocks of a file that is read forwards stay together.
        units = blocks.files if blocks.is_forward else np.arange(len(blocks))
        places = _permuted(units.copy(), int(units[-1]) + 1, self._branch(0))
        self._order = np.argsort(places, kind="stable")
        self._ends = np.cumsum(np.diff(blocks.starts)[self._order])
        self._stretches = [share(int(self._ends[-1]), ranks, rank).start for rank in range(ranks)]

    def legs(self, positions: range) -> Iterator[Leg]:
        at = positions.start
        while at < positions.stop:
            for start, stop, window in self._windows(bisect.bisect(self._stretches, at) - 1, at):
                stop = min(stop, positions.stop)
                yield Leg(window, range(at - start, stop - start))
                if (at := stop) == positions.stop:
                    return

    def budget(self, records_in_use: int) -> int:
        return self._blocks.budget(self.window_bytes, records_in_use)

    def window_start(self, position: int) -> int:
        return position - next(self.legs(range(position, position + 1))).positions.start

    def _windows(self, rank: int, position: int) -> Iterator[tuple[int, int, Window]]:
        """A stretch's, from the one that holds `position`, with their first and last positions."""
        stretch = share(int(self._ends[-1]), self._ranks, rank)
        firsts, counts, costs = self._blocks_of(stretch)
        # They are alike in size, so that the last is not a few blocks that mix badly.
        total = int(costs.sum())
        size = -(-total // -(-total // self.window_bytes))
        numbers = (np.cumsum(costs) - costs) // size
        cuts = np.append(np.flatnonzero(np.diff(numbers, prepend=-1)), len(costs))
        starts = stretch.start + np.append(0, np.cumsum(counts))[cuts]
        for number in range(int(starts.searchsorted(position, "right")) - 1, len(cuts) - 1):
            own = slice(*cuts[number : number + 2])
            start, stop = starts[number : number + 2].tolist()
            yield start, stop, Window(firsts[own], counts[own], costs[own], self._branch(1 + start))

    def _blocks_of(self, stretch: range) -> tuple[Numbers, Numbers, Numbers]:
        """Their first records, counts and costs. Those at its ends are cut to it."""
        blocks = self._blocks
        low, high = self._ends.searchsorted([stretch.start, stretch.stop - 1], "right")
        numbers, ends = self._order[low : high + 1], self._ends[low : high + 1]
        whole = blocks.starts[numbers + 1] - blocks.starts[numbers]
        before = np.maximum(stretch.start - (ends - whole), 0)
        counts = whole - before - np.maximum(ends - stretch.stop, 0)
        costs = blocks.costs[numbers]
        costs = np.where(counts == whole, costs, costs // whole * counts + 1)
        firsts = blocks.starts[numbers] + before
        if not blocks.is_forward or self._key is None:
            return firsts, counts, costs
        order = _interleaved(blocks.files[numbers], costs)
        return firsts[order], counts[order], costs[order]

    def _branch(self, number: int) -> int | None:
        return None if self._key is None else _native.derive_seeds(self._key, [number])[0]


def _interleaved(files: Numbers, costs: Numbers) -> Numbers:
    """Deals the files into runs of like size, and goes through all of those at one pace."""
    begins = np.diff(files, prepend=-1) != 0
    before = np.cumsum(costs) - costs
    middles = before[begins] + np.add.reduceat(costs, np.flatnonzero(begins)) // 2
    runs = (middles * _FILES_AT_ONCE // (int(costs.sum()) + 1))[np.cumsum(begins) - 1]
    into_run = before - before[runs.searchsorted(runs)] + costs // 2
    return np.argsort(into_run / np.bincount(runs, costs)[runs], kind="stable")


def _permuted(positions: Numbers, size: int, key: int | None) -> Numbers:
    if key is not None:
        _native.permute(positions, size, key)
    return positions


def share(size: int, ranks: int, rank: int) -> range:
    """The first ranks have one more, if it does not divide."""
    whole, spare = divmod(size, ranks)
    start = rank * whole + min(rank, spare)
    return range(start, start + whole + (rank < spare))


class Remainder:
    """The positions that are still to be taken, in order."""

    def __init__(self, ranges: Sequence[range]) -> None:
        self._ranges = ranges
        self._starts = [0, *itertools.accumulate(map(len, ranges))]

    @classmethod
    def after(cls, size: int, taken: Taken) -> "Remainder":
        left = cls([range(size)])
        for ranks, samples in taken:
            shares = (
                share(len(left), ranks, rank)[len(share(samples, ranks, rank)) :]
                for rank in range(ranks)
            )
            left = cls([positions for own in shares for positions in left.at(own)])
        return left

    def __len__(self) -> int:
        return self._starts[-1]

    def at(self, places: range) -> Iterator[range]:
        for number in range(bisect.bisect(self._starts, places.start) - 1, len(self._ranges)):
            if (start := self._starts[number]) >= places.stop or not places:
                return
            yield self._ranges[number][max(places.start - start, 0) : places.stop - start]
