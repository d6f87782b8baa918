"""Starts the next batch on its way, if it has come, while the trainer uses the last."""

import contextlib
from collections.abc import Callable
from typing import Any

from feedline import _native
from feedline._batch.job import Made
from feedline._batch.packing import Packed, Unpacker, Unpacks
from feedline._trainer.python_jobs.epoch import Batches

Start = Callable[[Any, Packed], Unpacks]


class Ahead:
    """It only looks at that batch, so samplers and saved state are as they would be without it."""

    def __init__(self, batches: Batches, desk: _native.Desk, start: Start = Unpacker.start) -> None:
        self._batches = batches
        self._desk = desk
        self._start = start
        self._next: tuple[Made, Unpacks | None] | None = None
        self._error: Exception | None = None  # Met in looking ahead.

    def __del__(self) -> None:
        self._forget()

    def peek(self, wait: bool = True) -> tuple[Made, Unpacks | None] | None:
        if self._error is not None:
            error, self._error = self._error, None
            raise error
        return self._next or self._look(wait)

    def advance(self) -> None:
        self._forget()
        self._batches.advance()
        try:
            self._look(wait=False)
        except Exception as error:
            self._error = error

    def _look(self, wait: bool) -> tuple[Made, Unpacks | None] | None:
        found = self._batches.peek(wait)
        if found is not None and found[0].samples is not None:
            # One that cannot start is tried again as it is taken, and then raises in its place.
            with contextlib.suppress(Exception):
                self._next = found[0], self._start(found[1], found[0].value)
                self._desk.count_staged(1)
        return self._next or found

    def _forget(self) -> None:
        if self._next is not None:
            self._next = None
            self._desk.count_staged(-1)
