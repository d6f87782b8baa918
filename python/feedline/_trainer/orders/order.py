"""What the engine needs from each kind of order."""

from collections.abc import Mapping
from typing import Any, Protocol

from feedline import _native
from feedline._trainer.delivery.epoch import Batches, Cursor
from feedline._trainer.runners.runner import Runner


class Order(Protocol):
    def __len__(self) -> int: ...

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> Batches: ...

    def position(self, place: Any) -> int:
        """A number for a cursor's place, which no other place in the epoch has."""

    def write(self, cursor: Cursor) -> dict[str, Any]: ...

    def read(self, state: Mapping[str, Any]) -> Cursor: ...
