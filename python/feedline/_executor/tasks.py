"""Runs a job's tasks in an executor."""

import dataclasses
import functools
import logging
import multiprocessing.process
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline import _task_loop
from feedline._batch import exceptions, packing
from feedline._batch.arena import Arena, collating_into
from feedline._batch.calls import CallMaker, read_input, unpack_input
from feedline._batch.job import CallJob, DatasetJob, FirstTask, KeyedJob, StreamJob
from feedline._batch.keyed import KeyedMaker
from feedline._batch.keyed_lane import KeyedLaneMaker
from feedline._batch.lane_task import Checkpoint
from feedline._batch.maker import Maker
from feedline._batch.results import BatchResult, CostMeter, Reply
from feedline._batch.stream_lane import StreamLaneMaker
from feedline._errors import SampleError, SnapshotError
from feedline._executor.growth import Growth
from feedline._executor.suspect_progress import AnnouncedProgress
from feedline._snapshot import placeholder
from feedline._snapshot.snapshot import Restored

_log = logging.getLogger("feedline")


def _pose_as_process(name: str, identity: tuple[int, ...], trainer: int) -> None:
    """Datasets ask whether they are in a worker, in which, and whose."""
    module: Any = multiprocessing.process
    process = module.current_process()
    if module.parent_process() is None:
        own, get_parent = os.getpid(), os.getppid
        os.getppid = lambda: trainer if trainer and os.getpid() == own else get_parent()
        never_closed, _ = os.pipe()  # This process does not outlive the trainer.
        module._parent_process = module._ParentProcess(process.name, os.getppid(), never_closed)
    process.name, process._identity = name, identity
    process._config["daemon"] = True


