"""Sends images of float32 as uint8 levels and a table, where that gives back the very same bits."""

import math
from typing import NamedTuple

import numpy as np

from feedline import _pixels
from feedline._batch.arena import Arena, Array
from feedline._batch.results import BatchResult
from feedline._batch.slot_arrays import ArrayInfo

_LEAST_VALUES = 1 << 14
_CHANNELS = 3


class Levels(NamedTuple):
    offset: int
    size: int
    channel_stride: int
    table: bytes


def narrow(results: list[BatchResult], arena: Arena) -> list[Levels]:
    """Lays the results' arrays out anew, if any can be narrowed. Nothing may view the slot."""
    lists = [result.value.arrays for result in results if result.samples is not None]
    found = {info: _find(info, arena.memory) for infos in lists for info in infos}
    is_moved, narrowed = any(found.values()), list[Levels]()
    if is_moved:
        kept = {it: _values(it, arena.memory).copy() for it in found if found[it] is None}
        arena.used = 0
    for infos in lists:
        for number, info in enumerate(infos):
            levels = found[info]
            lookup = info.lookup if levels is None else levels[1:]
            if is_moved:
                offset, _ = arena.place(kept[info] if levels is None else levels[0])
                infos[number] = info = info._replace(offset=offset)
            if lookup is not None:
                narrowed.append(Levels(info.offset, math.prod(info.shape), *lookup))
                infos[number] = info._replace(lookup=len(narrowed))
    return narrowed


def _values(info: ArrayInfo, memory: Array) -> Array:
    """In the order in which they lie."""
    code = info.code if info.lookup is None else "B"
    return np.ndarray(math.prod(info.shape), code, memory, info.offset)


def _find(info: ArrayInfo, memory: Array) -> tuple[Array, int, bytes] | None:
    if info.code != "f" or info.lookup is not None or math.prod(info.shape) < _LEAST_VALUES:
        return None
    values = _values(info, memory)
    levels = np.empty(len(values), np.uint8)
    steps = [stride // values.itemsize for stride in info.view(memory).strides]
    strides = [step for side, step in zip(info.shape, steps, strict=True) if side == _CHANNELS]
    for stride in reversed(strides):
        if (table := _pixels.find_levels(values, stride, levels)) is not None:
            return levels, stride, table
    return None
