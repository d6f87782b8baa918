"""Where a batch's arrays lie in its slot."""

from typing import Any, NamedTuple

import numpy as np

from feedline._batch.arena import Array


class ArrayInfo(NamedTuple):
    framework: str  # That made it.
    type_name: str | None  # If NumPy lacks its type.
    shape: tuple[int, ...]
    code: str  # Its NumPy type.
    offset: int
    strides: tuple[int, ...] | None = None  # Unless it is row-major.
    # If the slot has a uint8 level in each value's stead: the channel stride and the table, then
    # their number among the task's, and in the trainer a _native.TableLookup.
    lookup: Any = None

    def view(self, memory: Any) -> Array:
        return np.ndarray(self.shape, self.code, memory, self.offset, self.strides)

    def of_levels(self) -> "ArrayInfo":
        size = np.dtype(self.code).itemsize
        strides = self.strides and tuple(stride // size for stride in self.strides)
        return ArrayInfo(self.framework, None, self.shape, "B", self.offset, strides)


Structure = bytes | str | tuple[str, ...]  # A pickle, a key of packing.FLAT, or a dict's keys.


class FirstRows(NamedTuple):
    """One sample, whose arrays are batches of one."""

    of: Structure


class Packed(NamedTuple):
    """Arrays are listed apart, so that they can go to a device before a class's code sees them."""

    structure: Structure | FirstRows
    arrays: list[ArrayInfo]


class SlotArrays:
    """Arrays of up to `copy_limit` bytes get memory of their own."""

    memory: Array
    copy_limit: int
    slot: Any  # The pool's, or None if the memory is this process's own.

    def array(self, info: ArrayInfo) -> Array:
        array: Array = np.ndarray(info.shape, info.code, self.memory, info.offset, info.strides)
        return array.copy("K") if array.nbytes <= self.copy_limit else array
