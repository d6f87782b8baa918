"""Which examples lie in which row. Saved state depends on all of it, and tests pin it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedline import _native

Numbers = NDArray[np.int64]
Lengths = NDArray[np.int32]

_GROUP_EXAMPLES = 1 << 18
_GROUPING_KEY = 0x7061636B


class RowPlan(NamedTuple):
    examples: NDArray[np.integer]  # Row after row.
    row_starts: NDArray[np.integer]  # Into `examples`, and the end.
    group_starts: Numbers  # Each group's first row, and the end.

    @property
    def rows(self) -> int:
        return len(self.row_starts) - 1

    def examples_of(self, row: int) -> list[int]:
        start, stop = self.row_starts[row : row + 2].tolist()
        examples: list[int] = self.examples[start:stop].tolist()
        return examples

    def digest(self) -> str:
        digest = xxhash.xxh3_64(self.examples.data)
        digest.update(self.row_starts.data)
        return digest.hexdigest()


def plan_groups(lengths: Lengths, length: int, groups: Iterable[Numbers]) -> RowPlan:
    """Each group lists its examples, which share rows only with one another."""
    kind = np.dtype("<i4" if len(lengths) < 2**31 else "<i8")
    examples, sizes = [], []
    for group in groups:
        places, counts = np.empty((2, len(group)), np.int64)
        counts = counts[: _native.pack_rows(lengths[group], length, places, counts)]
        examples.append(group[places[: counts.sum()]].astype(kind))
        sizes.append(counts.astype(kind))
    row_starts = np.cumsum(np.concatenate([np.zeros(1, kind), *sizes]), dtype=kind)
    return RowPlan(np.concatenate(examples), row_starts, np.cumsum([0, *map(len, sizes)]))


def plan_freely(lengths: Lengths, length: int) -> RowPlan:
    """Its groups are drawn from all over the dataset, which may be sorted by length."""
    size = len(lengths)
    count = -(-size // _GROUP_EXAMPLES)

    def group(number: int) -> Numbers:
        examples = np.arange(size * number // count, size * (number + 1) // count, dtype=np.int64)
        if count > 1:
            _native.permute(examples, size, _GROUPING_KEY)
        return examples

    return plan_groups(lengths, length, map(group, range(count)))
