"""One lane of a map-style dataset. If it loses its executor, it goes on in another."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline import _native
from feedline._batch import keyed
from feedline._batch.job import Made, Order
from feedline._batch.lane_task import Checkpoint, LaneTask, Opening, Redo
from feedline._batch.packing import Packer, Unpacker
from feedline._batch.worker_draws import Trail
from feedline._errors import Error, WorkerDied
from feedline._trainer import log
from feedline._trainer.python_jobs.epoch import Shared
from feedline._trainer.python_jobs.inputs import Input
from feedline._trainer.python_jobs.lane_history import History, Way
from feedline._trainer.python_jobs.runner import Answer, Queue, Runner


class _Asked(NamedTuple):
    order: Order | None  # None only starts the lane.
    request: bytes | None
    error: Error | None = None  # That kept it from being sent.


class LaneFeed:
    def __init__(
        self,
        number: int,
        lanes: int,
        runner: Runner,
        shared: Shared,
        stopwatch: _native.Stopwatch,
        *,
        is_seeded_once: bool,
        compare: Callable[[int, list[Trail]], None] | None,
    ) -> None:
        """`compare` is given the lane's number and the trails of its generators."""
        self.number = number
        self.bookmark = Checkpoint()  # After its last batch delivered.
        self.queue: Queue | None = None
        # Of its last batch: how long it took, and whether it has shown that it may go ahead.
        self.batch_seconds = 0.0
        self.is_quiet = False
        self._lanes = lanes
        self._runner = runner
        self._shared = shared
        self._stopwatch = stopwatch
        self._compare = compare
        self._history = History() if is_seeded_once else None
        self._epoch = 0
        self._state: dict[str, Any] | None = None  # The dataset's latest, if there is no history.
        self._ways = [Way(())]  # To catch up; the first is being tried.
        self._condemned: dict[int, str] = {}
        self._asked: collections.deque[_Asked] = collections.deque()  # And not answered.
        self._is_new = True  # Its queue has yet to answer.
        self._ready: tuple[Made, Unpacker | None] | None = None
        self._start_error: BaseException | None = None

    def __len__(self) -> int:
        """The batches that have been asked for and not delivered."""
        return sum(each.order is not None for each in self._asked) + (self._ready is not None)

    def begin(self, epoch: int) -> None:
        """Starts a pass. The generators and the dataset run on from the last one."""
        self._epoch = epoch

    def start(self) -> Checkpoint:
        """Waits for worker_init_fn, and raises what it raised. Gives the dataset's state."""
        if not self._asked:
            self.ask(None)
        self.peek(wait=True)
        error, self._start_error = self._start_error, None
        if error is not None:
            raise error
        return self.bookmark

    def ask(self, order: Order | None) -> None:
        """For one more batch. With no order, it only starts its executor."""
        try:
            dumps = self._runner.namesakes.dumps
            asked = _Asked(order, order and dumps((self._epoch, order), introduce=True))
        except Error as error:
            asked = _Asked(order, None, error)
        self._send(asked)

    def peek(self, wait: bool) -> tuple[Made, Unpacker | None] | None:
        while self._ready is None and self._asked:
            if (unsent := self._asked[0].error) is not None:
                self._fail(unsent)
                continue
            assert self.queue is not None
            answer = self.queue.peek(self.describe if wait else None)
            if answer is None:
                break
            if isinstance(answer, str):
                self._lose(answer)
            elif answer.reply.has_diverged:
                self._reopen(self._ways[1:], self._condemned)
            elif answer.reply.lane_lost is not None:
                self._reopen(self._all_ways(), answer.reply.lane_lost)
            else:
                self._accept(answer)
                self.queue.drop()
        return self._ready

    def advance(self) -> None:
        if self._ready is not None:
            self.bookmark = self._ready[0].bookmark or Checkpoint()
            self._ready = None

    def recall(self, count: int) -> None:
        """Takes back its last requests. Its executor may have served them, so another goes on."""
        for _ in range(count):
            self._asked.pop()
        self._reopen(self._all_ways(), {})

    def drain(self) -> None:
        """Like one of torch's persistent workers, it first makes what it was asked for."""
        while self.peek(wait=True):
            self.advance()

    def move_to(self, runner: Runner) -> None:
        """Goes on with another snapshot, from which the earlier batches could not be made."""
        self.close()
        self._runner = runner
        if self._history is not None:
            self._ways = [Way(self._history.latest())]

    def close(self) -> None:
        """Ends its executor, and abandons what was asked for."""
        self.queue = self._ready = None
        self._asked.clear()
        self._ways = self._all_ways()

    def retire(self) -> None:
        """Also lets go of the job. Only its bookmark may be read afterwards."""
        self._history = None
        self.close()
        vars(self).pop("_runner", None)

    def describe(self, step: int | None) -> str:
        if (order := self._asked[0].order) is None:
            return f"the start of worker {self.number}"
        return keyed.describe_step(step, [order])

    def _send(self, asked: _Asked) -> None:
        if asked.error is None:
            queue = self.queue or self._runner.queue(self._stopwatch, self._lanes)
            try:
                self._supply(queue, (None if queue is self.queue else self._open(), asked.request))
                self.queue = queue
            except Error as error:
                asked = asked._replace(error=error)
        self._asked.append(asked)

    def _open(self) -> Opening:
        self._is_new = True
        return Opening(
            self.number,
            self._epoch,
            self._state,
            self._ways[0].recap,
            self._condemned,
            self._sees_trainer(),
            self._compare is not None,
        )

    def _supply(self, queue: Queue, task: LaneTask) -> None:
        try:
            queue.supply(task, 1)
        except Error:  # It is too large for a message.
            given = Input()
            given.write(task, Packer(self._runner.namesakes))
            queue.supply(None, 1, given)

    def _accept(self, answer: Answer) -> None:
        reply = answer.reply
        self._shared.diagnosis.add(reply.effort)
        if reply.setup_error is not None:
            self._runner.discard()
            self._is_new = False
            self._fail(reply.setup_error)
            return
        if self._is_new:
            self._is_new, self._condemned = False, {}
            if not self._ways[0].is_sure:
                log.warn(
                    f"worker {self.number} has lost its executor, and its earlier batches cannot "
                    "be made again as they were. It goes on with its random generators; anything "
                    "else that the dataset had kept in it starts afresh"
                )
        request = self._asked.popleft().request
        if request is None:
            self.bookmark = reply.origin
            return
        made = reply.made[0]
        self.batch_seconds, self.is_quiet = reply.effort.code_seconds, reply.is_quiet
        self._ready = made, answer.unpacker
        if self._history is not None:
            redo = Redo(request, reply.condemned)
            self._history.add(redo, made.bookmark, reply.effort.code_seconds)
            self.is_quiet &= not self._history.keeps_state  # A recall could take very long.
        elif made.bookmark is not None:
            self._state = made.bookmark.state
        if reply.trails and self._compare is not None:
            self._compare(self.number, reply.trails)

    def _lose(self, story: str) -> None:
        if not self._is_new:
            self._reopen(self._all_ways(), {})
        elif len(self._ways) > 1:
            self._reopen(self._ways[1:], self._condemned)
        else:
            self._fail(WorkerDied(f"worker {self.number} has given up, because {story}"))
            self._reopen(self._all_ways(), {})

    def _fail(self, error: BaseException) -> None:
        """The error takes the place of the oldest batch."""
        if self._asked.popleft().order is None:
            self._start_error = error
        else:
            self._ready = Made(None, None, error), None

    def _reopen(self, ways: list[Way], condemned: dict[int, str]) -> None:
        """A batch must be the first task, since only then does the worker count its crashes."""
        asked = [each for each in self._asked if each.order is not None] or list(self._asked)
        self._asked.clear()
        self.queue, self._ways, self._condemned = None, ways, condemned
        for each in asked:
            self._send(each)

    def _all_ways(self) -> list[Way]:
        return [Way(())] if self._history is None else self._history.ways(self._sees_trainer())

    def _sees_trainer(self) -> bool:
        return self._runner.shares_with_trainer or self._runner.is_stale()
