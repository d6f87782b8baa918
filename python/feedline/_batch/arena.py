"""Lays a task's arrays out in its slot."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ALIGNMENT = 256
_HEADROOM_BYTES = 32 << 10
_UNVIEWED = 2  # References to a slot: the arena's, and that of the call which counts them.
# An array is written past the cache if it would not fit there, and its rows are worth a call each.
_STREAMED_BYTES, _STREAMED_ROW_BYTES = 8 << 20, 64 << 10

# Copies between contiguous arrays of one shape and type. An executor puts a faster one here.
stream_copy: Callable[[Array, Array], object] = np.copyto


def is_worth_streaming(array: Array, rows: int = 1) -> bool:
    return array.nbytes >= max(_STREAMED_BYTES, rows * _STREAMED_ROW_BYTES)


def stream_rows(target: Array, rows: Iterable[Array]) -> None:
    for place, row in zip(target, rows, strict=True):
        _stream(place, row)


def _stream(target: Array, source: Array) -> None:
    (stream_copy if source.flags.c_contiguous else np.copyto)(target, source)


def heap(size: int) -> Array:
    """Aligned memory for an arena that has no slot."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class Arena:
    def __init__(
        self, memory: Array | None, replace: Callable[[int], Array], expected: int
    ) -> None:
        """`replace` gives other memory of the size asked for. `expected` is a guess at the need."""
        self._replace = replace
        self._expected = expected
        self.used = 0
        self._adopt(np.empty(0, np.uint8) if memory is None else memory)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        offset = self.reserve(shape, dtype)
        return np.ndarray(shape, dtype, self.memory, offset)

    def reserve(self, shape: Sequence[int], dtype: np.dtype[Any]) -> int:
        """Gives the offset of an array that is to be written later."""
        return self._claim(math.prod(shape) * dtype.itemsize)

    def place(self, array: Array) -> tuple[int, tuple[int, ...] | None]:
        """Copies `array` in unless it is here. Gives its offset, and strides unless row-major."""
        if not array.flags.c_contiguous:
            axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
            if (dense := array.transpose(axes)).flags.c_contiguous:
                return self.place(dense)[0], array.strides
        elif 0 <= (offset := array.ctypes.data - self._address) < self.used:
            return offset, None
        offset = self._claim(array.nbytes)
        target: Array = np.ndarray(array.shape, array.dtype, self.memory, offset)
        (_stream if is_worth_streaming(array) else np.copyto)(target, array)
        return offset, None

    def append(self, data: bytes) -> None:
        offset = self._claim(len(data))
        self.memory.data[offset : self.used] = data

    def escape_views(self) -> None:
        """If the job's code has kept a view of the slot, moves what was laid out to another."""
        if sys.getrefcount(self.memory) > _UNVIEWED:
            self._move(len(self.memory))

    def _claim(self, size: int) -> int:
        offset = self.used + -self.used % ALIGNMENT
        if offset + size > len(self.memory):
            need = max(offset + size, 2 * offset, self._expected)
            self._move(need + need // 16 + _HEADROOM_BYTES)
        self.used = offset + size
        return offset

    def _move(self, size: int) -> None:
        laid_out = self.memory[: self.used]
        self._adopt(self._replace(size))
        self.memory[: self.used] = laid_out

    def _adopt(self, memory: Array) -> None:
        self.memory = memory
        self._address = memory.ctypes.data


# Where collation puts its arrays; with None, on the heap.
_current: Arena | None = None


def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    return np.empty(shape, dtype) if _current is None else _current.empty(shape, dtype)


def stack(arrays: Sequence[Array]) -> Array:
    """They have one type and one shape, of at least one axis."""
    shape = arrays[0].shape
    stacked = empty((len(arrays), *shape), arrays[0].dtype)
    if is_worth_streaming(stacked, len(arrays)):
        stream_rows(stacked, arrays)
    else:
        np.concatenate(arrays, out=stacked.reshape(len(arrays) * shape[0], *shape[1:]))
    return stacked


@contextlib.contextmanager
def collating_into(arena: Arena | None) -> Iterator[None]:
    global _current
    before, _current = _current, arena
    try:
        yield
    finally:
        _current = before
