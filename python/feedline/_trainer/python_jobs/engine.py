"""Runs a Python dataset: its place in the run, and a snapshot of it for each epoch."""

import functools
import threading
from collections.abc import Mapping
from typing import Any

from feedline import _native
from feedline._batch.job import Job
from feedline._trainer.placement import Placement
from feedline._trainer.python_jobs import jobs
from feedline._trainer.python_jobs.ahead import Ahead
from feedline._trainer.python_jobs.diagnosis import Diagnosis
from feedline._trainer.python_jobs.epoch import Cursor, Epoch, Plan, Shared
from feedline._trainer.python_jobs.index_plan import IndexPlan
from feedline._trainer.python_jobs.request import Request
from feedline._trainer.python_jobs.sampler_plan import SamplerPlan
from feedline._trainer.python_jobs.stream_plan import Lanes, StreamPlan
from feedline._trainer.stages.pipeline import Mark, Pass

STALL_WARNING_SECONDS = 30.0


class PythonEngine:
    def __init__(self, request: Request, options: _native.Options, place: Placement) -> None:
        self._request = request
        self._place = place
        self.desk = _native.Desk(options, request.is_stream)
        self._shared = Shared(self.desk, Diagnosis(self.desk, request.is_stream), request.on_error)
        self._plan: Plan = (
            StreamPlan(request, self._shared)
            if request.is_stream
            else IndexPlan(request.dataset, self._shared)
            if request.user_order is None
            else SamplerPlan(request, self._shared)
        )
        self._lock = threading.RLock()
        self._next_epoch = 0
        self._reached = Cursor(0)  # The newest iterator moves it.
        self._may_be_spent = False  # A loaded state may have been saved before its end was known.
        self._runners = jobs.Runners(self.desk, place)

    def __len__(self) -> int:
        return len(self._plan)

    def start_pass(self) -> Pass:
        with self._lock:
            self._shared.require_open()
            runner = self._runners.open(self._describe())
            cursor = self._next_start()
            stopwatch = _native.Stopwatch(self.desk, STALL_WARNING_SECONDS)
            batches = self._plan.begin(cursor, runner, stopwatch)
            is_resumed, self._may_be_spent = self._may_be_spent, False
            if is_resumed and isinstance(batches, Lanes) and batches.has_nothing_left():
                self._next_epoch += 1
                cursor = Cursor(self._next_epoch)
                batches = self._plan.begin(cursor, runner, stopwatch)
            self._reached = cursor
            self._next_epoch += 1
        if self._place.is_sent:
            batches = Ahead(batches, self.desk)
        mark = functools.partial(_mark, self._plan, cursor)
        return Pass(Epoch(batches, self._shared, stopwatch), stopwatch, mark)

    def set_epoch(self, epoch: int) -> None:
        with self._lock:
            self._reached = self._next_start() if epoch == self._next_epoch else Cursor(epoch)
            self._next_epoch, self._may_be_spent = epoch, False

    def state(self) -> dict[str, Any]:
        self._reached.refresh()
        return self._plan.write(self._reached)

    def load_state(self, state: Mapping[str, Any], is_repeated: bool = False) -> None:
        """If another engine has loaded it, a sampler has its part, and may have moved on since."""
        with self._lock:
            reached = self._plan.read(state)
            if isinstance(self._plan, SamplerPlan) and not is_repeated:
                self._plan.restore_sampler(state)
            self._reached = reached
            self._next_epoch = self._reached.epoch
            place = self._reached.place
            self._may_be_spent = place is not None and self._plan.position(place) > 0

    def stats(self) -> dict[str, float]:
        return self.desk.stats()

    def report(self) -> str:
        return self.desk.report(self._shared.diagnosis.explain())

    def close(self) -> None:
        self._shared.is_closed = True
        with self._lock:
            self._runners.close()
        self.desk.close()

    def _next_start(self) -> Cursor:
        """The place reached counts only if it lies in the next epoch, so not after a `break`."""
        is_next = self._reached.epoch == self._next_epoch
        return Cursor(self._next_epoch, self._reached.place if is_next else None)

    def _describe(self) -> Job:
        request = self._request
        return jobs.describe(
            self.desk,
            request.shard,
            dataset=request.dataset,
            collate_fn=request.collate_fn,
            worker_init_fn=request.worker_init_fn,
            is_stream=request.is_stream,
            batch_size=request.batch_size,
            drop_last=request.drop_last and request.batch_size is not None,
            on_error=request.on_error,
            seed=request.seed,
            native=request.native,
        )


def _mark(plan: Plan, cursor: Cursor) -> Mark:
    epoch, place = cursor.epoch, cursor.place
    position = 0 if place is None else plan.position(place)
    return Mark(epoch, position, functools.partial(plan.write, Cursor(epoch, place)))
