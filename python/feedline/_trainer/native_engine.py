"""Runs a native source. The C++ engine does all but wrap the arrays."""

import contextlib
import functools
import json
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from feedline import _native, sources
from feedline._batch import host_arrays
from feedline._trainer import log, placement
from feedline._trainer.stages.pipeline import Mark, Pass


def is_native(dataset: Any) -> bool:
    """False for a source with Python callables, or a subclass that loads in its own way."""
    is_source = all(
        getattr(type(dataset), name, None) is getattr(sources.ImageList, name)
        for name in ("__getitem__", "__len__")
    )
    return is_source and not dataset._callables


def as_json(state: Mapping[str, Any]) -> str:
    """Other libraries add keys of their own to a saved state, with any kind of value."""
    return json.dumps(dict(state), default=repr, skipkeys=True)


class NativeEngine:
    def __init__(
        self,
        source: sources.ImageList,
        options: _native.Options,
        place: placement.Placement,
        batched: bool,
    ) -> None:
        self._type_name = source._type_name()
        if self._type_name and type(place) in (placement.Placement, placement.NumpyOnHost):
            host_arrays.require_numpy_type(self._type_name)
        self._place = place
        self._batched = batched
        self._engine = _native.Engine(source._source, options, log.warn)
        self._is_staged = False  # Whether the C++ stager puts batches on the device.
        self.desk = self._engine.desk()
        self._order = _native.Order(self.desk, len(source))

    def __len__(self) -> int:
        return len(self._engine)

    def start_pass(self) -> Pass:
        memory = self._place.device_memory
        if not self._is_staged and memory is not None and memory.can_copy():
            self._engine.stage_on(memory.device.index, memory)
            self._is_staged = True
        native = self._engine.start_pass()
        batches = _Epoch(native, self._place, self._type_name, self._batched, self._is_staged)
        return Pass(batches, native.stopwatch(), functools.partial(_mark, self._order, native))

    def set_epoch(self, epoch: int) -> None:
        self._engine.set_epoch(epoch)

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = json.loads(self._engine.state())
        return state

    def load_state(self, state: Mapping[str, Any], is_repeated: bool = False) -> None:
        self._engine.load_state(as_json(state))

    def stats(self) -> dict[str, float]:
        return self._engine.stats()

    def report(self) -> str:
        return self._engine.report()

    def close(self) -> None:
        self._engine.close()


def _mark(order: _native.Order, native: _native.Pass) -> Mark:
    epoch, offset = native.position()
    return Mark(epoch, offset, lambda: json.loads(order.write_state(epoch, offset)))


class _Epoch(Iterator[tuple[Any, Any]]):
    """Not a generator, so that it goes on after raising a batch's error."""

    def __init__(
        self,
        native: _native.Pass,
        place: placement.Placement,
        type_name: str | None,
        batched: bool,
        is_staged: bool,
    ) -> None:
        self._pass = native
        self._place = place
        self._type_name = type_name
        self._batched = batched
        self._is_staged = is_staged
        self._lock = threading.Lock()
        self._looks_ahead = place.is_sent and place.device_memory is None
        self._ahead: tuple[Any, Any] | None = None  # The next batch, on its way to the device.

    def __next__(self) -> tuple[Any, Any]:
        with self._lock:
            batch, self._ahead = self._ahead, None
            if (arrays := self._pass.next(self._place.stream())) is None:
                raise StopIteration
            batch = batch or self._convert(*arrays)
            if self._looks_ahead:
                # One that cannot start is tried again as it is taken, and then raises in its place.
                with contextlib.suppress(Exception):
                    if upcoming := self._pass.glimpse():
                        self._ahead = self._convert(*upcoming)
            return batch

    def _convert(self, images: Any, labels: Any) -> tuple[Any, Any]:
        if not self._is_staged:
            images = self._place.convert("numpy", images, self._type_name)
            labels = self._place.convert("numpy", labels, None)
        return (images, labels) if self._batched else (images[0], labels[0])
