"""Finds out whether an object can travel, by pickling it to nowhere."""

import io
import math
import pickle
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline._imports import imported

Reducer = Callable[[Any], Any]

_MOST_ARROW_BYTES = 64 << 20  # More may be a mapped file, which pickle would copy.


class _Meter(io.RawIOBase):
    def __init__(self) -> None:
        self.bytes_left = self.arrow_bytes_left = 0.0

    def write(self, data: Any, /) -> int:
        self.count(size := memoryview(data).nbytes)
        return size

    def count(self, size: int, is_arrow: bool = False) -> None:
        self.bytes_left -= size
        self.arrow_bytes_left -= size * is_arrow
        if min(self.bytes_left, self.arrow_bytes_left) < 0:
            raise OverflowError

    def weigh_array(self, array: Any) -> Any:
        self.count(array.nbytes)
        return (tuple, (np.ndarray.tolist(array),)) if array.dtype.hasobject else ""

    def weigh_tensor(self, tensor: Any) -> str:
        if not tensor.is_cpu:
            raise TypeError("a fork could not use it either")
        self.count(tensor.numel() * tensor.element_size())
        return ""

    def weigh_arrow(self, value: Any) -> Any:
        if not hasattr(value, "get_total_buffer_size"):
            return value.__reduce_ex__(5)
        self.count(value.get_total_buffer_size(), is_arrow=True)
        return ""


class Trial(pickle.Pickler):
    """It remembers what has passed, so that what many objects share is tried once."""

    def __init__(self, choose: Callable[[type], Reducer]) -> None:
        """The reducers that `choose` gives must have no lasting effect."""
        meter = _Meter()
        super().__init__(meter, 5, buffer_callback=lambda buffer: meter.count(buffer.raw().nbytes))
        self._choose, self._meter = choose, meter
        self._reducers: dict[type, Reducer] = {}

    def passes(self, value: object, most_bytes: float) -> bool:
        """With a limit no Arrow data passes: a dataset may have any number of small shards."""
        self._meter.bytes_left = most_bytes
        self._meter.arrow_bytes_left = _MOST_ARROW_BYTES if most_bytes == math.inf else 0
        try:
            self.dump(value)
        except Exception:
            self.clear_memo()  # It holds what was only begun.
            return False
        return True

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        kind = type(value)
        if kind not in self._reducers:
            self._reducers[kind] = self._reducer(kind)
        reduction = self._reducers[kind](value)
        if isinstance(reduction, str):
            return tuple, ()
        arguments, state, items, pairs = [*reduction, None, None, None][1:5]
        return tuple, (), (arguments, state, list(items or ()), list(pairs or ()))

    def _reducer(self, kind: type) -> Reducer:
        if issubclass(kind, type | types.FunctionType | types.ModuleType):
            return whole
        if issubclass(kind, np.ndarray):
            return self._meter.weigh_array
        if (torch := imported("torch")) and issubclass(kind, torch.Tensor):
            return self._meter.weigh_tensor
        if kind.__module__.partition(".")[0] == "pyarrow":
            return self._meter.weigh_arrow
        return whole if kind.__name__ == "ImagingCore" else self._choose(kind)


def whole(_: object) -> str:
    """A reducer for what is sure to travel."""
    return ""
