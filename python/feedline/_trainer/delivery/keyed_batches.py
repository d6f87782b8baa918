"""An epoch of a map-style dataset: draws keys ahead, and gives their batches in order."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from feedline import _native
from feedline._batch.keyed_task import BatchRequest, KeyedTask
from feedline._batch.results import BatchResult, Reply
from feedline._errors import Error
from feedline._trainer.delivery.epoch import Batches, Cursor, Ready, accept, batches_in
from feedline._trainer.runners.runner import Queue, Runner

AHEAD_PER_EXECUTOR = 16  # Batches, and the most that a user's sampler is read ahead.
FAR_AHEAD_PER_EXECUTOR = 192  # For other orders, when each task has many batches.
_TASKS_PER_EXECUTOR = 3
_REMEMBERED_KEYS = 64


class Draw(NamedTuple):
    request: BatchRequest
    place: Any = None  # The cursor's, while this batch is the next.
    on_delivery: Callable[[], None] | None = None


class End(NamedTuple):
    place: Any  # The cursor's, at the start of the next epoch.
    error: Exception | None = None  # If the sampler broke off.


class Replacements:
    """A sampler may keep to a part of the dataset, so replacements come from what it draws."""

    def __init__(self) -> None:
        self._earlier: list[Any] = []

    def add_to(self, draw: Draw, following: Draw | None = None) -> BatchRequest:
        keys = draw.request.keys
        groups = [[*keys, *(following.request.keys if following else ())], self._earlier]
        self._earlier = [*self._earlier, *keys][-_REMEMBERED_KEYS:]
        return draw.request._replace(replacements=groups)


@dataclasses.dataclass
class HeadStart:
    """The tasks of an epoch that the pass before it has begun, so that executors do not idle."""

    requests: Iterator[BatchRequest]
    # Whether a task would give the same now.
    is_current: Callable[[list[BatchRequest], Reply], bool]
    tasks: list[list[BatchRequest]] = dataclasses.field(default_factory=list)
    queue: Queue | None = None  # Once that pass has ended with no error.


class HeadStarts:
    """Hands each pass's head start to the next, if that begins where it was expected to."""

    def __init__(self) -> None:
        self._meant_for: tuple[object, ...] = ()
        self._kept: HeadStart | None = None

    def swap(
        self, runner: Runner, epoch: int, start: object, next_start: object, new: HeadStart | None
    ) -> tuple[HeadStart | None, HeadStart | None]:
        """This pass's, and the `new` one, which is for the next epoch."""
        own = self._kept if self._meant_for == (runner, epoch, start) else None
        self._meant_for, self._kept = (runner, epoch + 1, next_start), new
        return own, new


