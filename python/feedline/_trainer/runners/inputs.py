"""Writes what the trainer gives a job's function into a slot, which is reused."""

import itertools
import pickle

from feedline import _native
from feedline._batch import packing
from feedline._batch.arena import Arena, Array
from feedline._batch.calls import SERIAL

_SMALL_BYTES = 64 << 20
_serials = itertools.count()


class Input:
    slot: _native.Slot

    def __init__(self) -> None:
        self.memory: Array | None = None
        self.serial = self.used = 0

    def write(self, value: object, packer: packing.Packer) -> None:
        """A stale attempt at the slot's last task may still be reading it."""
        is_oversize = self.memory is not None and len(self.memory) > _SMALL_BYTES + 8 * self.used
        arena = Arena(None if is_oversize else self.memory, self._replace, self.used)
        self.serial = next(_serials)
        arena.append(SERIAL.pack(self.serial))
        packed = packer.pack(value, arena, introduce=True)
        packing.write_trailer(arena, pickle.dumps(packed, 5))
        self.used = arena.used

    def _replace(self, size: int) -> Array:
        self.slot = _native.Slot(size)
        self.memory = self.slot.memory()
        return self.memory
