"""Runs a job on the training thread, for num_workers=0, with the draws that executors make."""

import collections
import copy
import time
from typing import Any

from feedline import _native, _worker_info
from feedline._batch import arena, images, packing, seeding
from feedline._batch.calls import CallMaker, copy_input
from feedline._batch.job import Effort, Job, Made, Reply
from feedline._batch.keyed import KeyedMaker
from feedline._batch.lane import Lane
from feedline._batch.state_record import generators_in
from feedline._errors import SnapshotError
from feedline._snapshot.namesakes import Namesakes, OwnNamesakes
from feedline._trainer.placement import Placement
from feedline._trainer.python_jobs.inputs import Input
from feedline._trainer.python_jobs.opening import find_generators
from feedline._trainer.python_jobs.runner import Answer, Describe


def generators_of(job: Job) -> list[Any]:
    """Those that a snapshot would give executors. Makers look for any others themselves."""
    try:
        return find_generators(job)
    except SnapshotError:
        return []


class InlineRunner:
    shares_with_trainer = True

    def __init__(self, job: Job, place: Placement) -> None:
        self._job = job
        self._place = place
        self.namesakes: Namesakes = OwnNamesakes()
        self.spare_inputs: list[Input] = []

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> "_InlineQueue":
        return _InlineQueue(self._job, self._place, self.namesakes)

    def discard(self) -> None:
        """It keeps nothing between epochs."""

    def is_stale(self) -> bool:
        return False

    def pids(self) -> list[int]:
        return []

    def wind_down(self) -> None:
        """Nothing runs unless it is waited for."""


class _InlineQueue:
    def __init__(self, job: Job, place: Placement, namesakes: Namesakes) -> None:
        self._job = job
        self._place = place
        self._tasks: collections.deque[Any] = collections.deque()
        self._answer: Answer | None = None
        self._namesakes = namesakes
        self._lane: Lane | None = None
        self._lane_task: Any = None  # From which the lane could be opened again.
        self._lane_random: dict[str, Any] = {}
        self._generators = [] if job.is_stream else generators_of(job)
        self._kept = [
            *self._generators,
            *([] if job.is_stream else generators_in(job, self._generators).values()),
        ]
        self._keyed: KeyedMaker | None = None
        self._caller: CallMaker | None = None

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        self._tasks.append(task if given is None else (task, given))

    def peek(self, describe: Describe | None) -> Answer | None:
        if self._answer is None and describe is not None:
            outer_info = _worker_info.current
            try:
                with seeding.kept(self._kept), arena.collating_into(None):
                    self._answer = self._run(self._tasks[0])
            finally:
                _worker_info.current = outer_info
        return self._answer

    def attend(self, describe: Describe) -> None:
        """It never keeps the trainer waiting."""

    def pid(self) -> int | None:
        return None

    def drop(self) -> None:
        self._tasks.popleft()
        self._answer = None

    def _run(self, task: Any) -> Answer:
        start = time.perf_counter()
        effort = Effort(batches=1)
        if self._job.function is not None:
            made = self._call(*task)
        else:
            made = (self._make_in_lane if self._job.is_stream else self._make_keyed)(task, effort)
        memory = arena.Arena(None, arena.heap, 0)
        if isinstance(made.error, KeyboardInterrupt):
            self._lane = None  # The next call makes this batch again.
            raise made.error
        if made.bookmark is not None:
            self._lane_task = self._lane_task._replace(start=made.bookmark)
        if made.samples is not None:
            try:
                made = made._replace(value=packing.Packer(self._namesakes).pack(made.value, memory))
            except Exception as failure:
                made = made._replace(samples=None, value=None, error=failure)
        effort.samples, effort.bytes = made.samples or 0, memory.used
        effort.files = images.take_work()
        effort.code_seconds = time.perf_counter() - start - effort.transfer_seconds
        unpacker = packing.Unpacker(memory.memory, memory.used // 64, self._namesakes, self._place)
        return Answer(Reply([made], effort), unpacker)

    def _call(self, task: Any, given: Any) -> Made:
        if self._caller is None:
            self._caller = CallMaker(
                self._job, [0, 0], lambda: None, self._generators, self._namesakes
            )
        return self._caller.make(0, task, copy_input(given.memory[: given.used]))

    def _make_keyed(self, task: Any, effort: Effort) -> Made:
        epoch, (order,) = task
        if self._keyed is None:
            self._keyed = KeyedMaker(self._job, [0, 0], lambda: None, self._generators)
            self._keyed.is_in_trainer = True
        self._keyed.effort = effort
        return self._keyed.make(0, epoch, 0, order)

    def _make_in_lane(self, task: Any, effort: Effort) -> Made:
        if self._lane is None:
            self._lane_task = self._lane_task or task[0]
            self._lane = Lane(self._job, [0, 0], lambda: None)
            self._lane.begin(copy.deepcopy(self._lane_task))
        else:
            self._lane.enter()
            seeding.load_globals(self._lane_random)
        self._lane.effort = effort
        made = self._lane.make_next()
        self._lane_random = seeding.save_globals()
        return made
