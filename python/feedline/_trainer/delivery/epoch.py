"""The iterator over an epoch, whatever its source, and what it needs from each kind of order."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from feedline import _native
from feedline._batch.packing import Unpacker
from feedline._batch.results import BatchResult
from feedline._errors import SampleError
from feedline._trainer import log
from feedline._trainer.delivery.locked_iterator import LockedIterator
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners.runner import Answer, Runner

Ready = tuple[BatchResult, Unpacker | None]


@dataclasses.dataclass
class Cursor:
    """A place in the run. `place` is the order's own, and None at an epoch's start."""

    epoch: int
    place: Any = None
    # Brings it up to date, if the epoch may have ended unnoticed.
    refresh: Callable[[], object] = lambda: None


class ResumePoint(NamedTuple):
    """A place between two batches."""

    epoch: int
    position: int  # The same in a resumed run.
    state: Callable[[], Any]


class OpenEpoch(NamedTuple):
    """An epoch's batches as collation leaves them."""

    batches: Iterator[Any]
    stopwatch: _native.Stopwatch
    resume_point: Callable[[], ResumePoint]  # Before its next batch.


class Batches:
    """One epoch's batches. It moves its cursor."""

    def peek(self, wait: bool = True) -> Ready | None:
        """The next one. None at the end, or if it has not come and is not waited for."""
        raise NotImplementedError

    def advance(self) -> None:
        raise NotImplementedError

    def upcoming(self) -> Iterator[Ready]:
        """The next ones, as far as they have come. After a peek(), it changes nothing."""
        return iter([found] if (found := self.peek(wait=False)) else [])


def batches_in(answers: Iterator[Answer]) -> Iterator[Ready]:
    return ((result, answer.unpacker) for answer in answers for result in answer.reply.results)


def accept(answer: Answer, runner: Runner, context: _native.LoaderContext) -> None:
    """Raises if the job could not start."""
    context.count_task(*answer.reply.cost)
    if answer.reply.setup_error is not None:
        runner.discard()
        raise answer.reply.setup_error


class Epoch(LockedIterator):
    def __init__(
        self,
        batches: Batches,
        context: _native.LoaderContext,
        stopwatch: _native.Stopwatch,
        place: Placement,
    ) -> None:
        super().__init__()
        self._batches: Batches | None = batches
        self._context = context
        self._stopwatch = stopwatch
        self._place = place

    @property
    def has_ended(self) -> bool:
        return self._batches is None

    def _next(self) -> Any:
        if self._batches is None:
            raise StopIteration
        samples = None
        self._stopwatch.start()
        try:
            while samples is None:
                samples, batch = self._take(self._batches)
            return batch
        finally:
            self._stopwatch.stop(samples or 0, self._place.take_wait())

    def _take(self, batches: Batches) -> tuple[int | None, Any]:
        if (found := batches.peek()) is None:
            self._batches = None
            raise StopIteration
        (samples, value, error, losses, _), unpacker = found
        batch = None
        try:
            if samples is not None and unpacker is not None:
                batch = unpacker.unpack(value)
        except Exception as failure:
            if self._place.is_out_of_memory(failure):
                raise
            samples, error = None, failure
        batches.advance()
        record, keys, worker = losses or (b"", None, "")
        fault = self._context.account(record, samples or 0, error is not None, worker, log.warn)
        if keys is not None and isinstance(fault, SampleError):
            fault.index = keys[fault.index]
        if fault is not None or error is not None:
            raise error if fault is None else fault
        return samples, batch
