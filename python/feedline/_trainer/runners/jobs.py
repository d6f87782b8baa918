"""Describes a loader's job, and keeps the runners that it opens for it."""

import logging
import weakref
from typing import Any, TypeVar

from feedline import _native
from feedline._batch.job import GROWTH_SHARE, Job
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners.inline_runner import InlineRunner
from feedline._trainer.runners.pool_runner import PoolRunner
from feedline._trainer.runners.runner import Runner
from feedline._trainer.runners.seed_relay import relayed
from feedline._trainer.runners.snapshot_jobs import open_runner
from feedline._trainer.shard import resolve as resolve_shard

_Job = TypeVar("_Job", bound=Job)


def describe(
    kind: type[_Job],
    context: _native.LoaderContext,
    place: Placement,
    shard: tuple[int, int] | None = None,
    **fields: Any,
) -> _Job:
    """A job with these fields, and those that follow from where it runs. The rank is detected."""
    rank, world_size = shard or resolve_shard("auto")
    return kind(
        rank=rank,
        world_size=world_size,
        num_workers=context.executors,
        growth_limit_bytes=int(GROWTH_SHARE * context.memory_bytes / max(context.executors, 1)),
        sends_levels=bool(context.executors) and (context.is_remote or place.looks_up),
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

    def __init__(self, context: _native.LoaderContext, place: Placement) -> None:
        self._context, self._place = context, place
        self._last: PoolRunner | None = None
        self._relayed: Runner | None = None
        self._open: weakref.WeakSet[PoolRunner] = weakref.WeakSet()

    def open(self, job: Job) -> Runner:
        if not self._context.executors:
            return InlineRunner(job, self._place)
        last = self._last
        if job.is_self_contained and last and last.executors.is_open() and not last.is_stale():
            return last
        # The new job opens before the last one closes, so that they can share their libraries.
        self._last = open_runner(job, self._context, self._place, self._last)
        self._open.add(self._last)
        self._relayed = relayed(self._last, job, self._relayed)
        return self._relayed

    def close(self) -> None:
        self._last = self._relayed = None
        for runner in list(self._open):
            runner.close()
