"""Moves a routed job from executors to the framework's own kind of worker, if it turns out to need
something that cannot be carried.
"""

import collections
from collections.abc import Callable, Iterator
from typing import Any

from feedline import _native
from feedline._batch.results import Reply
from feedline._errors import SnapshotError
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.runner import Answer, Describe, Queue, Runner, WrappingRunner


class Fallback(WrappingRunner):
    def __init__(self, executors: Runner, open_other: Callable[[str], Runner]) -> None:
        """`open_other` is given the reason, and is called at most once."""
        super().__init__(executors)
        self._open_other = open_other

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> Queue:
        queue = self.runners[-1].queue(stopwatch, lanes)
        if len(self.runners) > 1:
            return queue
        return _Lane(self, queue) if lanes else _Unordered(self, queue, stopwatch)

    def other(self, reason: str) -> Runner:
        if len(self.runners) == 1:
            self.runners.append(self._open_other(reason))
        return self.runners[1]


class _Watched(Queue):
    def __init__(self, fallback: Fallback, queue: Queue) -> None:
        self._fallback, self._queue = fallback, queue
        self._stuck_on: str | None = None  # If an executor has told of its need, and not answered.

    def attend(self, describe: Describe) -> None:
        try:
            self._queue.attend(describe)
        except SnapshotError as error:
            self._stuck_on = str(error)

    def arrived(self) -> Iterator[Answer]:
        return self._queue.arrived()

    def pid(self) -> int | None:
        return self._queue.pid()

    def _look(self, describe: Describe | None) -> tuple[Answer | str | None, str | None]:
        """The executors' answer, and why it cannot be used, if it cannot."""
        try:
            answer = None if self._stuck_on else self._queue.peek(describe)
        except SnapshotError as error:
            answer, self._stuck_on = None, str(error)
        if not isinstance(answer, Answer):
            return answer, self._stuck_on
        failure = answer.reply.setup_error
        is_refused = isinstance(failure, SnapshotError)
        return answer, str(failure) if is_refused else answer.reply.needs_fork


class _Lane(_Watched):
    """It is lost, so its feed opens another, which first does again what this one has done.

    Only a lane that needs to is moved, since that repeats its samples' effects.
    """

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        self._queue.supply(task, batches, given)

    def peek(self, describe: Describe | None) -> Answer | str | None:
        answer, reason = self._look(describe)
        if reason is None:
            return answer
        self._fallback.other(reason)
        return Answer(Reply([], lane_lost={}, needs_fork=reason), None)

    def drop(self) -> None:
        self._queue.drop()


class _Unordered(_Watched):
    """Its tasks do not depend on each other, so what executors have made is kept."""

    def __init__(self, fallback: Fallback, queue: Queue, stopwatch: _native.Stopwatch) -> None:
        super().__init__(fallback, queue)
        self._stopwatch = stopwatch
        self._tasks: collections.deque[tuple[Any, int]] = collections.deque()  # With executors.
        self._has_moved = False
        # For each task that executors had, its answer, or None if it has moved.
        self._settled: collections.deque[Answer | str | None] = collections.deque()
        self._to_move: list[tuple[Any, int]] = []
        self._reason: str | None = None

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        self._queue.supply(task, batches)
        if not self._has_moved:
            self._tasks.append((task, batches))

    def peek(self, describe: Describe | None) -> Answer | str | None:
        while not self._has_moved:
            answer, reason = self._look(describe)
            if reason is None and (answer is None or self._reason is None):
                return answer
            self._settle(answer, reason)
        result = self._settled[0] if self._settled else None
        return result or self._queue.peek(describe)

    def drop(self) -> None:
        if not self._has_moved:
            self._tasks.popleft()
        if not self._settled or self._settled.popleft() is None:
            self._queue.drop()

    def _settle(self, answer: Answer | str | None, reason: str | None) -> None:
        task = self._tasks.popleft()
        self._reason = self._reason or reason
        self._settled.append(None if reason else answer)
        if reason:
            self._to_move.append(task)
        if not self._stuck_on:
            self._queue.drop()
        if not self._tasks and self._reason:
            self._queue = self._fallback.other(self._reason).queue(self._stopwatch)
            self._has_moved = True
            while self._to_move:
                self._queue.supply(*self._to_move.pop(0))
