"""An epoch of a map-style dataset: draws keys ahead, and gives their batches in order."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline import _native
from feedline._batch.job import Made, Order
from feedline._batch.keyed import describe_step
from feedline._batch.packing import Unpacker
from feedline._errors import Error
from feedline._trainer.python_jobs.epoch import Cursor, Shared
from feedline._trainer.python_jobs.runner import Answer, Runner

AHEAD_PER_EXECUTOR = 16  # Batches, and the most that a user's sampler is read ahead.
FAR_AHEAD_PER_EXECUTOR = 192  # For other orders, when each task has many batches.
_TASKS_PER_EXECUTOR = 3
_REMEMBERED_KEYS = 64


class Draw(NamedTuple):
    position: int
    keys: list[Any]
    place: Any  # The cursor's, while this batch is the next.


class End(NamedTuple):
    place: Any  # The cursor's, at the start of the next epoch.
    error: Exception | None = None  # If the sampler broke off.


class Replacements:
    """A sampler may keep to a part of the dataset, so replacements come from what it draws."""

    def __init__(self) -> None:
        self._earlier: list[Any] = []

    def near(self, draw: Draw, following: Draw | None) -> list[list[Any]]:
        groups = [[*draw.keys, *(following.keys if following else ())], self._earlier]
        self._earlier = [*self._earlier, *draw.keys][-_REMEMBERED_KEYS:]
        return groups


class KeyedBatches:
    def __init__(
        self,
        draws: Iterator[Draw | End | None],
        cursor: Cursor,
        runner: Runner,
        shared: Shared,
        stopwatch: _native.Stopwatch,
        ahead_per_executor: int,
        replacements: Replacements | None,
    ) -> None:
        """`draws` may give None for now. Without `replacements`, any index may be one."""
        self._draws = draws
        self._ahead_per_executor = ahead_per_executor
        self._replacements = replacements
        self._cursor = cursor
        self._epoch = cursor.epoch
        self._runner = runner
        self._shared = shared
        self._queue = runner.queue(stopwatch)
        self._drawn: collections.deque[Draw] = collections.deque()  # And not yet delivered.
        self._end: End | None = None
        self._sent = 0  # Of those drawn.
        # Each unanswered task's orders, and the error that kept it from being sent.
        self._tasks: collections.deque[tuple[list[Order], Exception | None]] = collections.deque()
        self._ready: collections.deque[Made] = collections.deque()
        self._unpacker: Unpacker | None = None
        self._top_up()
        self._move_cursor()

    def peek(self, wait: bool = True) -> tuple[Made, Unpacker | None] | None:
        if not self._ready:
            if self._drawn:
                self._receive(wait)
            elif wait:
                self._raise_samplers_error()
        return (self._ready[0], self._unpacker) if self._ready else None

    def advance(self) -> None:
        self._ready.popleft()
        self._drawn.popleft()
        self._sent -= 1
        if not self._ready:
            self._unpacker = None
            self._top_up()
        self._move_cursor()

    def _raise_samplers_error(self) -> None:
        if self._end is not None and self._end.error is not None:
            error, self._end = self._end.error, End(None)
            raise error

    def _move_cursor(self) -> None:
        if self._drawn:
            self._cursor.place = self._drawn[0].place
        elif self._end is not None:
            self._cursor.epoch, self._cursor.place = self._epoch + 1, self._end.place

    def _receive(self, wait: bool) -> None:
        self._top_up()
        orders, error = self._tasks[0]
        made: list[Made] = []
        if error is None:
            answer = self._queue.peek((lambda step: describe_step(step, orders)) if wait else None)
            if answer is None:
                return
            if isinstance(answer, str):
                error = Error(answer)
            else:
                self._accept(answer)
                made, self._unpacker = answer.reply.made, answer.unpacker
            self._queue.drop()
        self._tasks.popleft()
        self._ready.extend(made or [Made(None, None, error)] * len(orders))

    def _accept(self, answer: Answer) -> None:
        try:
            self._shared.accept(answer, self._runner)
        except BaseException:
            self._drawn.clear()
            self._end = End(None)
            raise

    def _top_up(self) -> None:
        """Keeps one draw beyond those sent, to know whether a batch is the epoch's last."""
        ahead, executors = self._ahead_per_executor, self._shared.desk.pool_executors()
        size = min(self._shared.diagnosis.batches_per_task, max(ahead // _TASKS_PER_EXECUTOR, 1))
        usual = min(ahead * executors, AHEAD_PER_EXECUTOR * executors - 1)
        most = max(usual, min(_TASKS_PER_EXECUTOR * size, ahead) * executors)
        while self._sent + size <= most:
            while self._end is None and len(self._drawn) <= self._sent + size and self._draw():
                pass
            unsent = len(self._drawn) - self._sent
            may_fill = self._end is None and unsent < size and len(self._tasks) >= 2 * executors
            if may_fill or not (orders := self._orders(size)):
                return
            self._send(orders)
            self._sent += len(orders)

    def _draw(self) -> bool:
        try:
            drawn = next(self._draws)
        except Exception as error:
            drawn = End(None, error)
        if isinstance(drawn, End):
            self._end = drawn
        elif drawn is not None:
            self._drawn.append(drawn)
        return drawn is not None

    def _orders(self, size: int) -> list[Order]:
        draws = list(itertools.islice(self._drawn, self._sent, self._sent + size + 1))
        near = self._replacements.near if self._replacements else lambda *_: None
        return [
            (draw.position, draw.keys, near(draw, following))
            for draw, following in zip(draws[:size], [*draws[1:], None], strict=False)
        ]

    def _send(self, orders: list[Order]) -> None:
        try:
            self._queue.supply((self._epoch, orders), len(orders))
        except Error as error:
            if len(orders) == 1:
                self._tasks.append((orders, error))
            else:
                for order in orders:
                    self._send([order])
        else:
            self._tasks.append((orders, None))
