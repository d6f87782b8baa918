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
    if not any(found.values()):
        return []
    kept = {info: _values(info, arena.memory).copy() for info, it in found.items() if it is None}
    arena.used, narrowed = 0, list[Levels]()
    for infos in lists:
        for number, info in enumerate(infos):
            levels = found[info]
            offset, _ = arena.place(kept[info] if levels is None else levels[0])
            infos[number] = info._replace(offset=offset, lookup=levels and len(narrowed) + 1)
            if levels is not None:
                narrowed.append(Levels(offset, len(levels[0]), *levels[1:]))
    return narrowed


def _values(info: ArrayInfo, memory: Array) -> Array:
    """In the order in which they lie."""
    return np.ndarray(math.prod(info.shape), info.code, memory, info.offset)


def _find(info: ArrayInfo, memory: Array) -> tuple[Array, int, bytes] | None:
    if info.code != "f" or math.prod(info.shape) < _LEAST_VALUES:
        return None
    values = _values(info, memory)
    levels = np.empty(len(values), np.uint8)
    steps = [stride // values.itemsize for stride in info.view(memory).strides]
    strides = [step for side, step in zip(info.shape, steps, strict=True) if side == _CHANNELS]
    for stride in reversed(strides):
        if (table := _pixels.find_levels(values, stride, levels)) is not None:
            return levels, stride, table
    return None
