"""What the engine needs from each kind of order."""

from collections.abc import Mapping
from typing import Any

from feedline import _native
from feedline._trainer.delivery.epoch import Batches, Cursor
from feedline._trainer.runners.runner import Runner


class Order:
    # Whether a loaded state also decides what the epochs after its own hold.
    carries_over = False

    def batches_in(self, epoch: int) -> int:
        """This rank's, from the epoch's start."""
        raise NotImplementedError

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> Batches:
        raise NotImplementedError

    def position(self, place: Any) -> int:
        """A number for a cursor's place, which no other place in the epoch has."""
        raise NotImplementedError

    def write(self, cursor: Cursor) -> dict[str, Any]:
        raise NotImplementedError

    def read(self, state: Mapping[str, Any]) -> Cursor:
        raise NotImplementedError

    def go_back(self, loaded: Cursor, epoch: int) -> Cursor:
        """For a state that has just been read, when the user then names an earlier epoch."""
        return Cursor(epoch)

    def close(self) -> None:
        """Lets go of what it has begun of the next epoch. It can still write a state."""
