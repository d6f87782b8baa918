"""Makes a map-style dataset's batches on one executor, as one of torch's workers would."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from feedline._batch import seeding
from feedline._batch.job import Bookmark, Job, LaneTask, Made, Order
from feedline._batch.keyed import KeyedMaker
from feedline._batch.own_state import is_stateful


class KeyedLane(KeyedMaker):
    def __init__(
        self, job: Job, progress: Any, announce: Callable[[], None], generators: Sequence[Any]
    ) -> None:
        super().__init__(job, progress, announce, generators)
        self._task = LaneTask(0, 0, Bookmark(), {})
        self._is_open = False

    def begin(self, task: LaneTask) -> None:
        """Starts a pass. The first is begun before worker_init_fn."""
        if self._job.lane_seeds is None:
            self.start(task.lane, task.epoch)
        else:
            seeds = self._job.lane_seeds[task.lane]
            self._enter(task.lane, task.epoch, seeds[0])
            if not self._is_open:
                seeding.seed_globals(*seeds)
        self._task, self._is_open = task, False

    def make_next(self, order: Order) -> Made:
        task, job = self._task, self._job
        self.condemned = {**task.condemned, **self.condemned}
        task.condemned.clear()  # Each batch has the same steps, and these were the first one's.
        if not self._is_open:
            self._is_open = True
            self._restore(task.start)
            self.origin = self._bookmark()
        if job.lane_seeds is None:
            made = self.make(task.lane, task.epoch, 0, order)
        else:
            made = self._make(0, order, seeding.derive(job.seed, task.epoch, job.rank, order[0]))
        return made._replace(bookmark=self._bookmark())

    def _restore(self, start: Bookmark) -> None:
        if start.state is not None:
            self._job.dataset.load_state_dict(start.state["dataset"])
        if start.random is not None:
            seeding.load_globals(start.random)
            seeding.load_held(self._generators, start.random["held"])

    def _bookmark(self) -> Bookmark:
        job, mark = self._job, Bookmark()
        if job.asks_state and is_stateful(job.dataset):
            mark = mark._replace(state={"dataset": copy.deepcopy(job.dataset.state_dict())})
        if job.lane_seeds is not None:
            held = seeding.save_held(self._generators)
            mark = mark._replace(random={**seeding.save_globals(), "held": held})
        return mark
