"""A block of tar or JSON Lines records.

It holds their number, each one's start and the last one's end, a flag for each that is damaged,
and then their bytes as stored. A damaged record's bytes are the cause.
"""

import struct
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from feedline._records.damage import MOST_RECORD_BYTES, Buffer, Damage, Record, oversized

_COUNT = struct.Struct("q")
_BOUNDS = struct.Struct("qq")


def pack(
    bounds: NDArray[np.int64], read: Callable[[int, int], list[Buffer]], damages: Sequence[str]
) -> list[Buffer]:
    """The records between `bounds`, which `read` gives by range, and then damaged ones."""
    sound = len(bounds) - 1
    sizes = np.concatenate((np.diff(bounds), np.zeros(len(damages), np.int64)))
    is_damaged = np.zeros(len(sizes), bool)
    parts: list[Buffer] = []

    def add_damage(row: int, cause: str) -> None:
        parts.append(text := cause.encode("utf-8", "backslashreplace"))
        sizes[row], is_damaged[row] = len(text), True

    first = 0
    for row in (*np.flatnonzero(sizes > MOST_RECORD_BYTES).tolist(), sound):
        if row > first:
            parts += read(int(bounds[first]), int(bounds[row]))
        if row < sound:
            add_damage(row, str(oversized(int(sizes[row]))))
        first = row + 1
    for row, cause in enumerate(damages, sound):
        add_damage(row, cause)
    starts = np.cumsum(np.concatenate(([16 + 9 * len(sizes)], sizes)))
    return [_COUNT.pack(len(sizes)) + starts.tobytes() + is_damaged.tobytes(), *parts]


def take(
    block: memoryview, rows: Sequence[int], parse: Callable[[memoryview], Record]
) -> list[Record]:
    (count,) = _COUNT.unpack_from(block)
    records = []
    for row in rows:
        if not 0 <= row < count:
            raise IndexError(f"a block of {count} records has no row {row}")
        start, stop = _BOUNDS.unpack_from(block, 8 + 8 * row)
        data = block[start:stop]
        records.append(Damage(str(data, "utf-8")) if block[16 + 8 * count + row] else parse(data))
    return records
