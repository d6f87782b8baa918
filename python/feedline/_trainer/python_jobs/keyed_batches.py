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

_AHEAD_PER_EXECUTOR = 16  # Batches, and the most that a user's sampler is read ahead.
_TASKS_PER_EXECUTOR = 3  # When that is more, because each has several batches.
_REMEMBERED_KEYS = 64


class Draw(NamedTuple):
    position: int
    keys: list[Any]
    place: Any  # The cursor's, while this batch is the next.


class End(NamedTuple):
    place: Any  # The cursor's, at the start of the next epoch.
    error: Exception | None = None  # If the sampler broke off.


class KeyedBatches:
    def __init__(
        self,
        draws: Iterator[Draw | End],
        is_users: bool,
        cursor: Cursor,
        runner: Runner,
        shared: Shared,
        stopwatch: _native.Stopwatch,
    ) -> None:
        self._draws = draws
        self._is_users = is_users
        self._cursor = cursor
        self._epoch = cursor.epoch
        self._runner = runner
        self._shared = shared
        self._queue = runner.queue(stopwatch)
        self._drawn: collections.deque[Draw] = collections.deque()  # And not yet delivered.
        self._end: End | None = None
        self._sent = 0  # Of those drawn.
        self._earlier_keys: list[Any] = []
        # Each unanswered task's orders, and the error that kept it from being sent.
        self._tasks: collections.deque[tuple[list[Order], Exception | None]] = collections.deque()
        self._ready: collections.deque[Made] = collections.deque()
        self._unpacker: Unpacker | None = None
        self._top_up()
        self._move_cursor()

    def peek(self) -> tuple[Made, Unpacker | None] | None:
        if not self._ready:
            if not self._drawn:
                self._raise_samplers_error()
                return None
            self._receive()
        return self._ready[0], self._unpacker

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

    def _receive(self) -> None:
        self._top_up()
        orders, error = self._tasks[0]
        made: list[Made] = []
        if error is None:
            answer = self._queue.peek(lambda step: describe_step(step, orders))
            if isinstance(answer, str) or answer is None:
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
        size = self._shared.diagnosis.batches_per_task
        executors = self._shared.desk.pool_executors()
        most = max(_AHEAD_PER_EXECUTOR * executors - 1, 1)
        if self._is_users:
            size = min(size, _AHEAD_PER_EXECUTOR // _TASKS_PER_EXECUTOR)
        else:
            most = max(most, _TASKS_PER_EXECUTOR * executors * size)
        while self._sent + size <= most:
            while self._end is None and len(self._drawn) <= self._sent + size:
                self._draw()
            if not (orders := self._orders(size)):
                return
            self._send(orders)
            self._sent += len(orders)

    def _draw(self) -> None:
        try:
            drawn = next(self._draws)
        except Exception as error:
            drawn = End(None, error)
        if isinstance(drawn, End):
            self._end = drawn
        else:
            self._drawn.append(drawn)

    def _orders(self, size: int) -> list[Order]:
        draws = list(itertools.islice(self._drawn, self._sent, self._sent + size + 1))
        if not (self._is_users and self._shared.on_error == "replace"):
            return [(draw.position, draw.keys, None) for draw in draws[:size]]
        # A sampler may keep to a part of the dataset, so replacements come from what it draws.
        orders: list[Order] = []
        for draw, following in zip(draws[:size], [*draws[1:], None], strict=False):
            near = draw.keys + (following.keys if following else [])
            orders.append((draw.position, draw.keys, [near, self._earlier_keys]))
            self._earlier_keys = (self._earlier_keys + draw.keys)[-_REMEMBERED_KEYS:]
        return orders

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
