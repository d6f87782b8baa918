"""Runs a job's tasks in an executor."""

import dataclasses
import functools
import logging
import multiprocessing.process
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline import _task_loop
from feedline._batch import exceptions, images, packing
from feedline._batch.arena import Arena, collating_into
from feedline._batch.calls import CallMaker, read_input
from feedline._batch.host_arrays import HostArrays
from feedline._batch.job import Effort, Job, Made, Reply, brief
from feedline._batch.keyed import KeyedMaker
from feedline._batch.keyed_lane import KeyedLane
from feedline._batch.lane import Lane
from feedline._batch.lane_task import Checkpoint
from feedline._batch.maker import Maker
from feedline._errors import SampleError, SnapshotError
from feedline._executor.growth import Growth
from feedline._executor.trial import AnnouncedProgress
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
        self._job: Job = restored.job
        if "torch" in sys.modules:
            from feedline._batch.torch_collate import quickened

            self._job = dataclasses.replace(self._job, collate_fn=quickened(self._job.collate_fn))
        self._generators = restored.generators
        self._namesakes = restored.namesakes
        self._announce = announce
        self._packer = packing.Packer(self._namesakes)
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
        seat: int,
        condemned: dict[int, str],
        arena: Arena,
    ) -> Reply:
        effort = Effort(is_first=self._done == 0)
        if self._job.has_lanes and number != self._done:
            return Reply([], effort, lane_lost=condemned)
        self._done += 1
        start = time.perf_counter()
        task = self._namesakes.loads(payload)
        if task is None and given is not None:  # It was too large for a message.
            memory = read_input(*given)
            unpacker = packing.Unpacker(memory, 0, self._namesakes, HostArrays())
            task = unpacker.unpack(pickle.loads(packing.read_trailer(memory)))
        has_diverged = False
        if self._maker is None and self._setup_error is None:
            has_diverged = not self._set_up(task, seat)
            start = time.perf_counter()
        elif isinstance(self._maker, Lane) and task[0] is not None:
            self._maker.begin(task[0])
        if self._job.may_fork and placeholder.told:
            return Reply([], effort, needs_fork=placeholder.told[0])
        if self._setup_error is not None or self._maker is None or has_diverged:
            return Reply([], effort, self._setup_error, has_diverged=has_diverged)
        if isinstance(self._maker, KeyedLane):
            if task[1] is None:
                return Reply([], effort, origin=Checkpoint(self._maker.state()))
            if task[0] is not None:
                condemned = {**task[0].condemned, **condemned}

        self._maker.effort, self._maker.condemned = effort, condemned
        self._maker.progress = self._progress_for(task)
        made = []
        with collating_into(arena):
            for make in self._batches(task, given, seat):
                made.append(self._pack(make(), arena, effort))
                arena.escape_views()
        effort.batches, effort.bytes = len(made), arena.used
        effort.files = images.take_work()
        effort.slowest_sample = brief(effort.slowest_sample)
        effort.code_seconds = time.perf_counter() - start - effort.transfer_seconds
        if self._job.may_fork and placeholder.told:
            return Reply([], effort, needs_fork=placeholder.told[0])
        if isinstance(self._maker, KeyedLane):
            trails, is_quiet = self._maker.trails, self._maker.is_quiet
            return Reply(made, effort, condemned=condemned, trails=trails, is_quiet=is_quiet)
        return Reply(made, effort)

    def close(self) -> None:
        if isinstance(self._maker, Lane):
            self._maker.close()

    def is_spent(self) -> bool:
        """Whether this executor has outgrown its share of memory, and should be replaced."""
        if self._has_outgrown or (gained := self._growth.measure()) <= self._job.growth_limit_bytes:
            return False
        self._has_outgrown = True
        is_replaceable = self._job.lane_seeds is None
        if isinstance(self._maker, Lane):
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

    def _set_up(self, task: Any, seat: int) -> bool:
        """False if a lane has not come to where its last executor was."""
        job = self._job
        self._worker = seat = task[0].lane if job.has_lanes else seat
        if job.torch_workers:
            _pose_as_process(*job.torch_workers[seat % len(job.torch_workers)], job.trainer_pid)
        try:
            if job.function is not None:
                self._maker = CallMaker(
                    job, self._progress, self._announce, self._generators, self._namesakes
                )
            elif job.is_stream:
                self._maker = Lane(job, self._progress, self._announce)
                self._maker.begin(task[0])
            elif job.has_keyed_lanes:
                self._maker = KeyedLane(
                    job, self._progress, self._announce, self._generators, self._namesakes, task[0]
                )
                self._maker.open()
                return self._maker.catch_up()
            else:
                self._maker = KeyedMaker(job, self._progress, self._announce, self._generators)
                self._maker.start(seat, task[0])
            self._maker.initialise(seat)
        except BaseException as failure:
            failure.add_note(f"While starting executor {seat}.")
            self._setup_error = self._pack_error(failure)
        return True

    def _progress_for(self, task: Any) -> Any:
        if self._loop is None or not self._loop.is_on_trial():
            return self._progress
        opening = task[0] if isinstance(self._maker, Lane) else None
        return AnnouncedProgress(self._loop, opening.start.samples if opening else 0)

    def _pack_error(self, error: BaseException) -> exceptions.Packed:
        if not self._job.torch_workers:
            return exceptions.pack(error, self._namesakes)
        if isinstance(error, SampleError) and isinstance(error.__cause__, StopIteration):
            error = error.__cause__  # Under torch, a dataset can end its epoch so.
        return exceptions.pack(error, self._namesakes, self._worker)

    def _batches(
        self, task: Any, given: tuple[int, int] | None, seat: int
    ) -> Iterator[Callable[[], Made]]:
        if isinstance(self._maker, Lane):
            yield from self._maker.batches(*task[1:])
        elif isinstance(self._maker, KeyedLane):
            yield functools.partial(self._maker.make_next, task[1])
        elif isinstance(self._maker, CallMaker) and given is not None:
            yield functools.partial(self._maker.make, seat, task, read_input(*given))
        elif isinstance(self._maker, KeyedMaker):
            epoch, orders = task
            for number, order in enumerate(orders):
                yield functools.partial(self._maker.make, seat, epoch, number, order)

    def _warn_of_placeholders(self, error: object) -> None:
        while placeholder.told:
            story = placeholder.told.pop()
            if not isinstance(error, SnapshotError) and story not in self._warnings:
                self._warnings.add(story)
                _log.warning("the dataset's code has caught this error: %s", story)

    def _pack(self, made: Made, arena: Arena, effort: Effort) -> Made:
        start = time.perf_counter()
        samples, value, error, losses, bookmark = made
        if samples is not None:
            try:
                value = self._packer.pack(value, arena)
            except Exception as failure:
                samples, value, error = None, None, failure
        if placeholder.told and not self._job.may_fork:
            self._warn_of_placeholders(error)
        if error is not None:
            error = self._pack_error(error)
        effort.samples += samples or 0
        effort.transfer_seconds += time.perf_counter() - start
        return Made(samples, value, error, losses, bookmark)
