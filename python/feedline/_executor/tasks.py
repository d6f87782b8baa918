"""Runs a job's tasks in an executor."""

import dataclasses
import functools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline import _task_loop
from feedline._batch import exceptions, images, packing
from feedline._batch.arena import Arena, collating_into
from feedline._batch.calls import CallMaker, read_input
from feedline._batch.job import Effort, Job, Made, Reply, brief
from feedline._batch.keyed import KeyedMaker
from feedline._batch.keyed_lane import KeyedLane
from feedline._batch.lane import Lane
from feedline._batch.maker import Maker
from feedline._errors import SnapshotError
from feedline._executor.growth import Growth
from feedline._snapshot import placeholder
from feedline._snapshot.snapshot import Restored

_log = logging.getLogger("feedline")


class Tasks:
    def __init__(
        self, loop: _task_loop.TaskLoop, restored: Restored, announce: Callable[[], None]
    ) -> None:
        self._progress = loop.progress().data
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
        if self._maker is None:
            self._set_up(task, seat)
        elif isinstance(self._maker, Lane | KeyedLane) and task[0] is not None:
            self._maker.begin(task[0])
        if self._job.may_fork and placeholder.told:
            return Reply([], effort, needs_fork=placeholder.told[0])
        if self._setup_error is not None or self._maker is None:
            return Reply([], effort, self._setup_error)

        self._maker.effort, self._maker.condemned = effort, condemned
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
        has_begun = isinstance(self._maker, Lane | KeyedLane) and task[0] is not None
        return Reply(made, effort, origin=self._maker.origin if has_begun else None)

    def is_spent(self) -> bool:
        """Whether this executor has outgrown its share of memory, and should be replaced."""
        if self._has_outgrown or (gained := self._growth.measure()) <= self._job.growth_limit_bytes:
            return False
        self._has_outgrown = True
        is_replaceable = not isinstance(self._maker, Lane) or self._maker.has_own_state
        _log.warning(
            "an executor has grown by %d MB, which is past its share of memory, and %s; look for a "
            "leak or an unbounded cache in the dataset",
            gained // 10**6,
            "is being replaced"
            if is_replaceable
            else "is kept because its stream would have to be read again",
        )
        return is_replaceable

    def _set_up(self, task: Any, seat: int) -> None:
        job = self._job
        try:
            if job.function is not None:
                self._maker = CallMaker(
                    job, self._progress, self._announce, self._generators, self._namesakes
                )
            elif job.has_lanes:
                self._maker, seat = (
                    (
                        Lane(job, self._progress, self._announce)
                        if job.is_stream
                        else KeyedLane(job, self._progress, self._announce, self._generators)
                    ),
                    task[0].lane,
                )
                self._maker.begin(task[0])
            else:
                self._maker = KeyedMaker(job, self._progress, self._announce, self._generators)
                self._maker.start(seat, task[0])
            self._maker.initialise(seat)
        except BaseException as failure:
            failure.add_note(f"While starting executor {seat}.")
            self._setup_error = exceptions.pack(failure, self._namesakes)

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
            error = exceptions.pack(error, self._namesakes)
        effort.samples += samples or 0
        effort.transfer_seconds += time.perf_counter() - start
        return Made(samples, value, error, losses, bookmark)
