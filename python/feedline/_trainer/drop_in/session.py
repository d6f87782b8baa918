"""What one routed loader keeps from epoch to epoch: its metrics, and what makes starts quick."""

import dataclasses
import weakref
from typing import Any

from feedline import _native
from feedline._batch.job import DatasetJob, StreamJob
from feedline._errors import SnapshotError
from feedline._routing_options import Options
from feedline._snapshot.class_table import ClassTable
from feedline._trainer import log
from feedline._trainer.devices import placement
from feedline._trainer.drop_in.fallback import Fallback
from feedline._trainer.drop_in.fork_state import ForkState
from feedline._trainer.runners import jobs
from feedline._trainer.runners.inline_runner import InlineRunner, generators_of
from feedline._trainer.runners.pool_runner import PoolRunner
from feedline._trainer.runners.runner import Runner
from feedline._trainer.runners.seed_relay import relayed
from feedline._trainer.runners.snapshot_jobs import open_runner
from feedline._trainer.stages.pipeline import Stages, first_place

_EACH_EPOCH: dict[str, Any] = {"seed": 0, "lane_seeds": None, "torch_workers": ()}

# By the loader's id, since an attribute would be copied and pickled with it.
_sessions: dict[int, "Session"] = {}


class Session:
    def __init__(self, options: Options, workers: int, in_lanes: bool) -> None:
        self.shape = options, workers, in_lanes
        self.last_place = last_place = placement.choose(options.device, None)
        self._device = last_place.target()
        self.place = first_place(options.stages or (), last_place)
        self.on_error = str(options.on_error)
        self._native = bool(options.native)
        settings = _native.Options(
            num_workers=workers,
            on_error=_native.OnError[self.on_error],
            sample_timeout=options.sample_timeout,
            broker=options.broker or "",
        )
        self.context = context = _native.LoaderContext(settings, in_lanes)
        self.stages = Stages(options.stages or (), context, last_place)
        self._last: PoolRunner | None = None
        self._spares: list[PoolRunner] = []
        self._chunks: object = None
        self._needs_fork = False
        weakref.finalize(self, context.unregister).atexit = False

    @staticmethod
    def of(loader: object, options: Options, workers: int, in_lanes: bool) -> "Session":
        known = _sessions.get(id(loader))
        if known is None:
            weakref.finalize(loader, _sessions.pop, id(loader), None).atexit = False
        if known is None or known.shape != (options, workers, in_lanes) or known._has_moved():
            known = _sessions[id(loader)] = Session(options, workers, in_lanes)
        return known

    def describe(self, kind: type[DatasetJob], **fields: Any) -> DatasetJob:
        """A job with these fields, and the rest filled in."""
        return jobs.describe(
            kind,
            self.context,
            self.place,
            on_error=self.on_error,
            native=self._native,
            is_routed=True,
            **fields,
        )

    def open(self, job: DatasetJob, timeout: float = 0) -> Runner:
        """Snapshots the job, for new executors. One that they cannot serve is forked, if it may."""
        if not self.context.executors:
            return InlineRunner(job, self.place)
        return relayed(self._open_workers(job, timeout), job)

    def _has_moved(self) -> bool:
        """Whether the `device` argument means another than it did."""
        return self._device != self.last_place.target()

    def _open_workers(self, job: DatasetJob, timeout: float) -> Runner:
        if not (job.may_fork and self._needs_fork):
            try:
                runner = self._open_executors(job, timeout)
            except SnapshotError as error:
                if not job.may_fork:
                    raise
                self._tell(str(error))
            else:
                return self._guard(runner, job) if job.may_fork else runner
        return self._fork(job, generators_of(job), ClassTable(), ForkState(job), timeout)

    def _open_executors(self, job: DatasetJob, timeout: float) -> PoolRunner:
        context = self.context
        if self._last is not None:
            self._last.discard()
        last = self._spares.pop() if self._spares else self._last
        runner = open_runner(dataclasses.replace(job, **_EACH_EPOCH), context, self.place, last)
        runner.job_fields = {name: getattr(job, name) for name in _EACH_EPOCH}
        runner.spares, self._chunks = self._spares, runner.chunks
        runner.timeout = timeout
        # torch's workers call worker_init_fn and a stream's __iter__ however soon they are ended.
        has_effects = isinstance(job, StreamJob) or job.worker_init_fn is not None
        runner.starts_every_lane = bool(job.torch_workers) and has_effects and not context.is_remote
        if context.is_remote:
            self._last = runner  # Whose libraries and arrays the workers then keep for the next.
        return runner

    def _guard(self, runner: PoolRunner, job: DatasetJob) -> Runner:
        fork_state = ForkState(job, runner.chunks)

        def fork(reason: str) -> Runner:
            self._tell(reason)
            return self._fork(
                job, runner.generators, runner.class_table, fork_state, runner.timeout
            )

        return Fallback(runner, fork)

    def _tell(self, reason: str) -> None:
        if not self._needs_fork:
            self._needs_fork = True
            log.warn(
                "this loader goes on in forked workers, as it would without feedline, because "
                + " ".join(reason.split())
            )

    def _fork(
        self,
        job: DatasetJob,
        generators: list[Any],
        class_table: ClassTable,
        fork_state: ForkState,
        timeout: float,
    ) -> Runner:
        from feedline._trainer.drop_in.fork_runner import ForkRunner  # With the executors' side.

        timeouts = timeout, self.shape[0].sample_timeout
        return ForkRunner(job, generators, class_table, fork_state.restore, self.place, timeouts)
