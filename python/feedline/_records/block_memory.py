"""The blocks that a loader's executors on a host share, in memory. Any of them may die at any time.

The memory begins with a table of blocks, and their bytes follow. The kernel's locks on bytes of the
file guard it, since those go with their process.
"""

import contextlib
import fcntl
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline._errors import JobError
from feedline._records.blocks import Block

_FREE, _WANTED, _BEING_WRITTEN, _READY = range(4)
_ENTRIES = 4096
_ENTRY = np.dtype(
    [
        (name, "i8")
        for name in ("state", "first", "records", "cost", "offset", "size", "age", "epoch")
    ]
)
_ALIGNMENT = 4096
_DATA_START = _ALIGNMENT + _ENTRIES * _ENTRY.itemsize
# Only pages that are written take memory. Blocks may be far larger than their costs say.
_ROOM_PER_BUDGET, _LEAST_ROOM = 4, 8 << 30

# A writer holds the turnstile while it waits for the table, so that readers cannot keep it out.
_TABLE_LOCK, _TURNSTILE, _FIRST_CLAIM = range(3)

Key = tuple[int, int]  # A block's first record and their count.

# A process's locks on a file all go as it closes any descriptor of it, so it must have only one.
_open: "weakref.WeakValueDictionary[tuple[int, str], BlockMemory]" = weakref.WeakValueDictionary()
_inherited: list["BlockMemory"] = []
# The kernel's locks are a process's, and not a thread's. It would see a deadlock where threads only
# wait in different memories, so there is one of these for all. A finaliser may take it again.
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _inherited.extend(_open.values())


os.register_at_fork(after_in_child=_after_fork)


