"""The loader's own order, which native sources have too."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from feedline import _native
from feedline._trainer.native_engine import as_json
from feedline._trainer.python_jobs import saved_state
from feedline._trainer.python_jobs.epoch import Cursor, Shared
from feedline._trainer.python_jobs.keyed_batches import Draw, End, KeyedBatches
from feedline._trainer.python_jobs.runner import Runner


class IndexPlan:
    """A place is the epoch's global offset."""

    def __init__(self, dataset: Any, shared: Shared) -> None:
        self._dataset = dataset
        self._shared = shared

    def __len__(self) -> int:
        return self._order().batches_from(0)

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> KeyedBatches:
        draws = _draw(self._order(), cursor.epoch, cursor.place or 0)
        return KeyedBatches(draws, False, cursor, runner, self._shared, stopwatch)

    def write(self, cursor: Cursor) -> dict[str, Any]:
        state: dict[str, Any] = json.loads(
            self._order().write_state(cursor.epoch, cursor.place or 0)
        )
        return state

    def read(self, state: Mapping[str, Any]) -> Cursor:
        saved_state.check(state, "indices")
        return Cursor(*self._order().read_state(as_json(state)))

    def _order(self) -> _native.Order:
        return _native.Order(self._shared.desk, len(self._dataset))


def _draw(order: _native.Order, epoch: int, start: int) -> Iterator[Draw | End]:
    stride = order.stride
    for offset in range(start, start + stride * order.batches_from(start), stride):
        yield Draw(offset, order.indices(epoch, offset), offset)
    yield End(None)
