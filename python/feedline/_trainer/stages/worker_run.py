"""Stages that follow one another on the workers. They are a job, with executors of its own."""

import collections
import time
from collections.abc import Iterator, Sequence

from feedline import _native
from feedline._batch import seeding
from feedline._batch.calls import CallTask, Chain
from feedline._batch.job import CallJob
from feedline._stage import Stage
from feedline._trainer.delivery.epoch import Batches, Ready, batches_in
from feedline._trainer.delivery.prefetch import Prefetcher
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners import call_jobs, jobs
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.runner import Runner
from feedline._trainer.stages.input_packer import Download, InputPacker
from feedline._trainer.stages.item import Item, Take

_BATCHES_PER_EXECUTOR = 2


class WorkerRun:
    def __init__(
        self, stages: Sequence[Stage], number: int, context: _native.LoaderContext, place: Placement
    ) -> None:
        self.name = " and ".join(map(repr, stages))
        self.seconds = 0.0  # For which the trainer has waited.
        self.number, self.context, self.place = number, context, place
        self._function = Chain(tuple(stage.function for stage in stages))
        self._runners = jobs.Runners(context, place)

    def begin(
        self,
        upstream: Take,
        shard: tuple[int, int],
        batch_size: int | None,
        stopwatch: _native.Stopwatch,
    ) -> Take:
        # A call may take as long as a batch's samples may, under a sample_timeout.
        job = jobs.describe(
            CallJob, self.context, self.place, shard, function=self._function, batch_size=batch_size
        )
        return _StageQueue(self, upstream, self._runners.open(job), stopwatch).take

    def close(self) -> None:
        self._runners.close()


class _StageQueue:
    """How far ahead it takes from the stages before it never depends on timing.

    So a device stage sees the same weights in each run, and ranks call it in the same order.
    """

    def __init__(
        self, run: WorkerRun, upstream: Take, runner: Runner, stopwatch: _native.Stopwatch
    ) -> None:
        self._run, self._runner = run, runner
        self._upstream = upstream
        self._stopwatch = stopwatch
        self._packer = InputPacker(runner.class_table, run.place)
        self._calls = _Calls(runner, stopwatch, run.name)
        self._results: Batches = (
            Prefetcher(self._calls, run.context) if run.place.is_sent else self._calls
        )
        self._items: collections.deque[Item] = collections.deque()
        self._unsent: tuple[CallTask, Input, list[Download]] | None = None  # The newest item.
        self._most = _BATCHES_PER_EXECUTOR * run.context.executors + 1

    def take(self) -> Item | None:
        while len(self._items) < self._most:
            self._send(wait=True)  # The stage before may reuse what that is being copied from.
            if (item := self._upstream()) is None:
                break
            self._items.append(item if item.error is not None else self._admit(item))
            del item
            self._send(wait=False)
        if not self._items:
            return None
        self._send(wait=len(self._items) == 1)
        item = self._items[0] if self._items[0].error is not None else self._receive(self._items[0])
        self._items.popleft()
        return item

    def _admit(self, item: Item) -> Item:
        given = call_jobs.spare_input(self._runner)
        try:
            downloads = self._packer.write(item.batch, given)
        except Exception as failure:
            return item.failed(failure, self._run.name)
        seed = seeding.derive(item.seed, self._run.number)
        self._unsent = CallTask(given.serial, item.epoch, seed), given, downloads
        self._most = min(self._most, max(self._run.context.prefetch_bytes // given.used, 1))
        return item._replace(batch=None)

    def _send(self, wait: bool) -> None:
        if self._unsent is None:
            return
        task, given, downloads = self._unsent
        try:
            if wait or all(download.has_happened() for download in downloads):
                for download in downloads:
                    download.wait()
                self._calls.supply(task, given)
                self._unsent = None
        except Exception as failure:
            self._items[-1], self._unsent = self._items[-1].failed(failure, self._run.name), None

    def _receive(self, item: Item) -> Item:
        start = time.perf_counter()
        self._stopwatch.start()
        try:
            found = self._results.peek()
        finally:
            self._stopwatch.pause()
            self._run.seconds += time.perf_counter() - start
        assert found is not None
        result, unpacker = found
        if result.error is not None or unpacker is None:
            item = item.failed(result.error, self._run.name)
        else:
            try:
                item = item._replace(batch=unpacker.unpack(result.value))
            except Exception as failure:
                item = item.failed(failure, self._run.name)
        self._results.advance()
        self._run.place.take_wait()
        return item


class _Calls(Batches):
    """The results of the inputs that it is supplied with, in order."""

    def __init__(self, runner: Runner, stopwatch: _native.Stopwatch, name: str) -> None:
        self._runner = runner
        self._queue = runner.queue(stopwatch)
        self._subject = f"the stage {name}"
        self._inputs: collections.deque[Input] = collections.deque()
        self._oldest: Ready | None = None

    def supply(self, task: CallTask, given: Input) -> None:
        self._queue.supply(task, 1, given)
        self._inputs.append(given)

    def peek(self, wait: bool = True) -> Ready | None:
        if self._oldest is None and self._inputs:
            answer = self._queue.peek((lambda _: self._subject) if wait else None)
            self._oldest = None if answer is None else call_jobs.outcome(answer, self._runner)
        return self._oldest

    def upcoming(self) -> Iterator[Ready]:
        return batches_in(self._queue.arrived())

    def advance(self) -> None:
        self._oldest = None
        self._queue.drop()
        self._runner.spare_inputs.append(self._inputs.popleft())