class BlockMemory:
    """The oldest blocks go when the costs pass the budget, and new ones take their pages."""

    def __init__(self, name: str, budget: int) -> None:
        self._budget = budget
        self._room = _DATA_START + _ROOM_PER_BUDGET * budget + _LEAST_ROOM
        self._memory = _native.HostMemory(f"blocks-{name}", self._room)
        self._file = self._memory.fileno()
        self._bytes = self._memory.array()
        self._counts = self._bytes[:16].data.cast("q")  # Of changes, and of entries ever used.
        self._entries = self._bytes[_ALIGNMENT:_DATA_START].view(_ENTRY)
        self._claims: set[int] = set()
        self._ready: dict[Key, slice] = {}
        self._ready_as_of = -1

    @classmethod
    def open(cls, name: str, budget: int) -> "BlockMemory":
        key = os.getpid(), f"{name}-{budget}"
        with _lock:
            return _open.get(key) or _open.setdefault(key, cls(name, budget))

    def changes(self) -> int:
        """A number that rises whenever the table changes."""
        return self._counts[0]

    @property
    def _table(self) -> NDArray[Any]:
        return self._entries[: self._counts[1]]

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[[Key], memoryview | None]]:
        """Gives a function that views a block, if it is here. No view may outlast this."""
        data = self._bytes.data
        with self._locked(fcntl.LOCK_SH):
            ready = self._ready_blocks()
            yield lambda key: data[ready[key]] if key in ready else None

    def holding(self, index: int) -> Block | None:
        with self._locked(fcntl.LOCK_SH):
            table = self._table
            firsts = table["first"]
            holds = (
                (table["state"] == _READY) & (firsts <= index) & (index < firsts + table["records"])
            )
            return next(iter(self._blocks_at(holds)), None)

    def want(self, blocks: Iterable[Block], epoch: int) -> list[Block]:
        """Notes that they are to be here. Gives those that have stayed from an earlier epoch."""
        stayed = []
        with self._changing() as age:
            table = self._entries
            for block in blocks:
                if (entry := self._find(block)) is None:
                    entry = self._free_entry()
                    table[entry] = _FREE, *block, 0, 0, age, epoch
                    table["state"][entry] = _WANTED
                elif table["epoch"][entry] != epoch:
                    table["age"][entry], table["epoch"][entry] = age, epoch
                    if table["state"][entry] == _READY:
                        stayed.append(block)
        return stayed

    def lacks(self, blocks: Iterable[Block]) -> bool:
        """Whether any of them is neither here nor wanted."""
        with self._locked(fcntl.LOCK_SH):
            return any(self._find(block) is None for block in blocks)

    def missing(self) -> list[Block]:
        """Those that are wanted and not yet here."""
        with self._locked(fcntl.LOCK_SH):
            states = self._table["state"]
            return self._blocks_at((states == _WANTED) | (states == _BEING_WRITTEN))

    def put(self, block: Block, parts: Sequence[Any]) -> None:
        """The caller holds the claim under which the block is read."""
        views = [memoryview(part).cast("B") for part in parts]
        size = sum(map(len, views))
        with self._changing():
            table = self._entries
            if (entry := self._find(block)) is None or table["state"][entry] == _READY:
                return
            table["state"][entry] = _WANTED  # Its last writer may have died.
            offset = self._make_room(size, block.cost)
            table["offset"][entry], table["size"][entry] = offset, size
            table["state"][entry] = _BEING_WRITTEN
        for view in views:
            while view:
                written = os.pwrite(self._file, view, offset)
                view, offset = view[written:], offset + written
        with self._changing() as age:
            table["age"][entry], table["state"][entry] = age, _READY

    def claim(self, number: int) -> bool:
        """False if another thread or process has."""
        with _lock:
            if number in self._claims:
                return False
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _FIRST_CLAIM + number)
            except (BlockingIOError, PermissionError):
                return False
            self._claims.add(number)
            return True

    def release(self, number: int) -> None:
        with _lock:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _FIRST_CLAIM + number)
            self._claims.remove(number)

    @contextlib.contextmanager
    def _locked(self, kind: int) -> Iterator[None]:
        with _lock:
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _TURNSTILE)
                fcntl.lockf(self._file, kind, 1, _TABLE_LOCK)
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _TURNSTILE)
                yield
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN, _FIRST_CLAIM, _TABLE_LOCK)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[int]:
        """An entry's state is written last, so that a death in between does no harm."""
        with self._locked(fcntl.LOCK_EX):
            self._counts[0] += 1
            yield self.changes()

    def _ready_blocks(self) -> dict[Key, slice]:
        if self._ready_as_of != self.changes():
            entries = self._table[self._table["state"] == _READY]
            columns = (entries[name].tolist() for name in ("first", "records", "offset", "size"))
            self._ready = {
                (first, records): slice(offset, offset + size)
                for first, records, offset, size in zip(*columns, strict=True)
            }
            self._ready_as_of = self.changes()
        return self._ready

    def _blocks_at(self, chosen: Any) -> list[Block]:
        return list(map(Block._make, self._table[chosen][["first", "records", "cost"]].tolist()))

    def _find(self, block: Block) -> int | None:
        table = self._table
        for entry in np.flatnonzero(table["first"] == block.first).tolist():
            if table["state"][entry] != _FREE and table["records"][entry] == block.records:
                return int(entry)
        return None

    def _free_entry(self) -> int:
        """With none, it is the oldest that no one is writing."""
        if self._counts[1] < _ENTRIES and self._table["state"].all():
            self._counts[1] += 1
        states = self._table["state"]
        ages = np.where(states == _BEING_WRITTEN, 2**62, self._table["age"])
        entry = int(np.argmin(np.where(states == _FREE, -1, ages)))
        states[entry] = _FREE
        return entry

    def _make_room(self, size: int, cost: int) -> int:
        """Gives the lowest offset that will do, whose pages have most likely been used before."""
        table = self._table
        while True:
            held = table[table["state"] >= _BEING_WRITTEN]
            held = held[np.argsort(held["offset"])]
            ends = np.append(_DATA_START, held["offset"] + held["size"])
            starts = np.maximum.accumulate(-(-ends // _ALIGNMENT) * _ALIGNMENT)
            fitting = starts[np.append(held["offset"], self._room) - starts >= size]
            ready = np.flatnonzero(table["state"] == _READY)
            if len(fitting) and (held["cost"].sum() + cost <= self._budget or not len(ready)):
                return int(fitting[0])
            if not len(ready):
                raise JobError(
                    f"a block of records takes {size} bytes, and there is no room for it; raise "
                    "shuffle_bytes, or write the files with smaller row groups"
                )
            table["state"][ready[np.argmin(table["age"][ready])]] = _FREE
