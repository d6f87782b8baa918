"""One iterator's or one lane's tasks on a pool."""

import collections
import contextlib
import functools
import itertools
import multiprocessing.util
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

from feedline import _native
from feedline._batch import packing
from feedline._batch.job import FirstTask
from feedline._errors import Error, SnapshotError
from feedline._trainer.runners import replies, waiting
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.replies import RawResult
from feedline._trainer.runners.runner import Answer, Describe, Queue

_STUCK_SECONDS = 2.0  # For an answer, once an executor has used what only a fork has.


def raise_unless_exiting(error: Error) -> NoReturn:
    """Jobs are closed as the program exits, under daemon threads that may still be reading."""
    if multiprocessing.util.is_exiting() and threading.current_thread().daemon:
        raise SystemExit from None
    raise error


class PoolQueue(Queue):
    _UNPACKER = packing.Unpacker

    def __init__(
        self,
        runner: Any,
        queue: _native.Queue,
        stopwatch: _native.Stopwatch,
        job_fields: dict[str, Any] | None = None,
    ) -> None:
        self._job_fields = job_fields
        self.stopwatch = stopwatch
        self._runner = runner
        self._queue = queue
        self._unanswered = 0
        self._answers: collections.deque[Answer | str] = collections.deque()  # That have been read.

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        try:
            self._send(task, batches, given)
        except Error as error:
            raise_unless_exiting(error)
        self._unanswered += 1

    def peek(self, describe: Describe | None) -> Answer | str | None:
        try:
            while not self._answers and not self._receive(describe is not None):
                if describe is None:
                    return None
                self.attend(describe)
            self._relay()
        except Error as error:
            if describe is None and multiprocessing.util.is_exiting():
                return None  # A destructor may be asking.
            raise_unless_exiting(error)
        return self._answers[0]

    def arrived(self) -> Iterator[Answer]:
        with contextlib.suppress(Exception):  # peek() meets it again.
            for number in itertools.count():
                if number == len(self._answers) and not self._receive(False):
                    return
                if isinstance(answer := self._answers[number], str):
                    return
                yield answer

    def attend(self, describe: Describe) -> None:
        executors = self._runner.executors
        try:
            self._relay()
        except Error as error:
            raise_unless_exiting(error)
        if executors.needs_fork and self.stopwatch.stalled_seconds() > _STUCK_SECONDS:
            raise SnapshotError(executors.needs_fork)
        explain = functools.partial(self._queue.explain_wait, describe)
        waiting.check(self.stopwatch, self._runner.timeout, executors.started_at, explain)

    def drop(self) -> None:
        self._queue.drop()
        self._answers.popleft()
        self._unanswered -= 1

    def _relay(self) -> None:
        if self._runner.executors is not None:
            self._runner.executors.relay()

    def _send(self, task: Any, batches: int, given: Input | None) -> None:
        if self._job_fields:
            task = FirstTask(self._job_fields, task)
        payload = self._runner.class_table.dumps(task, introduce=True)
        if len(payload) > _native.MAX_PAYLOAD_BYTES:
            raise Error(
                f"a batch's keys, or a stream's state, take {len(payload)} bytes, and the limit is "
                f"{_native.MAX_PAYLOAD_BYTES}; keep the data in the dataset, and refer to it"
            )
        if given is None:
            self._queue.supply(payload, batches)
        else:
            self._queue.supply_with_input(payload, given.slot, given.used)

    def _receive(self, wait: bool) -> bool:
        if (fields := self._queue.peek(len(self._answers), wait)) is not None:
            self._answers.append(self._read(tuple.__new__(RawResult, fields)))
        return fields is not None

    def _read(self, raw: RawResult) -> Answer | str:
        if raw.error is not None:
            return str(raw.error)
        return Answer(replies.read_raw(raw, self._runner.class_table), self._unpacker(raw))

    def _unpacker(self, raw: RawResult) -> packing.Unpacker:
        runner = self._runner
        return self._UNPACKER(
            raw.memory, raw.copy_limit, runner.class_table, runner.place, raw.slot
        )


class LaneQueue(PoolQueue):
    def _send(self, task: Any, batches: int, given: Input | None) -> None:
        super()._send(task, batches, given)
        self._job_fields = None  # Its executor has them.

    def is_awaited(self) -> bool:
        return bool(self._unanswered) and self._queue.peek(0, False) is None

    def pid(self) -> int | None:
        executors, is_coming = self._runner.executors, not self._runner.is_remote
        while True:
            for pid, lane in executors.job.processes().items():
                if lane == self._queue.number:
                    return int(pid)
            if not is_coming or not self._unanswered or executors.is_closed:
                return None
            try:
                is_coming = self._queue.peek(0, True) is None
            except Error:
                return None  # It has been wound down, or the next peek() tells why not.

    def __del__(self) -> None:
        """Lanes of one pass end side by side, and the last to be dropped waits for them all."""
        runner = self._runner
        del self._queue
        if not any(lane is not self and lane.stopwatch is self.stopwatch for lane in runner.lanes):
            runner.executors.watch_exits(dismisses_all=False)
