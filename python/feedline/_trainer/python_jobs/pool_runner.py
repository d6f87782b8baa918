"""Runs a job on the pool's executors."""

import logging
import pickle
import sys
import time
import weakref
from typing import Any

from feedline import _native
from feedline._batch import exceptions, packing
from feedline._batch.absence import Absence
from feedline._batch.job import Reply
from feedline._errors import Error
from feedline._snapshot import snapshot
from feedline._snapshot.namesakes import Namesakes
from feedline._trainer import log
from feedline._trainer.placement import Placement
from feedline._trainer.python_jobs import interpreter
from feedline._trainer.python_jobs.inputs import Input
from feedline._trainer.python_jobs.runner import Answer, Describe, Overdue

_WIND_DOWN_SECONDS = 5.0
_START_SECONDS = 60.0  # Executors' start does not count against a timeout, up to this long.


def _explain(absent: Absence | None, worker: str) -> str | None:
    return absent.explain(worker) if absent else None


def _unpack_error(packed: exceptions.Packed, namesakes: Namesakes, worker: str) -> BaseException:
    error = exceptions.unpack(packed, namesakes)
    if worker:
        error.add_note(f"{_explain(packed.absent, worker) or f'On {worker}'}.")
    return error


class PoolRunner:
    """One snapshot's job. It is closed when neither the loader nor an iterator holds it."""

    def __init__(
        self,
        desk: _native.Desk,
        place: Placement,
        python: interpreter.Interpreter,
        parts: list[tuple[bytes, _native.Sealed]],
        taken: snapshot.Snapshot,
        differences: set[str],
    ) -> None:
        self.place = place
        self.parts = parts
        self.namesakes = taken.namesakes
        self.spare_inputs: list[Input] = []
        self._kept, self._has_copies = taken.kept, taken.has_copies
        self.shares_with_trainer = taken.shares_with_trainer
        self.differences = differences  # Between workers and this host; each is told once.
        self._desk = desk
        self.python = python
        self.timeout = 0.0  # For each batch, unless it is 0.
        self.started_at: float | None = None  # The newest executor.
        self._queues: weakref.WeakSet[_PoolQueue] = weakref.WeakSet()
        self.is_discarded = False
        self._job = _native.Job(desk, *python, [sealed for _, sealed in parts])

    def is_reusable_for(self, python: interpreter.Interpreter, digests: list[bytes]) -> bool:
        is_same = python == self.python and digests == [digest for digest, _ in self.parts]
        return is_same and self._job.is_ours() and not self.is_discarded

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> "_PoolQueue":
        self._queues.add(queue := _PoolQueue(self, self._job.queue(lanes), stopwatch))
        return queue

    def discard(self) -> None:
        self.is_discarded = True

    def is_stale(self) -> bool:
        return self.is_discarded or self._has_copies

    def wind_down(self) -> None:
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        while time.monotonic() < deadline:
            in_flight = sum(queue.withhold() for queue in self._queues)
            self.relay()
            if not in_flight or self.started_at is None:
                return
            time.sleep(0.001)

    def close(self) -> None:
        self._job.close()
        self.parts, self._kept, self.spare_inputs = [], [], []

    def relay(self) -> None:
        """Prints and logs what the executors have."""
        for notice in self._desk.take_notices():
            log.warn(notice)
        records, dropped = self._job.take_output()
        for kind, content in map(pickle.loads, records):
            if kind == "log":
                record = logging.makeLogRecord(content)
                if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
                    logger.handle(record)
            elif kind == "started":
                self.started_at = time.monotonic()
            elif kind == "difference":
                host, difference = content
                if difference not in self.differences:
                    self.differences.add(difference)
                    log.warn(f"a worker on {host} {difference}")
            elif (stream := getattr(sys, kind)) is not None:
                encoding = getattr(stream, "encoding", None) or "utf-8"
                text = content.decode(errors="replace").encode(encoding, "backslashreplace")
                stream.write(text.decode(encoding))
                stream.flush()
        if dropped:
            log.warn(f"executors printed or logged too much to hold, and {dropped} lines were lost")


class _PoolQueue:
    def __init__(
        self, runner: PoolRunner, queue: _native.Queue, stopwatch: _native.Stopwatch
    ) -> None:
        self._runner = runner
        self._queue = queue
        self._stopwatch = stopwatch

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        payload = self._runner.namesakes.dumps(task, introduce=True)
        if len(payload) > _native.MAX_PAYLOAD_BYTES:
            raise Error(
                f"a batch's keys, or a stream's state, take {len(payload)} bytes, and the limit is "
                f"{_native.MAX_PAYLOAD_BYTES}; keep the data in the dataset, and refer to it"
            )
        if given is None:
            self._queue.supply(payload, batches)
        else:
            self._queue.supply_with_input(payload, given.slot, given.used)

    def peek(self, describe: Describe | None) -> Answer | str | None:
        while (result := self._queue.peek(describe is not None)) is None:
            if describe is None:
                return None
            self.attend(describe)
        self._runner.relay()
        if isinstance(result, str):
            return result

        memory, slot, copy_limit, worker = result
        namesakes, place = self._runner.namesakes, self._runner.place
        reply: Reply = namesakes.loads(packing.read_trailer(memory))
        if reply.setup_error is not None:
            reply.setup_error = _unpack_error(reply.setup_error, namesakes, worker)
        for number, made in enumerate(reply.made):
            if made.error is not None:
                reply.made[number] = made._replace(
                    error=_unpack_error(made.error, namesakes, worker)
                )
            # What only the worker lacks is no bad sample, so on_error does not hide it.
            elif worker and made.losses and (story := _explain(made.losses.absent, worker)):
                reply.made[number] = made._replace(samples=None, error=Error(story), losses=None)
        return Answer(reply, packing.Unpacker(memory, copy_limit, namesakes, place, slot))

    def attend(self, describe: Describe) -> None:
        runner = self._runner
        runner.relay()
        is_stalled, waited = self._stopwatch.is_stalled(), self._stopwatch.stalled_seconds()
        if is_stalled:
            log.warn(self._explain_wait(f"still waiting after {waited:.0f} s", describe))
        if runner.started_at is None:
            waited -= _START_SECONDS
        else:
            waited = min(waited, time.monotonic() - runner.started_at)
        if 0 < runner.timeout < waited:
            start = f"DataLoader timed out after {runner.timeout} seconds of waiting"
            raise Overdue(self._explain_wait(start, describe))

    def withhold(self) -> int:
        return self._queue.withhold()

    def drop(self) -> None:
        self._queue.drop()

    def _explain_wait(self, start: str, describe: Describe) -> str:
        if isinstance(holdup := self._queue.inspect(), str):
            return f"{start}: {holdup}"
        doing, step, stack, worker = holdup or (None, None, "", "")
        subject = describe(step if doing is _native.Doing.this_task else None)
        story = {
            _native.Doing.this_task: "its executor is at",
            _native.Doing.another_task: "executors are busy with other batches, one of them at",
            _native.Doing.starting: "executors are still starting, at",
        }
        return (
            f"{start} for {subject}; "
            + (f"on {worker}, " if worker else "")
            + (
                f"{story[doing]}:\n{stack.rstrip()}"
                if doing is not None and stack
                else "no executor answers, so check that no feedline process is stopped"
            )
        )
