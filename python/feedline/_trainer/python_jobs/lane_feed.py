"""One lane's batches. If it loses its executor, it goes on in another."""

import collections
from typing import Any

from feedline import _native
from feedline._batch import keyed, lane
from feedline._batch.job import Bookmark, LaneTask, Made, Order
from feedline._batch.packing import Unpacker
from feedline._errors import Error
from feedline._trainer import log
from feedline._trainer.python_jobs.epoch import Shared
from feedline._trainer.python_jobs.runner import Queue, Runner


class LaneFeed:
    def __init__(
        self, number: int, lanes: int, runner: Runner, shared: Shared, stopwatch: _native.Stopwatch
    ) -> None:
        self.number = number
        self.bookmark = Bookmark()  # After its last batch delivered.
        self.origin: Bookmark | None = None  # Before its pass's first, once that has been made.
        self.queue: Queue | None = None
        self._lanes = lanes
        self._runner = runner
        self._shared = shared
        self._stopwatch = stopwatch
        self._pass = LaneTask(0, number, Bookmark(), {})
        self._opening: LaneTask | None = None  # Until it is sent, with the next order.
        self._orders: collections.deque[Order | None] = collections.deque()  # Unanswered.
        self._is_new = True  # Its queue has yet to give a batch.
        self._ready: tuple[Made, Unpacker | None] | None = None
        self._unsent: Error | None = None

    def __len__(self) -> int:
        """The batches that have been asked for and not delivered."""
        return len(self._orders) + (self._ready is not None)

    def begin(self, epoch: int, start: Bookmark, prepare: Any = None) -> None:
        """Starts a pass, on the last one's executor if there is one. It must have been drained."""
        self._pass = self._opening = LaneTask(epoch, self.number, start, {}, start, prepare)
        if start.random is None:  # A keyed lane's generators run on from pass to pass.
            self.bookmark = start._replace(random=self.bookmark.random)
        else:
            self.bookmark = start
        self.origin = None

    def ask(self, order: Order | None) -> None:
        """For one more batch. A stream's needs no order."""
        self._orders.append(order)
        if self.queue is None:
            self.queue, self._is_new, self._unsent = self._new_queue(), True, None
        if self._unsent is None:
            try:
                self.queue.supply((self._opening, order), 1)
                self._opening = None
            except Error as error:
                self._unsent = error

    def peek(self, wait: bool) -> tuple[Made, Unpacker | None] | None:
        """Raises if the job could not start."""
        while self._ready is None and self._orders and self.queue is not None:
            answer = self.queue.peek(self.describe if wait and not self._unsent else None)
            if answer is None and self._unsent is None:
                break
            if answer is None:
                self._fail(self._unsent)
            elif isinstance(answer, str):
                if self._is_new:
                    self._fail(Error(f"lane {self.number} has ended, because {answer}"))
                else:
                    self._recover({})
            elif answer.reply.lane_lost is not None:
                self._recover(answer.reply.lane_lost)
            else:
                self._shared.accept(answer, self._runner)
                self._ready, self._is_new = (answer.reply.made[0], answer.unpacker), False
                self.origin = self.origin or answer.reply.origin
                self._orders.popleft()
                self.queue.drop()
        return self._ready

    def glimpse(self, wait: bool) -> Made | None:
        """The next batch if it has simply come. Unlike peek(), it acts on no failure."""
        if self._ready is not None or self.queue is None:
            return self._ready and self._ready[0]
        answer = self.queue.peek(self.describe if wait else None)
        return (
            None
            if answer is None or isinstance(answer, str)
            else next(iter(answer.reply.made), None)
        )

    def advance(self) -> None:
        if self._ready is not None:
            self.bookmark = self._ready[0].bookmark or self.bookmark
            self._ready = None

    def close(self) -> None:
        """Ends its executor, and abandons what was asked for."""
        self.queue = self._ready = None
        self._orders.clear()

    def retire(self) -> None:
        """Also lets go of the job. Only place() may be called afterwards."""
        self.close()
        vars(self).pop("_runner", None)

    def place(self) -> Bookmark:
        """Its bookmark. Before its first delivery, it waits to learn the stream's state."""
        if self.bookmark.batches or self.bookmark.state is not None:
            return self.bookmark
        self.peek(wait=True)
        return self.origin or self.bookmark

    def describe(self, step: int | None) -> str:
        if (order := self._orders[0]) is None:
            return lane.describe_step(step, self.number)
        return keyed.describe_step(step, [order])

    def _new_queue(self) -> Queue:
        return self._runner.queue(self._stopwatch, self._lanes)

    def _fail(self, error: Error | None) -> None:
        """A stream cannot go on without the batch, but other keys can."""
        is_stream = self._orders.popleft() is None
        if is_stream:
            self.close()
        else:
            self._reopen({})
        self._ready = Made(None, None, error, None, self.bookmark._replace(ended=is_stream)), None

    def _recover(self, condemned: dict[int, str]) -> None:
        mark = self.bookmark
        if self._orders[0] is None:
            way = (
                "from its own state"
                if mark.state
                else f"by reading its {mark.batches} batches again"
            )
            log.warn(f"lane {self.number} of the stream has lost its executor, and goes on {way}")
        self._reopen(condemned)

    def _reopen(self, condemned: dict[int, str]) -> None:
        orders = list(self._orders)
        self.close()
        origin = self.origin or self._pass.origin
        self._opening = self._pass._replace(start=self.bookmark, condemned=condemned, origin=origin)
        for order in orders:
            self.ask(order)