class Tasks:
    def __init__(
        self,
        progress: memoryview,
        restored: Restored,
        announce: Callable[[], None],
        loop: _task_loop.TaskLoop | None = None,
    ) -> None:
        """A fork of the trainer has no `loop`, and so no trials."""
        self._loop = loop
        self._progress = progress
        self._job: CallJob | KeyedJob | StreamJob = restored.job
        if "torch" in sys.modules and isinstance(self._job, DatasetJob):
            from feedline._batch.torch_collate import quickened

            self._job = dataclasses.replace(self._job, collate_fn=quickened(self._job.collate_fn))
        self._generators = restored.generators
        self._class_table = restored.class_table
        self._announce = announce
        self._packer = packing.Packer(self._class_table)
        self._maker: Maker | None = None
        self._setup_error: exceptions.Packed | None = None
        self._done = 0
        self._worker = 0
        self._warnings: set[str] = set()
        self._growth = Growth()
        self._has_outgrown = False

    def run(
        self,
        payload: bytes,
        given: tuple[int, int] | None,
        number: int,
        executor_number: int,
        fatal_steps: dict[int, str],
        arena: Arena,
    ) -> Reply:
        if self._job.has_lanes and number != self._done:
            return Reply([], lane_lost=fatal_steps)
        self._done += 1
        start = time.perf_counter()
        task = self._class_table.loads(payload)
        if type(task) is FirstTask:
            if self._done == 1:
                self._job = dataclasses.replace(self._job, **task.job_fields)
            task = task.task
        if task is None and given is not None:  # It was too large for a message.
            task = unpack_input(read_input(*given), self._class_table)
        has_diverged = False
        if self._maker is None and self._setup_error is None:
            has_diverged = not self._set_up(task, executor_number)
            start = time.perf_counter()
        elif isinstance(self._maker, StreamLaneMaker) and task.start is not None:
            self._maker.begin(task.start)
        if self._job.may_fork and placeholder.raised:
            return Reply([], needs_fork=placeholder.raised[0])
        if self._setup_error is not None or (maker := self._maker) is None or has_diverged:
            return Reply([], setup_error=self._setup_error, has_diverged=has_diverged)
        if isinstance(maker, KeyedLaneMaker):
            if task.pickled is None:
                return Reply([], origin=Checkpoint(maker.state()))
            if task.start is not None:
                fatal_steps = {**task.start.fatal_steps, **fatal_steps}

        maker.cost, maker.fatal_steps = CostMeter(), fatal_steps
        maker.progress = self._progress_for(task)
        with collating_into(arena):
            together = maker.make_together(task) if type(maker) is KeyedMaker else []
            results = [self._pack(it, arena, maker.cost) for it in together]
            for make in () if together else self._batches(task, given, executor_number):
                results.append(self._pack(make(), arena, maker.cost))
                arena.escape_views()
        if self._job.may_fork and placeholder.raised:
            return Reply([], needs_fork=placeholder.raised[0])
        cost = maker.cost.total(results, arena.used, time.perf_counter() - start, self._done == 1)
        if isinstance(maker, KeyedLaneMaker):
            return Reply(
                results, cost, maker.only_computes, fatal_steps=fatal_steps, traces=maker.traces
            )
        return Reply(results, cost, isinstance(maker, KeyedMaker) and maker.only_computes)

    def close(self) -> None:
        if isinstance(self._maker, StreamLaneMaker):
            self._maker.close()

    def is_spent(self) -> bool:
        """Whether this executor has outgrown its share of memory, and should be replaced."""
        if self._has_outgrown or (gained := self._growth.measure()) <= self._job.growth_limit_bytes:
            return False
        self._has_outgrown = True
        is_replaceable = getattr(self._job, "lane_seeds", None) is None
        if isinstance(self._maker, StreamLaneMaker):
            is_replaceable = self._maker.has_own_state
        _log.warning(
            "an executor has grown by %d MB, which is past its share of memory, and %s; look for a "
            "leak or an unbounded cache in the dataset",
            gained // 10**6,
            "is being replaced"
            if is_replaceable
            else "is kept because its batches would have to be made again",
        )
        return is_replaceable

    def _set_up(self, task: Any, executor_number: int) -> bool:
        """False if a lane has not come to where its last executor was."""
        job = self._job
        self._worker = number = task.start.lane if job.has_lanes else executor_number
        if isinstance(job, DatasetJob) and job.torch_workers:
            _pose_as_process(*job.torch_workers[number % len(job.torch_workers)], job.trainer_pid)
        common = self._progress, self._announce
        try:
            if isinstance(job, CallJob):
                self._maker = CallMaker(job, *common, self._generators, self._class_table)
            elif isinstance(job, StreamJob):
                self._maker = StreamLaneMaker(job, *common)
                self._maker.begin(task.start)
            elif job.in_lanes:
                self._maker = KeyedLaneMaker(
                    job, *common, self._generators, self._class_table, task.start
                )
                self._maker.open()
                return self._maker.catch_up()
            else:
                self._maker = KeyedMaker(job, *common, self._generators)
                self._maker.start(number, task.epoch)
            self._maker.initialise(number)
        except BaseException as failure:
            failure.add_note(f"While starting executor {number}.")
            self._setup_error = self._pack_error(failure)
        return True

    def _progress_for(self, task: Any) -> Any:
        if self._loop is None or not self._loop.is_on_trial():
            return self._progress
        opening = task.start if isinstance(self._maker, StreamLaneMaker) else None
        return AnnouncedProgress(self._loop, opening.start.samples if opening else 0)

    def _pack_error(self, error: BaseException) -> exceptions.Packed:
        if not getattr(self._job, "torch_workers", ()):
            return exceptions.pack(error, self._class_table)
        if isinstance(error, SampleError) and isinstance(error.__cause__, StopIteration):
            error = error.__cause__  # Under torch, a dataset can end its epoch so.
        return exceptions.pack(error, self._class_table, self._worker)

    def _batches(
        self, task: Any, given: tuple[int, int] | None, executor_number: int
    ) -> Iterator[Callable[[], BatchResult]]:
        if isinstance(self._maker, StreamLaneMaker):
            yield from self._maker.batches(task.batches, task.wants_state)
        elif isinstance(self._maker, KeyedLaneMaker):
            yield functools.partial(self._maker.make_next, task.pickled)
        elif isinstance(self._maker, CallMaker) and given is not None:
            yield functools.partial(self._maker.make, executor_number, task, read_input(*given))
        elif isinstance(self._maker, KeyedMaker):
            yield from self._maker.batches(executor_number, task)

    def _warn_of_placeholders(self, error: object) -> None:
        while placeholder.raised:
            reason = placeholder.raised.pop()
            if not isinstance(error, SnapshotError) and reason not in self._warnings:
                self._warnings.add(reason)
                _log.warning("the dataset's code has caught this error: %s", reason)

    def _pack(self, result: BatchResult, arena: Arena, cost: CostMeter) -> BatchResult:
        start = time.perf_counter()
        samples, value, error, losses, bookmark = result
        if samples is not None:
            try:
                value = self._packer.pack(value, arena)
            except Exception as failure:
                samples, value, error = None, None, failure
        if placeholder.raised and not self._job.may_fork:
            self._warn_of_placeholders(error)
        if error is not None:
            error = self._pack_error(error)
        cost.transfer_seconds += time.perf_counter() - start
        return BatchResult(samples, value, error, losses, bookmark)
