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
        self._origin: Bookmark | None = None  # Before its pass's first batch, once that is made.
        self._has_delivered = False  # In this pass.

    def __len__(self) -> int:
        """The batches that have been asked for and not delivered."""
        return len(self._orders) + (self._ready is not None)

    def begin(self, epoch: int, start: Bookmark, prepare: Any = None) -> None:
        """Starts a pass, on the last one's executor if there is one. It must have been drained."""
        last, origin = self.bookmark, Bookmark() if start.batches else start
        self._opening = LaneTask(epoch, self.number, start, {}, origin, prepare)
        self._pass = self._opening._replace(origin=origin._replace(random=last.random))
        self.bookmark, self._origin, self._has_delivered = start, None, False
        if self.queue is not None:  # The generators and the dataset run on from pass to pass.
            kept = {name: state for name, state in (last.state or {}).items() if name == "dataset"}
            self.bookmark = Bookmark(state=kept or None, random=last.random)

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
                self._origin = self._origin or answer.reply.origin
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
            self._ready, self._has_delivered = None, True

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
        if self._has_delivered:
            return self.bookmark
        self.peek(wait=True)
        return self._origin or self.bookmark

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
        self._opening = self._pass._replace(start=self.bookmark, condemned=condemned)
        for order in orders:
            self.ask(order)
