"""Runs a job in forks of the trainer, as torch and Keras do.

A worker's death is an error, as it is there: what only a fork has, such as the place in a socket
or a shared file, could not be put back for another.
"""

import collections
import contextlib
import dataclasses
import multiprocessing
import multiprocessing.util
import os
import select
import signal
import socket
import sys
import time
import types
from collections.abc import Callable, Iterable
from typing import Any

from feedline import _forked_worker, _native
from feedline._batch import packing
from feedline._batch.arena import Array
from feedline._batch.job import DatasetJob
from feedline._batch.maker import NO_STEP
from feedline._batch.results import Reply
from feedline._errors import WorkerDied
from feedline._forked_worker import Cell, Work
from feedline._snapshot.class_table import ClassTable
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners import replies, waiting
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.runner import Answer, Describe, Queue, Runner

_SLICE_MILLISECONDS = 100
_MOST_SENT = 32  # To one worker and unanswered, so that its socket never fills.
_EXIT_PRIORITY = 20  # Before multiprocessing terminates its daemons.


@dataclasses.dataclass
class _Task:
    payload: bytes
    result: Array | None = None


class _Worker:
    def __init__(self, work: Work, executor_number: int) -> None:
        self.cell = Cell()
        self.link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.link.setblocking(True)
        theirs.setblocking(True)
        self.unsent: collections.deque[_Task] = collections.deque()
        self.started_at = time.monotonic()
        self.step = NO_STEP, self.started_at  # The last that was seen, and since when.
        self.fault: str | None = None  # Why the trainer has killed it.
        self._sent: collections.deque[_Task] = collections.deque()
        self.process = multiprocessing.get_context("fork").Process(
            target=_forked_worker.serve,
            args=(theirs, self.cell, work, executor_number, os.getpid()),
            daemon=True,
        )
        with theirs:
            self.process.start()

    def exchange(self, milliseconds: int = 0) -> bool:
        """Takes the results that have come, and sends more tasks. False once it has died."""
        is_alive = self.process.is_alive()
        readable = select.poll()
        readable.register(self.link, select.POLLIN)
        self.send()
        while self._sent and readable.poll(milliseconds):
            if (result := _forked_worker.receive(self.link)) is None:
                self.process.join(_native.GRACE_SECONDS)
                return False
            self._sent.popleft().result, milliseconds = result, 0
            self.step = NO_STEP, time.monotonic()
        return is_alive

    def send(self) -> None:
        while self.unsent and len(self._sent) < _MOST_SENT:
            with contextlib.suppress(ConnectionError):  # Its death is found by the next look.
                _forked_worker.send(self.link, self.unsent[0].payload)
            self._sent.append(self.unsent.popleft())

    def dismiss(self) -> None:
        self.cell.dismiss()
        with contextlib.suppress(OSError):
            self.link.shutdown(socket.SHUT_RDWR)  # Later forks hold this end too.


def _end(workers: list[_Worker]) -> None:
    """Each finishes the task that it has begun, and cleans up."""
    leaving, deadline = workers.copy(), time.monotonic() + _native.GRACE_SECONDS
    workers.clear()
    for worker in leaving:
        worker.dismiss()
    for worker in leaving:
        worker.process.join(max(deadline - time.monotonic(), 0))
        if worker.process.is_alive():
            worker.process.kill()
            worker.process.join()
        worker.link.close()


class _Inherited(ClassTable):
    """A fork has all of the trainer's classes, and the functions of its script."""

    def __init__(self, known: ClassTable) -> None:
        """Tasks that were written for executors, with the `known` table, can be read too."""
        super().__init__()
        code: dict[int, Any] = {}
        unseen: list[type] = [object]
        kind: type
        while unseen:
            for kind in type.__subclasses__(unseen.pop()):
                if id(kind) not in code:
                    code[id(kind)] = kind
                    unseen.append(kind)
        variables = vars(sys.modules["__main__"]).copy().values()
        code |= {id(each): each for each in variables if type(each) is types.FunctionType}
        self._by_number = code | known._by_number
        self._numbers = {number: number for number in code}


