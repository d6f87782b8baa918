"""Runs a Python job on the pool's executors."""

import contextlib
import time
import weakref
from typing import Any

from feedline import _native
from feedline._errors import Error
from feedline._snapshot import snapshot
from feedline._snapshot.class_table import ClassTable
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners import interpreter, waiting
from feedline._trainer.runners.executors import Executors
from feedline._trainer.runners.pool_queue import LaneQueue, PoolQueue, raise_unless_exiting
from feedline._trainer.runners.runner import Runner

_POLL_SECONDS = 0.002


class PoolRunner(Runner):
    """One snapshot's job. It is closed when nothing holds it, or as the process exits."""

    def __init__(
        self,
        context: _native.LoaderContext,
        place: Placement,
        python: interpreter.Interpreter,
        parts: list[tuple[bytes, _native.Sealed]],
        taken: snapshot.Snapshot,
        differences: set[str],
    ) -> None:
        self.place = place
        self.parts = parts
        self.class_table = taken.class_table
        self.chunks = taken.chunks
        self.generators = taken.generators
        self._kept, self._has_copies = taken.kept, taken.has_copies
        self.shares_with_trainer = taken.shares_with_trainer
        self.differences = differences  # Between workers and this host; each is told once.
        self.python = python
        self.timeout = 0.0  # For each batch, unless it is 0.
        self.starts_every_lane = False  # Even if it is wound down first.
        self.lanes: weakref.WeakSet[LaneQueue] = weakref.WeakSet()
        self.is_remote = context.is_remote
        self.is_discarded = False
        self.job_fields: dict[str, Any] = {}  # Those that its snapshot leaves to its tasks.
        # Where it puts itself once it is wound down, if its loaded job may serve another epoch.
        self.spares: list[PoolRunner] | None = None
        self._is_self_contained = taken.may_stay_loaded and not taken.shares_with_trainer
        job = _native.Job(context, place.looks_up, *python, [sealed for _, sealed in parts])
        self.executors = Executors(job, context, differences, self)

    def is_reusable_for(self, python: interpreter.Interpreter, digests: list[bytes]) -> bool:
        is_same = python == self.python and digests == [digest for digest, _ in self.parts]
        return is_same and self.executors.is_open() and not self.is_discarded

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> PoolQueue:
        try:
            native = self.executors.job.queue(lanes)
        except Error as error:
            raise_unless_exiting(error)
        if not lanes:
            return PoolQueue(self, native, stopwatch, self.job_fields)
        self.lanes.add(lane := LaneQueue(self, native, stopwatch, self.job_fields))
        return lane

    def discard(self) -> None:
        self.is_discarded = True

    def is_stale(self) -> bool:
        return self.is_discarded or self._has_copies or self.executors.is_closed

    def pids(self) -> list[int]:
        return list(self.executors.job.processes())

    def wind_down(self) -> None:
        if self.starts_every_lane and self.executors.job.is_ours():
            with contextlib.suppress(Error):
                self._await_starts()
        self.executors.watch_exits(dismisses_all=True)
        spares, self.spares, executors = self.spares, None, self.executors
        if spares is None:
            return
        # The user's code may lead back to the loader, which must not be kept alive from here.
        self.class_table, self.generators = ClassTable(), []
        is_clean = not (executors.has_opened_files or executors.needs_fork or self.is_stale())
        if self._is_self_contained and is_clean:
            executors.started_at, executors.starts = None, 0
            spares[:] = [self]

    def close(self) -> None:
        self.executors.close()
        self.parts, self._kept, self.spare_inputs = [], [], []

    def _await_starts(self) -> None:
        deadline = time.monotonic() + waiting.START_SECONDS
        while time.monotonic() < deadline and not self.executors.is_closed:
            self.executors.relay()
            lanes = list(self.lanes)
            if self.executors.starts >= len(lanes) or not any(lane.is_awaited() for lane in lanes):
                return
            time.sleep(_POLL_SECONDS)
