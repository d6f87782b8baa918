"""Describes a loader's job, and keeps the runners that it opens for it."""

import logging
import weakref
from typing import Any

from feedline import _native
from feedline._batch.job import GROWTH_SHARE, Job
from feedline._trainer.placement import Placement
from feedline._trainer.python_jobs.inline_runner import InlineRunner
from feedline._trainer.python_jobs.opening import open_runner
from feedline._trainer.python_jobs.pool_runner import PoolRunner
from feedline._trainer.python_jobs.runner import Runner
from feedline._trainer.python_jobs.seed_relay import relayed
from feedline._trainer.shard import resolve as resolve_shard


def describe(desk: _native.Desk, shard: tuple[int, int] | None = None, **fields: Any) -> Job:
    """A job with these fields, and those that follow from its place. The rank is detected."""
    rank, world_size = shard or resolve_shard("auto")
    return Job(
        rank=rank,
        world_size=world_size,
        num_workers=desk.executors,
        growth_limit_bytes=int(GROWTH_SHARE * desk.memory_bytes / max(desk.executors, 1)),
        loggers=_describe_loggers(),
        **fields,
    )


def _describe_loggers() -> tuple[tuple[str, bool, bool], ...]:
    return tuple(
        (logger.name, bool(logger.handlers), bool(logger.propagate))
        for logger in (logging.root, *logging.root.manager.loggerDict.copy().values())
        if isinstance(logger, logging.Logger) and (logger.handlers or not logger.propagate)
    )


class Runners:
    """Each epoch's runner. Executors are kept while the job's snapshot stays the same."""

    def __init__(self, desk: _native.Desk, place: Placement) -> None:
        self._desk, self._place = desk, place
        self._last: PoolRunner | None = None
        self._relayed: Runner | None = None
        self._open: weakref.WeakSet[PoolRunner] = weakref.WeakSet()

    def open(self, job: Job) -> Runner:
        if not self._desk.executors:
            return InlineRunner(job, self._place)
        # The new job opens before the last one closes, so that they can share their libraries.
        self._last = open_runner(job, self._desk, self._place, self._last)
        self._open.add(self._last)
        self._relayed = relayed(self._last, job, self._relayed)
        return self._relayed

    def close(self) -> None:
        self._last = self._relayed = None
        for runner in list(self._open):
            runner.close()
