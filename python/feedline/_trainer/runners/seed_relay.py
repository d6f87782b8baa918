"""Gives all executors the seeds that worker_init_fn fixes in the first of them.

Any executor may make any batch, so seeds that depend on the worker's number would leave the draws
to chance. A job's first task therefore goes alone, and only asks for the seeds.
"""

import collections
from collections.abc import Iterator
from typing import Any

from feedline import _native
from feedline._batch.job import Job
from feedline._batch.keyed_task import KeyedTask
from feedline._batch.seeder import Fixed
from feedline._errors import Error
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.runner import Answer, Describe, Queue, Runner, WrappingRunner


def relayed(runner: Runner, job: Job, last: Runner | None = None) -> Runner:
    """`last` is what it gave for the epoch before."""
    if job.roots["worker_init_fn"] is None or job.has_lanes:
        return runner
    return last if isinstance(last, _Relay) and last.runner is runner else _Relay(runner, job)


class _Relay(WrappingRunner):
    def __init__(self, runner: Runner, job: Job) -> None:
        super().__init__(runner)
        self.runner = runner
        self.fixed: Fixed | None = None
        self.question: Queue | None = None
        self._keeps_executors = not job.is_routed

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> Queue:
        return _Queue(self, stopwatch)

    def ask(self, epoch: int, stopwatch: _native.Stopwatch) -> None:
        if self.question is None:
            self.question = self.runner.queue(stopwatch)
            self.question.supply(KeyedTask(epoch, []), 1)

    def learn(self, describe: Describe | None) -> Fixed | None:
        """If the question fails, the tasks will too, and say why."""
        if self.question is not None:
            if (answer := self.question.peek(describe and (lambda _: "worker_init_fn"))) is None:
                return None
            result = [] if isinstance(answer, str) else answer.reply.results
            self.fixed, self.question = result[0].value if result else {}, None
            if self.fixed and self._keeps_executors:
                self.runner.discard()  # In the next epoch it may choose others, as from the clock.
        return self.fixed

    def wind_down(self) -> None:
        self.question = None
        super().wind_down()


class _Queue(Queue):
    def __init__(self, relay: _Relay, stopwatch: _native.Stopwatch) -> None:
        self._relay = relay
        self._stopwatch = stopwatch
        self._queue: Queue | None = None
        self._held: list[tuple[Any, int]] = []
        self._refusals: collections.deque[str | None] = collections.deque()  # Of those once held.

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        if self._relay.fixed is None:
            self._relay.ask(task.epoch, self._stopwatch)
        if self._relay.fixed is None or self._held:
            self._held.append((task, batches))
        else:
            self._send(task, batches)

    def peek(self, describe: Describe | None) -> Answer | str | None:
        if self._held and self._relay.learn(describe) is None:
            return None
        while self._held:
            try:
                self._send(*self._held.pop(0))
                self._refusals.append(None)
            except Error as error:
                self._refusals.append(str(error))
        return (self._refusals and self._refusals[0]) or self._open().peek(describe)

    def attend(self, describe: Describe) -> None:
        (self._relay.question or self._open()).attend(describe)

    def arrived(self) -> Iterator[Answer]:
        return iter(()) if self._held or any(self._refusals) else self._open().arrived()

    def drop(self) -> None:
        if not self._refusals or self._refusals.popleft() is None:
            self._open().drop()

    def _open(self) -> Queue:
        self._queue = self._queue or self._relay.runner.queue(self._stopwatch)
        return self._queue

    def _send(self, task: Any, batches: int) -> None:
        self._open().supply(task._replace(fixed_seeds=self._relay.fixed), batches)
