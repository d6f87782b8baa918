"""Runs a job on the pool's executors."""

import contextlib
import multiprocessing.util
import threading
import time
import weakref
from typing import Any, NoReturn

from feedline import _native
from feedline._batch import exceptions, packing
from feedline._batch.absence import Absence
from feedline._batch.job import Reply
from feedline._errors import Error, SnapshotError
from feedline._snapshot import snapshot
from feedline._snapshot.namesakes import Namesakes
from feedline._trainer import log
from feedline._trainer.placement import Placement
from feedline._trainer.python_jobs import interpreter
from feedline._trainer.python_jobs.executors import Executors
from feedline._trainer.python_jobs.inputs import Input
from feedline._trainer.python_jobs.runner import Answer, Describe, overdue

_EXIT_PRIORITY = 20  # Before multiprocessing's own, so that managers and queues still serve.
_POLL_SECONDS = 0.002
_STUCK_SECONDS = 2.0  # For an answer, once an executor has used what only a fork has.
_START_SECONDS = 60.0  # Executors' start does not count against a timeout, up to this long.


def _explain(absent: Absence | None, worker: str) -> str | None:
    return absent.explain(worker) if absent else None


def _unpack_error(packed: exceptions.Packed, namesakes: Namesakes, worker: str) -> BaseException:
    error = exceptions.unpack(packed, namesakes)
    if worker:
        error.add_note(f"{_explain(packed.absent, worker) or f'On {worker}'}.")
    return error


def _raise_unless_exiting(error: Error) -> NoReturn:
    """Jobs are closed as the program exits, under daemon threads that may still be reading."""
    if multiprocessing.util.is_exiting() and threading.current_thread().daemon:
        raise SystemExit from None
    raise error


class PoolRunner:
    """One snapshot's job. It is closed when nothing holds it, or as the process exits."""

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
        self.generators = taken.generators
        self.spare_inputs: list[Input] = []
        self._kept, self._has_copies = taken.kept, taken.has_copies
        self.shares_with_trainer = taken.shares_with_trainer
        self.differences = differences  # Between workers and this host; each is told once.
        self.python = python
        self.timeout = 0.0  # For each batch, unless it is 0.
        self.starts_every_lane = False  # Even if it is wound down first.
        self.lanes: weakref.WeakSet[_LaneQueue] = weakref.WeakSet()
        self.is_remote = desk.is_remote
        self.is_discarded = False
        job = _native.Job(desk, *python, [sealed for _, sealed in parts])
        self.executors = Executors(job, desk, differences)
        # Unlike atexit's, this also runs as a process of multiprocessing ends, and not in a fork.
        self._closing = multiprocessing.util.Finalize(
            self, self.executors.close, exitpriority=_EXIT_PRIORITY
        )

    def is_reusable_for(self, python: interpreter.Interpreter, digests: list[bytes]) -> bool:
        is_same = python == self.python and digests == [digest for digest, _ in self.parts]
        is_open = self.executors.job.is_ours() and not self.executors.is_closed
        return is_same and is_open and not self.is_discarded

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> "_PoolQueue":
        try:
            native = self.executors.job.queue(lanes)
        except Error as error:
            _raise_unless_exiting(error)
        if not lanes:
            return _PoolQueue(self, native, stopwatch)
        self.lanes.add(lane := _LaneQueue(self, native, stopwatch))
        return lane

    def discard(self) -> None:
        self.is_discarded = True

    def is_stale(self) -> bool:
        return self.is_discarded or self._has_copies or self.executors.is_closed

    def pids(self) -> list[int]:
        return list(self.executors.job.processes())

    def wind_down(self) -> None:
        if self.starts_every_lane and self.executors.job.is_ours():
            with contextlib.suppress(Error):
                self._await_starts()
        self.executors.see_off(dismisses_all=True)

    def close(self) -> None:
        self._closing()
        self.parts, self._kept, self.spare_inputs = [], [], []

    def _await_starts(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and not self.executors.is_closed:
            self.executors.relay()
            lanes = list(self.lanes)
            if self.executors.starts >= len(lanes) or not any(lane.is_awaited() for lane in lanes):
                return
            time.sleep(_POLL_SECONDS)


class _PoolQueue:
    def __init__(
        self, runner: PoolRunner, queue: _native.Queue, stopwatch: _native.Stopwatch
    ) -> None:
        self._runner = runner
        self._queue = queue
        self._stopwatch = stopwatch
        self._unanswered = 0

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        payload = self._runner.namesakes.dumps(task, introduce=True)
        if len(payload) > _native.MAX_PAYLOAD_BYTES:
            raise Error(
                f"a batch's keys, or a stream's state, take {len(payload)} bytes, and the limit is "
                f"{_native.MAX_PAYLOAD_BYTES}; keep the data in the dataset, and refer to it"
            )
        try:
            if given is None:
                self._queue.supply(payload, batches)
            else:
                self._queue.supply_with_input(payload, given.slot, given.used)
        except Error as error:
            _raise_unless_exiting(error)
        self._unanswered += 1

    def peek(self, describe: Describe | None) -> Answer | str | None:
        try:
            while (result := self._queue.peek(describe is not None)) is None:
                if describe is None:
                    return None
                self.attend(describe)
            self._runner.executors.relay()
        except Error as error:
            if describe is None and multiprocessing.util.is_exiting():
                return None  # A destructor may be asking.
            _raise_unless_exiting(error)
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
        runner, executors = self._runner, self._runner.executors
        try:
            executors.relay()
        except Error as error:
            _raise_unless_exiting(error)
        is_stalled, waited = self._stopwatch.is_stalled(), self._stopwatch.stalled_seconds()
        if executors.needs_fork and waited > _STUCK_SECONDS:
            raise SnapshotError(executors.needs_fork)
        if is_stalled:
            log.warn(self._explain_wait(f"still waiting after {waited:.0f} s", describe))
        if executors.started_at is None:
            waited -= _START_SECONDS
        else:
            waited = min(waited, time.monotonic() - executors.started_at)
        if 0 < runner.timeout < waited:
            raise overdue(runner.timeout, self._explain_wait("It was waiting", describe))

    def pid(self) -> int | None:
        return None

    def drop(self) -> None:
        self._queue.drop()
        self._unanswered -= 1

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


class _LaneQueue(_PoolQueue):
    def is_awaited(self) -> bool:
        return bool(self._unanswered) and self._queue.peek(False) is None

    def pid(self) -> int | None:
        job, is_coming = self._runner.executors.job, not self._runner.is_remote
        while True:
            for pid, lane in job.processes().items():
                if lane == self._queue.number:
                    return pid
            if not is_coming or not self._unanswered or self._runner.executors.is_closed:
                return None
            try:
                is_coming = self._queue.peek(True) is None
            except Error:
                return None  # It has been wound down, or the next peek() tells why not.

    def __del__(self) -> None:
        """Lanes of one pass end side by side, and the last to be dropped waits for them all."""
        runner = self._runner
        del self._queue
        if not any(
            lane is not self and lane._stopwatch is self._stopwatch for lane in runner.lanes
        ):
            runner.executors.see_off(dismisses_all=False)
