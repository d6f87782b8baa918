"""The iterator over a Python job's epoch, and what it needs from each kind of order."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from feedline import _native
from feedline._batch.job import MAX_FAILURES_IN_A_ROW, Made
from feedline._batch.maker import too_many_failures
from feedline._batch.packing import Unpacks
from feedline._errors import Error
from feedline._trainer import log
from feedline._trainer.one_reader import OneReader
from feedline._trainer.python_jobs.diagnosis import Diagnosis
from feedline._trainer.python_jobs.runner import Answer, Runner


@dataclasses.dataclass
class Cursor:
    """A place in the run. `place` is the order's own, and None at an epoch's start."""

    epoch: int
    place: Any = None
    # Brings it up to date, if the epoch may have ended unnoticed.
    refresh: Callable[[], object] = lambda: None


@dataclasses.dataclass
class Shared:
    """What a loader's epochs have in common."""

    desk: _native.Desk
    diagnosis: Diagnosis
    on_error: str
    failures_in_a_row: int = 0
    is_closed: bool = False

    def require_open(self) -> None:
        if self.is_closed:
            raise Error("the loader is closed")

    def accept(self, answer: Answer, runner: Runner) -> None:
        """Raises if the job could not start."""
        self.diagnosis.add(answer.reply.effort)
        if answer.reply.setup_error is not None:
            runner.discard()
            raise answer.reply.setup_error


class Batches(Protocol):
    """One epoch's batches. It moves its cursor."""

    def peek(self, wait: bool = True) -> tuple[Made, Unpacks | None] | None:
        """The next one. None at the end, or if it has not come and is not waited for."""

    def advance(self) -> None: ...


class Plan(Protocol):
    """One kind of order."""

    def __len__(self) -> int: ...

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> Batches: ...

    def position(self, place: Any) -> int:
        """A number for a cursor's place, which no other place in the epoch has."""

    def write(self, cursor: Cursor) -> dict[str, Any]: ...

    def read(self, state: Mapping[str, Any]) -> Cursor: ...


class Epoch(OneReader):
    def __init__(self, batches: Batches, shared: Shared, stopwatch: _native.Stopwatch) -> None:
        super().__init__()
        self._batches: Batches | None = batches
        self._shared = shared
        self._stopwatch = stopwatch

    def _next(self) -> Any:
        samples = None
        self._stopwatch.start()
        try:
            while samples is None:
                samples, batch = self._take()
            return batch
        finally:
            self._stopwatch.stop(samples or 0)

    def _take(self) -> tuple[int | None, Any]:
        if self._batches is None:
            raise StopIteration
        self._shared.require_open()
        if (found := self._batches.peek()) is None:
            self._batches = None
            raise StopIteration
        made, unpacker = found
        try:
            batch = unpacker.unpack(made.value) if made.samples is not None and unpacker else None
        except Exception as failure:
            made, batch = made._replace(samples=None, error=failure), None
        self._batches.advance()
        if made.losses or made.error is not None or self._shared.failures_in_a_row:
            self._account_for(made)
        return made.samples, batch

    def _account_for(self, made: Made) -> None:
        """Counts and logs what the batch met, and raises if it has an error."""
        shared, losses = self._shared, made.losses
        in_a_row, shared.failures_in_a_row = shared.failures_in_a_row, 0
        if losses:
            shared.desk.count_losses(losses.count)
            verb = "skipped" if shared.on_error == "skip" else "replaced"
            for _, story in losses.listed:
                log.warn(f"{verb} {story}")
            if unlisted := losses.count - len(losses.listed):
                log.warn(f"{verb} {unlisted} more samples of the same batch")
        if made.error is not None:
            if not losses:
                shared.desk.count_error()
            raise made.error
        if losses:
            in_a_row += losses.leading
            if in_a_row >= MAX_FAILURES_IN_A_ROW:
                raise too_many_failures(losses)
            shared.failures_in_a_row = losses.trailing if made.samples else in_a_row