class KeyedBatches(Batches):
    def __init__(
        self,
        draws: Iterator[Draw | End | None],
        cursor: Cursor,
        runner: Runner,
        context: _native.LoaderContext,
        stopwatch: _native.Stopwatch,
        ahead_per_executor: int,
        replacements: Replacements | None = None,
        head_starts: tuple[HeadStart | None, HeadStart | None] = (None, None),
        on_delivery: Callable[[], None] | None = None,
    ) -> None:
        """`draws` may give None for now. Without `replacements`, any index may be one.

        `head_starts` are the one that it takes over, and the one that it is to give the next epoch.
        """
        self._draws, self._on_delivery = draws, on_delivery
        self._ahead_per_executor = ahead_per_executor
        self._replacements = replacements
        self._cursor, self._epoch = cursor, cursor.epoch
        self._runner, self._context, self._stopwatch = runner, context, stopwatch
        self._own_start, self._next_start = head_starts
        self._drawn: collections.deque[Draw] = collections.deque()  # And not yet delivered.
        self._end: End | None = None
        self._sent = 0  # Of those drawn, and of the next epoch's.
        # Each unanswered task's requests, and the error that kept it from being sent.
        self._tasks: collections.deque[tuple[list[BatchRequest], Exception | None]]
        self._tasks = collections.deque()
        self._early = 0  # How many of the first of those predate the epoch.
        self._ready: collections.deque[Ready] = collections.deque()
        self._may_run_ahead = runner.is_native
        if (begun := self._own_start) is not None and begun.queue is not None:
            self._queue, begun.queue = begun.queue, None
            self._queue.stopwatch = stopwatch
            self._tasks.extend((requests, None) for requests in begun.tasks)
            self._early, self._sent = len(begun.tasks), sum(map(len, begun.tasks))
            while self._end is None and len(self._drawn) <= self._sent:
                self._draw()
        else:
            self._queue = runner.queue(stopwatch)
        self._top_up()
        self._move_cursor()

    def peek(self, wait: bool = True) -> Ready | None:
        while not self._ready and self._drawn and self._receive(wait):
            pass
        if self._ready:
            return self._ready[0]
        if wait and not self._drawn and self._end is not None and self._end.error is not None:
            error, self._end = self._end.error, End(None)
            raise error
        return None

    def advance(self) -> None:
        if self._on_delivery is not None:
            self._on_delivery()
        if self._ready.popleft()[0].error is not None:
            self._next_start = None  # The user may mend a file before the next epoch.
        if (delivered := self._drawn.popleft().on_delivery) is not None:
            delivered()
        self._sent -= 1
        if not self._ready:
            self._top_up()
        self._move_cursor()

    def upcoming(self) -> Iterator[Ready]:
        return itertools.chain(self._ready, batches_in(self._queue.arrived()))

    def _move_cursor(self) -> None:
        if self._drawn:
            self._cursor.place = self._drawn[0].place
        elif self._end is not None:
            self._cursor.epoch, self._cursor.place = self._epoch + 1, self._end.place
            if self._next_start is not None:
                self._next_start.queue, self._next_start = self._queue, None

    def _receive(self, wait: bool) -> bool:
        """False if the oldest task has not been answered."""
        if len(self._tasks) <= _TASKS_PER_EXECUTOR or self._context.is_remote:
            self._top_up()  # A sampler may have more keys now, or a pool more workers.
        requests, error = self._tasks[0]
        if error is None:
            answer = self._queue.peek(
                functools.partial(self._runner.describe_step, requests=requests) if wait else None
            )
            if answer is None:
                return False
            if self._early and not self._is_current(requests, answer):
                self._start_afresh()
                return True
            if isinstance(answer, str):
                error = Error(answer)
            else:
                try:
                    accept(answer, self._runner, self._context)
                except BaseException:
                    self._drawn.clear()
                    self._end, self._next_start = End(None), None
                    raise
                self._may_run_ahead = answer.reply.only_computes
                self._ready.extend([(each, answer.unpacker) for each in answer.reply.results])
            self._queue.drop()
        self._tasks.popleft()
        if not self._ready:
            self._ready.extend([(BatchResult(None, None, error), None)] * len(requests))
        return True

    def _is_current(self, requests: list[BatchRequest], answer: Any) -> bool:
        self._early -= 1
        assert self._own_start is not None
        return not isinstance(answer, str) and self._own_start.is_current(requests, answer.reply)

    def _start_afresh(self) -> None:
        self._queue = self._runner.queue(self._stopwatch)
        self._tasks.clear()
        self._early = self._sent = 0
        if (begun := self._next_start) is not None:
            begun.requests, begun.tasks = itertools.chain(*begun.tasks, begun.requests), []

    def _top_up(self) -> None:
        """Keeps one draw beyond those sent, to know whether a batch is the epoch's last."""
        ahead, executors = self._ahead_per_executor, self._context.pool_executors()
        size = 1 if self._runner.is_native else self._context.batches_per_task
        size = min(size, ahead // _TASKS_PER_EXECUTOR) or 1
        usual = min(ahead * executors, AHEAD_PER_EXECUTOR * executors - 1)
        most = max(usual, min(_TASKS_PER_EXECUTOR * size, ahead) * executors)
        while self._sent + size <= most:
            while self._end is None and len(self._drawn) <= self._sent + size and self._draw():
                pass
            unsent = len(self._drawn) - self._sent
            if self._end is None and unsent < size and len(self._tasks) >= 2 * executors:
                return  # More keys may yet fill the task.
            if unsent > 0:
                self._send(self._requests(min(size, unsent)))
            elif self._end is None or not self._run_ahead(size):
                return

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

    def _requests(self, count: int) -> list[BatchRequest]:
        drawn, numbers = self._drawn, range(self._sent, self._sent + count)
        if self._replacements is None:
            return [drawn[n].request for n in numbers]
        add_to = self._replacements.add_to
        return [add_to(drawn[n], drawn[n + 1] if n + 1 < len(drawn) else None) for n in numbers]

    def _send(self, requests: list[BatchRequest]) -> None:
        error = None
        try:
            self._queue.supply(KeyedTask(self._epoch, requests), len(requests))
        except Error as refusal:
            if len(requests) > 1:
                for request in requests:
                    self._send([request])
                return
            error = refusal
        self._tasks.append((requests, error))
        self._sent += len(requests)

    def _run_ahead(self, size: int) -> bool:
        if (begun := self._next_start) is None or not self._may_run_ahead:
            return False
        if requests := list(itertools.islice(begun.requests, size)):
            self._queue.supply(KeyedTask(self._epoch + 1, requests), len(requests))
            begun.tasks.append(requests)
            self._sent += len(requests)
        return bool(requests)
