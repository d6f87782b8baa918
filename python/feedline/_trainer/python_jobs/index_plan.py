"""The loader's own order, which native sources have too."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from feedline import _native
from feedline._trainer.native_engine import as_json
from feedline._trainer.python_jobs import saved_state
from feedline._trainer.python_jobs.epoch import Cursor, Shared
from feedline._trainer.python_jobs.keyed_batches import (
    FAR_AHEAD_PER_EXECUTOR,
    Draw,
    End,
    KeyedBatches,
)
from feedline._trainer.python_jobs.runner import Runner


class IndexPlan:
    """A place is the epoch's order, with the size that it began with, and an offset in it."""

    def __init__(self, dataset: Any, shared: Shared) -> None:
        self._dataset = dataset
        self._shared = shared

    def __len__(self) -> int:
        return self._order().batches_from(0)

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> KeyedBatches:
        order, offset = cursor.place or (self._order(), 0)
        draws = _draw(order, cursor.epoch, offset)
        return KeyedBatches(
            draws, cursor, runner, self._shared, stopwatch, FAR_AHEAD_PER_EXECUTOR, None
        )

    def position(self, place: Any) -> int:
        return int(place[1])

    def write(self, cursor: Cursor) -> dict[str, Any]:
        order, offset = cursor.place or (self._order(), 0)
        state: dict[str, Any] = json.loads(order.write_state(cursor.epoch, offset))
        return state

    def read(self, state: Mapping[str, Any]) -> Cursor:
        saved_state.check(state, "indices")
        order = self._order()
        epoch, offset = order.read_state(as_json(state))
        return Cursor(epoch, (order, offset) if offset else None)

    def _order(self) -> _native.Order:
        return _native.Order(self._shared.desk, len(self._dataset))


def _draw(order: _native.Order, epoch: int, start: int) -> Iterator[Draw | End]:
    stride = order.stride
    for offset in range(start, start + stride * order.batches_from(start), stride):
        yield Draw(offset, order.indices(epoch, offset), (order, offset))
    yield End(None)
