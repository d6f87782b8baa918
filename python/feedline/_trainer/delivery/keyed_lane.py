"""One lane of a map-style dataset. If it loses its executor, it goes on in another."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline._batch import keyed
from feedline._batch.keyed_task import BatchRequest, KeyedTask
from feedline._batch.lane_task import Checkpoint, EarlierBatch, LaneStart, LaneTask
from feedline._batch.packing import Packer
from feedline._batch.results import BatchResult
from feedline._batch.worker_draws import DrawTrace
from feedline._errors import Error, WorkerDied
from feedline._trainer import log
from feedline._trainer.delivery.epoch import Ready
from feedline._trainer.delivery.lane import Lane
from feedline._trainer.delivery.lane_history import History, RecoveryRoute
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.runner import Answer, Queue, Runner


class _Asked(NamedTuple):
    request: BatchRequest | None  # None only starts the lane.
    pickled: bytes | None
    error: Error | None = None  # That kept it from being sent.


class KeyedLane(Lane):
    def __init__(
        self,
        *common: Any,
        is_seeded_once: bool,
        compare: Callable[[int, list[DrawTrace]], None] | None,
    ) -> None:
        """`compare` is given the lane's number and the traces of its generators."""
        super().__init__(*common)
        self.bookmark = Checkpoint()  # After its last batch delivered.
        # Of its last batch: how long it took, and whether it has shown that it may go ahead.
        self.batch_seconds = 0.0
        self.only_computes = False
        self._compare = compare
        self._history = History() if is_seeded_once else None
        self._epoch = 0
        self._state: dict[str, Any] | None = None  # The dataset's latest, if there is no history.
        self._routes = [RecoveryRoute(())]  # To catch up; the first is being tried.
        self._fatal_steps: dict[int, str] = {}
        self._asked: collections.deque[_Asked] = collections.deque()  # And not answered.
        self._start_error: BaseException | None = None

    def __len__(self) -> int:
        """The batches that have been asked for and not delivered."""
        return sum(each.request is not None for each in self._asked) + len(self._ready)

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

    def ask(self, request: BatchRequest | None) -> None:
        """For one more batch. With no order, it only starts its executor."""
        try:
            task = request and KeyedTask(self._epoch, [request])
            asked = _Asked(request, task and self._runner.class_table.dumps(task, introduce=True))
        except Error as error:
            asked = _Asked(request, None, error)
        self._send(asked)

    def peek(self, wait: bool) -> Ready | None:
        while not self._ready and self._asked:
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
                self._reopen(self._routes[1:], self._fatal_steps)
            elif answer.reply.lane_lost is not None:
                self._reopen(self._all_routes(), answer.reply.lane_lost)
            else:
                self._accept(answer)
                self.queue.drop()
        return self._ready[0] if self._ready else None

    def advance(self) -> None:
        if self._ready:
            self.bookmark = self._ready.popleft()[0].bookmark or Checkpoint()

    def recall(self, count: int) -> None:
        """Takes back its last requests. Its executor may have served them, so another goes on."""
        for _ in range(count):
            self._asked.pop()
        self._reopen(self._all_routes(), {})

    def drain(self) -> None:
        """Like one of torch's persistent workers, it first makes what it was asked for."""
        while self.peek(wait=True):
            self.advance()

    def move_to(self, runner: Runner) -> None:
        """Goes on with another snapshot, from which the earlier batches could not be made."""
        self.close()
        self._runner = runner
        if self._history is not None:
            self._routes = [RecoveryRoute(self._history.latest())]

    def close(self) -> None:
        super().close()
        self._asked.clear()
        self._routes = self._all_routes()

    def retire(self) -> None:
        self._history = None
        super().retire()

    def describe(self, step: int | None) -> str:
        if (request := self._asked[0].request) is None:
            return f"the start of worker {self.number}"
        return keyed.describe_step(step, [request])

    def _send(self, asked: _Asked) -> None:
        if asked.error is None:
            queue = self.queue or self._runner.queue(self._stopwatch, self._lanes)
            try:
                start = None if queue is self.queue else self._open()
                self._supply(queue, LaneTask(start, asked.pickled))
                self.queue = queue
            except Error as error:
                asked = asked._replace(error=error)
        self._asked.append(asked)

    def _open(self) -> LaneStart:
        self._is_new = True
        return LaneStart(
            self.number,
            self._epoch,
            self._state,
            self._routes[0].replay,
            self._fatal_steps,
            self._sees_trainer(),
            self._compare is not None,
        )

    def _supply(self, queue: Queue, task: LaneTask) -> None:
        try:
            queue.supply(task, 1)
        except Error:  # It is too large for a message.
            given = Input()
            given.write(task, Packer(self._runner.class_table))
            queue.supply(None, 1, given)

    def _accept(self, answer: Answer) -> None:
        reply = answer.reply
        self._context.count_task(*reply.cost)
        if reply.setup_error is not None:
            self._runner.discard()
            self._is_new = False
            self._fail(reply.setup_error)
            return
        if self._is_new:
            self._is_new, self._fatal_steps = False, {}
            if not self._routes[0].is_sure:
                log.warn(
                    f"worker {self.number} has lost its executor, and its earlier batches cannot "
                    "be made again as they were. It goes on with its random generators; anything "
                    "else that the dataset had kept in it starts afresh"
                )
        pickled = self._asked.popleft().pickled
        if pickled is None:
            self.bookmark = reply.origin
            return
        result = reply.results[0]
        self.batch_seconds, self.only_computes = reply.cost.seconds, reply.only_computes
        self._ready.append((result, answer.unpacker))
        if self._history is not None:
            earlier = EarlierBatch(pickled, reply.fatal_steps)
            self._history.add(earlier, result.bookmark, reply.cost.seconds)
            self.only_computes &= not self._history.keeps_state  # A recall could take very long.
        elif result.bookmark is not None:
            self._state = result.bookmark.state
        if reply.traces and self._compare is not None:
            self._compare(self.number, reply.traces)

    def _lose(self, story: str) -> None:
        if not self._is_new:
            self._reopen(self._all_routes(), {})
        elif len(self._routes) > 1:
            self._reopen(self._routes[1:], self._fatal_steps)
        else:
            self._fail(WorkerDied(f"worker {self.number} has given up, because {story}"))
            self._reopen(self._all_routes(), {})

    def _fail(self, error: BaseException) -> None:
        """The error takes the place of the oldest batch."""
        if self._asked.popleft().request is None:
            self._start_error = error
        else:
            self._ready.append((BatchResult(None, None, error), None))

    def _reopen(self, routes: list[RecoveryRoute], fatal_steps: dict[int, str]) -> None:
        """A batch must be the first task, since only then does the worker count its crashes."""
        asked = [each for each in self._asked if each.request is not None] or list(self._asked)
        self._asked.clear()
        self.queue, self._routes, self._fatal_steps = None, routes, fatal_steps
        for each in asked:
            self._send(each)

    def _all_routes(self) -> list[RecoveryRoute]:
        if self._history is None:
            return [RecoveryRoute(())]
        return self._history.routes(self._sees_trainer())

    def _sees_trainer(self) -> bool:
        return self._runner.shares_with_trainer or self._runner.is_stale()
