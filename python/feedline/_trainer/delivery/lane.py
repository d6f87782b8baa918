"""A lane: batches that one executor makes in order, so each may depend on those before it."""

import collections
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from feedline import _native
from feedline._trainer.delivery.epoch import Ready, batches_in
from feedline._trainer.runners.runner import Queue, Runner

_POLL_SECONDS = 0.0005
_SLICE_SECONDS = 0.1


class Lane:
    def __init__(
        self,
        number: int,
        lanes: int,
        runner: Runner,
        context: _native.LoaderContext,
        stopwatch: _native.Stopwatch,
    ) -> None:
        self.number = number
        self.queue: Queue | None = None
        self._lanes = lanes
        self._runner = runner
        self._context = context
        self._stopwatch = stopwatch
        self._ready: collections.deque[Ready] = collections.deque()
        self._is_new = True  # Its queue has yet to answer.

    def peek(self, wait: bool) -> Ready | None:
        raise NotImplementedError

    def describe(self, step: int | None) -> str:
        raise NotImplementedError

    def upcoming(self) -> Iterator[Ready]:
        yield from self._ready
        if self.queue is not None:
            yield from batches_in(self.queue.arrived())

    def close(self) -> None:
        """Ends its executor, and abandons what was asked for."""
        self.queue = None
        self._ready.clear()

    def retire(self) -> None:
        """Also lets go of the job. Only where it had got to may be read afterwards."""
        self.close()
        vars(self).pop("_runner", None)


_Lane = TypeVar("_Lane", bound=Lane)


def first_ready(lanes: Sequence[_Lane], wait: bool) -> tuple[_Lane, Ready] | None:
    """Whichever has a batch. A stall is put down to the first."""
    attended = time.monotonic()
    while True:
        for lane in lanes:
            if found := lane.peek(wait and len(lanes) == 1):
                return lane, found
        if not wait:
            return None
        time.sleep(_POLL_SECONDS)
        if lanes[0].queue is not None and time.monotonic() > attended + _SLICE_SECONDS:
            attended = time.monotonic()
            lanes[0].queue.attend(lanes[0].describe)


def in_turn(turns: Iterator[Iterator[Ready]]) -> Iterator[Ready]:
    """One batch from each, until one has none."""
    return iter(lambda: next(next(turns, iter(())), None), None)
