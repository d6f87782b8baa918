"""What one routed loader keeps from epoch to epoch: its metrics, and what makes starts quick."""

import weakref
from typing import Any

from feedline import _native
from feedline._batch.job import Job
from feedline._errors import SnapshotError
from feedline._patch.options import Options
from feedline._snapshot.namesakes import Namesakes
from feedline._trainer import log, placement
from feedline._trainer.drop_in.fallback import Fallback
from feedline._trainer.drop_in.moment import Moment
from feedline._trainer.python_jobs import jobs
from feedline._trainer.python_jobs.diagnosis import Diagnosis
from feedline._trainer.python_jobs.epoch import Shared
from feedline._trainer.python_jobs.inline_runner import InlineRunner, generators_of
from feedline._trainer.python_jobs.opening import open_runner
from feedline._trainer.python_jobs.pool_runner import PoolRunner
from feedline._trainer.python_jobs.runner import Runner
from feedline._trainer.python_jobs.seed_relay import relayed
from feedline._trainer.stages.pipeline import Stages, first_place

# By the loader's id, since an attribute would be copied and pickled with it.
_sessions: dict[int, "Session"] = {}


class Session:
    def __init__(self, options: Options, workers: int, in_lanes: bool) -> None:
        self.shape = options, workers, in_lanes
        self.last_place = last_place = placement.choose(options.device, None)
        self._device = last_place.target()
        self.place = first_place(options.stages or (), last_place)
        self._on_error = str(options.on_error)
        self._native = bool(options.native)
        settings = _native.Options(
            num_workers=workers,
            on_error=_native.OnError[self._on_error],
            sample_timeout=options.sample_timeout,
            broker=options.broker or "",
        )
        desk = _native.Desk(settings, in_lanes)
        self.shared = Shared(desk, Diagnosis(desk, in_lanes), self._on_error)
        self.stages = Stages(options.stages or (), desk, last_place)
        self._last: PoolRunner | None = None
        self._needs_fork = False
        weakref.finalize(self, desk.close).atexit = False

    @staticmethod
    def of(loader: object, options: Options, workers: int, in_lanes: bool) -> "Session":
        known = _sessions.get(id(loader))
        if known is None:
            weakref.finalize(loader, _sessions.pop, id(loader), None).atexit = False
        if known is None or known.shape != (options, workers, in_lanes) or known._has_moved():
            known = _sessions[id(loader)] = Session(options, workers, in_lanes)
        return known

    def describe(self, **fields: Any) -> Job:
        """A job with these fields, and the rest filled in."""
        return jobs.describe(
            self.shared.desk, on_error=self._on_error, native=self._native, is_routed=True, **fields
        )

    def open(self, job: Job, timeout: float = 0) -> Runner:
        """Snapshots the job, for new executors. One that they cannot serve is forked, if it may."""
        if not self.shared.desk.executors:
            return InlineRunner(job, self.place)
        return relayed(self._open_workers(job, timeout), job)

    def _has_moved(self) -> bool:
        """Whether the `device` argument means another than it did."""
        return self._device != self.last_place.target()

    def _open_workers(self, job: Job, timeout: float) -> Runner:
        if not (job.may_fork and self._needs_fork):
            try:
                runner = self._open_executors(job, timeout)
            except SnapshotError as error:
                if not job.may_fork:
                    raise
                self._tell(str(error))
            else:
                return self._guard(runner, job) if job.may_fork else runner
        return self._fork(job, generators_of(job), Namesakes(), Moment(job), timeout)

    def _open_executors(self, job: Job, timeout: float) -> PoolRunner:
        desk = self.shared.desk
        if self._last is not None:
            self._last.discard()
        runner = open_runner(job, desk, self.place, self._last)
        runner.timeout = timeout
        # torch's workers call worker_init_fn and a stream's __iter__ however soon they are ended.
        has_effects = job.is_stream or job.worker_init_fn is not None
        runner.starts_every_lane = bool(job.torch_workers) and has_effects and not desk.is_remote
        if desk.is_remote:
            self._last = runner  # Whose libraries and arrays the workers then keep for the next.
        return runner

    def _guard(self, runner: PoolRunner, job: Job) -> Runner:
        moment = Moment(job)

        def fork(reason: str) -> Runner:
            self._tell(reason)
            return self._fork(job, runner.generators, runner.namesakes, moment, runner.timeout)

        return Fallback(runner, fork)

    def _tell(self, reason: str) -> None:
        if not self._needs_fork:
            self._needs_fork = True
            log.warn(
                "this loader goes on in forked workers, as it would without feedline, because "
                + " ".join(reason.split())
            )

    def _fork(
        self, job: Job, generators: list[Any], namesakes: Namesakes, moment: Moment, timeout: float
    ) -> Runner:
        from feedline._trainer.drop_in.fork_runner import ForkRunner  # With the executors' side.

        timeouts = timeout, self.shape[0].sample_timeout
        return ForkRunner(job, generators, namesakes, moment.restore, self.place, timeouts)
