"""Starts the next batches on their way, if they have come, while the trainer uses the last."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from feedline import _native
from feedline._batch.packing import Unpacker
from feedline._batch.slot_arrays import Packed
from feedline._trainer.delivery.epoch import Batches, Ready


class Prefetcher(Batches):
    """It only looks at them, so samplers and saved state are as they would be without it."""

    def __init__(
        self,
        batches: Batches,
        context: _native.LoaderContext,
        start: Callable[[Unpacker, Packed], Callable[[], Any]] = Unpacker.start,
        depth: int = _native.BATCHES_AHEAD,
    ) -> None:
        self._batches = batches
        self._context = context
        self._start, self._depth = start, depth
        self._staged = 0
        self._error: Exception | None = None  # Met in looking ahead.

    def __del__(self) -> None:
        self._count(0)

    def peek(self, wait: bool = True) -> Ready | None:
        if self._error is not None:
            error, self._error = self._error, None
            raise error
        if (found := self._batches.peek(wait)) is not None:
            self._begin(*found)
        return found

    def advance(self) -> None:
        self._batches.advance()
        try:
            self._batches.peek(wait=False)
            upcoming = itertools.islice(self._batches.upcoming(), self._depth)
            self._count(sum(itertools.starmap(self._begin, upcoming)))
        except Exception as error:
            self._error = error

    def _begin(self, result: Any, unpacker: Unpacker | None) -> bool:
        if result.samples is None or unpacker is None:
            return False
        if id(result.value) not in unpacker.started:
            # One that cannot start is tried again as it is taken, and then raises in its place.
            with contextlib.suppress(Exception):
                unpacker.started[id(result.value)] = self._start(unpacker, result.value)
        return id(result.value) in unpacker.started

    def _count(self, staged: int) -> None:
        self._context.count_staged(staged - self._staged)
        self._staged = staged
