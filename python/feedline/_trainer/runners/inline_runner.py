"""Runs a job on the training thread, for num_workers=0, with the draws that executors make."""

import collections
import copy
import time
from typing import Any

from feedline import _native, _worker_info
from feedline._batch import arena, packing, seeding
from feedline._batch.calls import CallMaker, copy_input
from feedline._batch.job import CallJob, Job, KeyedJob, StreamJob
from feedline._batch.keyed import KeyedMaker
from feedline._batch.keyed_task import KeyedTask
from feedline._batch.results import BatchResult, CostMeter, Reply
from feedline._batch.state_record import generators_in
from feedline._batch.stream_lane import StreamLaneMaker
from feedline._batch.stream_task import StreamTask
from feedline._errors import SnapshotError
from feedline._snapshot.class_table import ClassTable, LocalClassTable
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.runner import Answer, Describe, Queue, Runner
from feedline._trainer.runners.snapshot_jobs import find_generators


def generators_of(job: Job) -> list[Any]:
    """Those that a snapshot would give executors. Makers look for any others themselves."""
    try:
        return find_generators(job)
    except SnapshotError:
        return []


def answer_of(
    result: BatchResult,
    cost: CostMeter,
    start: float,
    class_table: ClassTable,
    place: Placement,
    memory: arena.Arena | None = None,
) -> Answer:
    """For a batch that this thread began at `start`, and may have laid out in `memory`."""
    memory = memory or arena.Arena(None, arena.heap, 0)
    if result.samples is not None:
        try:
            result = result._replace(value=packing.Packer(class_table).pack(result.value, memory))
        except Exception as failure:
            result = result._replace(samples=None, value=None, error=failure)
    reply = Reply([result], cost.total([result], memory.used, time.perf_counter() - start))
    return Answer(reply, packing.Unpacker(memory.memory, memory.used // 64, class_table, place))


class InlineRunner(Runner):
    shares_with_trainer = True

    def __init__(self, job: Job, place: Placement) -> None:
        self._job = job
        self._place = place
        self.class_table = LocalClassTable()

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> "_InlineQueue":
        return _InlineQueue(self._job, self._place, self.class_table)


class _InlineQueue(Queue):
    def __init__(self, job: Job, place: Placement, class_table: ClassTable) -> None:
        self._job = job
        self._place = place
        self._tasks: collections.deque[Any] = collections.deque()
        self._answer: Answer | None = None
        self._class_table = class_table
        self._lane: StreamLaneMaker | None = None
        self._lane_task: Any = None  # From which the lane could be opened again.
        self._lane_random: dict[str, Any] = {}
        self._generators = self._kept = list[Any]()
        if not isinstance(job, StreamJob) and not job.is_self_contained:
            self._generators = generators_of(job)
            self._kept = [*self._generators, *generators_in(job, self._generators).values()]
        self._last_bytes = 0
        self._keyed: KeyedMaker | None = None
        self._caller: CallMaker | None = None

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        self._tasks.append(task if given is None else (task, given))

    def peek(self, describe: Describe | None) -> Answer | None:
        if self._answer is None and describe is not None:
            outer_info = _worker_info.current
            try:
                if self._job.is_self_contained:  # It draws nothing, and keeps no view.
                    memory = arena.Arena(None, arena.heap, self._last_bytes)
                    with arena.collating_into(memory):
                        self._answer = self._run(self._tasks[0], memory)
                    self._last_bytes = memory.used
                else:
                    with seeding.kept(self._kept), arena.collating_into(None):
                        self._answer = self._run(self._tasks[0], None)
            finally:
                _worker_info.current = outer_info
        return self._answer

    def drop(self) -> None:
        self._tasks.popleft()
        self._answer = None

    def _run(self, task: Any, memory: arena.Arena | None) -> Answer:
        job, cost, start = self._job, CostMeter(), time.perf_counter()
        if isinstance(job, CallJob):
            result = self._call(job, *task)
        elif isinstance(job, StreamJob):
            result = self._make_in_lane(job, task, cost)
        else:
            assert isinstance(job, KeyedJob)
            result = self._make_keyed(job, task, cost)
        if isinstance(result.error, KeyboardInterrupt):
            self._lane = None  # The next call makes this batch again.
            raise result.error
        if result.bookmark is not None:
            self._lane_task = self._lane_task._replace(start=result.bookmark)
        return answer_of(result, cost, start, self._class_table, self._place, memory)

    def _call(self, job: CallJob, task: Any, given: Any) -> BatchResult:
        if self._caller is None:
            self._caller = CallMaker(job, [0, 0], lambda: None, self._generators, self._class_table)
        return self._caller.make(0, task, copy_input(given.memory[: given.used]))

    def _make_keyed(self, job: KeyedJob, task: KeyedTask, cost: CostMeter) -> BatchResult:
        if self._keyed is None:
            self._keyed = KeyedMaker(job, [0, 0], lambda: None, self._generators)
            self._keyed.is_in_trainer = True
        self._keyed.cost = cost
        return self._keyed.make(0, task.epoch, 0, task.requests[0])

    def _make_in_lane(self, job: StreamJob, task: StreamTask, cost: CostMeter) -> BatchResult:
        if self._lane is None:
            self._lane_task = self._lane_task or task.start
            self._lane = StreamLaneMaker(job, [0, 0], lambda: None)
            self._lane.begin(copy.deepcopy(self._lane_task))
        else:
            self._lane.enter()
            seeding.load_globals(self._lane_random)
        self._lane.cost = cost
        result = self._lane.make_next()
        self._lane_random = seeding.save_globals()
        return result