class ForkRunner(Runner):
    shares_with_trainer = True  # For all that is known.

    def __init__(
        self,
        job: DatasetJob,
        generators: list[Any],
        class_table: ClassTable,
        rewind: Callable[[], None],
        place: Placement,
        timeouts: tuple[float, float | None],
    ) -> None:
        """`timeouts` are for a batch, unless that is 0, and for a sample."""
        self.class_table = _Inherited(class_table)
        self.place = place
        self.timeout, self.sample_timeout = timeouts
        self._work = Work(job, generators, self.class_table, rewind)
        self._workers: list[_Worker] = []  # All that have not been reaped.
        self._shared: list[_Worker] = []  # Those that belong to no lane.
        self._is_discarded = False
        self._pid = os.getpid()
        multiprocessing.util.Finalize(self, _end, [self._workers], exitpriority=_EXIT_PRIORITY)

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> "_ForkQueue":
        if lanes:
            queue = _ForkQueue(self, own := self._start([0]), stopwatch)
            multiprocessing.util.Finalize(queue, _leave, [self._workers, *own])
            return queue
        self._shared = self._shared or self._start(range(self._work.job.num_workers))
        return _ForkQueue(self, self._shared, stopwatch)

    def discard(self) -> None:
        self._is_discarded = True

    def is_stale(self) -> bool:
        return self._is_discarded

    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._workers if worker.process.pid]

    def wind_down(self) -> None:
        if self._pid == os.getpid():
            self._shared = []
            _end(self._workers)

    def _start(self, numbers: Iterable[int]) -> list[_Worker]:
        known = len(self._workers)
        for executor_number in numbers:
            self._workers.append(_Worker(self._work, executor_number))
        return self._workers[known:]


def _leave(workers: list[_Worker], worker: _Worker) -> None:
    """Lanes end side by side, and the last to be dropped waits for them all."""
    worker.dismiss()
    if all(each.cell.is_dismissed() for each in workers):
        _end(workers)


class _ForkQueue(Queue):
    def __init__(
        self, runner: ForkRunner, workers: list[_Worker], stopwatch: _native.Stopwatch
    ) -> None:
        self._runner = runner
        self._workers = workers
        self._stopwatch = stopwatch
        self._tasks: collections.deque[tuple[_Worker, _Task]] = collections.deque()
        self._supplied = 0

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        unanswered = _Task(self._runner.class_table.dumps(task, introduce=True))
        worker = self._workers[self._supplied % len(self._workers)]
        self._supplied += 1
        self._tasks.append((worker, unanswered))
        if not worker.cell.is_dismissed():
            worker.unsent.append(unanswered)
            worker.send()

    def peek(self, describe: Describe | None) -> Answer | None:
        worker, task = self._tasks[0]
        while task.result is None:
            wait = 0 if describe is None else _SLICE_MILLISECONDS
            is_alive = not worker.cell.is_dismissed() and worker.exchange(wait)
            if task.result is not None:
                break
            if not is_alive:
                return Answer(Reply([], setup_error=_death(worker)), None)
            if describe is None:
                return None
            self.attend(describe)
        return self._read(task.result)

    def attend(self, describe: Describe) -> None:
        worker, runner, now = self._tasks[0][0], self._runner, time.monotonic()
        step, samples = map(int, worker.cell.progress())
        if step != worker.step[0]:
            worker.step = step, now
        subject = describe(None if step == NO_STEP else step)
        limit = runner.sample_timeout
        if limit and step != NO_STEP and now - worker.step[1] > limit * samples:
            worker.fault = f"{subject} took longer than the sample_timeout of {limit:g} s"
            worker.process.kill()
        story = f" for {subject}, in the forked worker {worker.process.pid}"
        waiting.check(self._stopwatch, runner.timeout, worker.started_at, lambda: story)

    def pid(self) -> int | None:
        return self._workers[0].process.pid

    def drop(self) -> None:
        self._tasks.popleft()

    def _read(self, memory: Array) -> Answer:
        class_table = self._runner.class_table
        reply = replies.read(packing.read_trailer(memory), class_table)
        copy_limit = len(memory) // 64
        return Answer(reply, packing.Unpacker(memory, copy_limit, class_table, self._runner.place))


def _death(worker: _Worker) -> WorkerDied:
    code = worker.process.exitcode or 0
    cause = worker.fault or (
        f"it got the signal {signal.strsignal(-code)!r}" if code < 0 else f"its status was {code}"
    )
    return WorkerDied(
        f"DataLoader worker (pid(s) {worker.process.pid}) exited unexpectedly: {cause}. A forked "
        "worker is not replaced, as an executor is; the log says why this loader forks"
    )
