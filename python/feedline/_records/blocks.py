"""Cuts a source's files into blocks: runs of records that are read in one request."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedline._records.files import RecordFiles, Spans
from feedline._storage import is_url

Numbers = NDArray[np.int64]

# Saved state means a place in the order that these give, so they may never change.
_BLOCKS_PER_WINDOW = 64
_LEAST_BYTES, _MOST_BYTES = 16 << 10, 16 << 20
_MOST_BLOCKS_PER_WINDOW = 1024

# One window is in use while the next is fetched, and tasks that are still running need the last.
_WINDOWS_HELD = 2.5


class Block(NamedTuple):
    first: int
    records: int
    cost: int  # About its bytes.


class Plan(NamedTuple):
    """What the block order tells an executor with each batch."""

    blocks: list[tuple[int, int, int]]  # Those in use and those to fetch by now, in that order.
    epoch: int
    loader: str  # By which its executors on one host find their memory.
    budget: int  # For the costs of the blocks that they keep there.
    is_on_pool: bool
    is_early: bool  # Its epoch has not begun. When it does, the trainer checks the blocks' files.


class Blocks:
    """They follow from the files' counts and sizes alone, so they are the same with no index."""

    def __init__(self, spans: Spans, file_starts: Numbers, window_bytes: int, ranks: int) -> None:
        usual = max(min(window_bytes // _BLOCKS_PER_WINDOW, _MOST_BYTES), 1)
        # A rank whose share is under a window is still to have many blocks.
        share = int(spans.sizes.sum()) // ranks
        size = min(usual, max(share // _BLOCKS_PER_WINDOW, _LEAST_BYTES))
        self.starts, sizes = (_divide if spans.is_divisible else _join)(spans, file_starts, size)
        # Each is a request and an entry in a table, however small its file.
        self.costs: Numbers = np.maximum(
            sizes, max(size // 4, min(window_bytes, share) // _MOST_BLOCKS_PER_WINDOW, 1)
        )
        self.files: Numbers = np.searchsorted(file_starts, self.starts[:-1], "right") - 1
        self.is_forward = spans.is_forward
        self.window_bytes = window_bytes
        self.usual_bytes = size

    def __len__(self) -> int:
        return len(self.costs)

    def holding(self, index: int) -> Block:
        number = int(np.searchsorted(self.starts, index, "right")) - 1
        first, stop = self.starts[number : number + 2].tolist()
        return Block(first, stop - first, int(self.costs[number]))

    def budget(self, window_bytes: int, records_in_use: int = 0) -> int:
        """Records that are in use side by side may span several small windows."""
        total, largest = self._total_and_largest
        in_use = records_in_use * total // int(self.starts[-1])
        return int(_WINDOWS_HELD * (window_bytes + in_use + largest))

    @functools.cached_property
    def _total_and_largest(self) -> tuple[int, int]:
        """A mixture asks for the budget with each batch."""
        return int(self.costs.sum()), int(self.costs.max())


def _divide(spans: Spans, file_starts: Numbers, size: int) -> tuple[Numbers, Numbers]:
    """Each file into equal counts of records."""
    counts = np.diff(spans.starts)
    parts = np.clip(-(-spans.sizes // size), 1, counts)
    span = np.repeat(np.arange(len(parts)), parts)
    part = np.arange(len(span)) - (np.cumsum(parts) - parts)[span]
    whole, spare = (it[span] for it in np.divmod(counts, parts))
    firsts = spans.starts[span] + part * whole + np.minimum(part, spare)
    sizes = (whole + (part < spare)) * (spans.sizes // counts)[span]
    return np.append(firsts, spans.starts[-1]), sizes


def _join(spans: Spans, file_starts: Numbers, size: int) -> tuple[Numbers, Numbers]:
    """Small row groups of one file."""
    begins_stretch = np.diff((np.cumsum(spans.sizes) - spans.sizes) // size, prepend=-1) > 0
    begins = begins_stretch | (spans.sizes >= size // 2) | np.isin(spans.starts[:-1], file_starts)
    firsts = np.flatnonzero(begins)
    return np.append(spans.starts[firsts], spans.starts[-1]), np.add.reduceat(spans.sizes, firsts)


class Stored:
    """A source's files, as the block order sees them."""

    def __init__(self, files: RecordFiles, shuffle_bytes: int) -> None:
        self.files = files
        self.shuffle_bytes = shuffle_bytes

    def __len__(self) -> int:
        return len(self.files)

    @property
    def is_ordered_by_counts(self) -> bool:
        return self.files.is_ordered_by_counts

    @property
    def is_local(self) -> bool:
        return not any(is_url(file.url) for file in self.files.files)

    def check(self, firsts: Iterable[int]) -> None:
        """Raises if the file of a block that begins at one of these records has changed."""
        self.files.check(set(map(self.files.file_of, firsts)))

    def blocks(self, ranks: int, as_counted: bool) -> Blocks:
        return Blocks(self._spans(as_counted), self.files.starts, self.shuffle_bytes, ranks)

    def digest(self, as_counted: bool) -> str:
        """Of all that the order depends on in the files."""
        spans = self._spans(as_counted)
        numbers = np.concatenate([spans.starts, spans.sizes, [spans.is_forward]], dtype="<i8")
        return xxhash.xxh3_64_hexdigest(numbers.tobytes())

    def _spans(self, as_counted: bool) -> Spans:
        if self.files.is_counted and not as_counted:
            self.files.index()
        return self.files.spans(as_counted)
