"""What the makers of all kinds of task have in common."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from feedline import _source_base, _worker_info
from feedline._batch import exceptions
from feedline._batch.collate import collate
from feedline._batch.failures import FailedSamples
from feedline._batch.job import DatasetJob, Job, StreamJob
from feedline._batch.keyed_task import brief
from feedline._batch.results import BatchResult, CostMeter
from feedline._errors import Error, FatalSample, JobError, SampleError, SnapshotError, WorkerDied
from feedline._failures import Action
from feedline._snapshot import placeholder

# A step is the number by which an executor tells its worker what it is doing: a batch of the task,
# a place in that batch, and the attempt to fill that place.
BATCH_STEP, PLACE_STEP = 1 << 48, 1 << 8
FETCH_STEP = BATCH_STEP - PLACE_STEP  # All of the batch's samples in one call.
COLLATE_STEP = FETCH_STEP + 1
REFETCH_STEP = FETCH_STEP + 2  # Those that have not failed, in one call again.
NO_STEP = _source_base.NO_STEP

_DIED = "DataLoader worker exited unexpectedly: "
_NEVER_SKIPPED = SnapshotError, JobError, KeyboardInterrupt


class Crash(Exception):
    """Stands for a step that is not run, because it has killed executors or overrun its time."""


def ends_quietly(failure: BaseException) -> bool:
    """Whether, raised in the trainer, it could end a loop, a task or the program without a word."""
    is_loud = isinstance(failure, Exception | KeyboardInterrupt)
    return isinstance(failure, StopIteration) or not is_loud


class Maker:
    def __init__(self, job: Job, progress: Any, announce: Callable[[], None]) -> None:
        """`progress` takes the step and its count of samples; `announce` a new worker_info()."""
        self.cost = CostMeter()
        self.fatal_steps: Mapping[int, str] = {}
        self._job = job
        self.progress = progress
        self._announce = announce
        # An executor's third word says that it is to go. torch's workers finish their batch.
        self._may_be_dismissed = len(progress) > 2 and not job.is_routed

    def initialise(self, worker: int) -> None:
        """Once, before its first task."""

    def _enter(self, worker: int, epoch: int, seed: int) -> None:
        job, dataset = self._job, getattr(self._job, "dataset", None)
        workers = max(job.num_workers, 1)
        _worker_info.current = worker, workers, seed, epoch, job.rank, job.world_size, dataset
        _source_base.progress = self.progress
        self._announce()

    def _stop_if_dismissed(self) -> None:
        if self._may_be_dismissed and self.progress[2]:
            raise JobError("the executor has been dismissed")

    def _run_step(self, step: int, samples: int, work: Callable[[Any], Any], argument: Any) -> Any:
        if step in self.fatal_steps:
            raise Crash(self.fatal_steps[step])
        self._stop_if_dismissed()
        self.progress[1] = samples
        self.progress[0] = step
        try:
            return work(argument)
        except Exception as error:
            placeholder.check(error)
            raise
        finally:
            self.progress[0] = NO_STEP
            self.progress[1] = 1


class DatasetMaker(Maker):
    _job: DatasetJob

    def initialise(self, worker: int) -> None:
        if self._job.worker_init_fn is not None:
            self._job.worker_init_fn(worker)

    def _absorb(
        self, failure: BaseException, key: object, failed: FailedSamples, good: int
    ) -> Action:
        """Counts a sample as lost, or raises the error that takes its batch's place."""
        placeholder.check(failure)
        if isinstance(failure, _NEVER_SKIPPED):
            raise self._blame(failure, key)
        cause = str(failure) if isinstance(failure, Crash) else exceptions.summary(failure)
        is_named = type(failure) is SampleError and type(key) is int and failure.index == key
        story = str(failure) if is_named else f"{self._origin(key)}: {cause}"
        if (action := failed.add(key, failure, story, good)) is Action.raise_it:
            raise self._blame(failure, key)
        return action

    def _blame(self, failure: BaseException, key: object) -> BaseException:
        sample = self._name(key)
        kind, start = (FatalSample, _DIED) if self._job.torch_workers else (SampleError, "")
        if isinstance(failure, Crash):
            return kind(f"{start}{sample}: {failure}", key)
        if ends_quietly(failure):
            error = kind(f"{start}{sample} raised {failure!r}", key)
            error.__cause__ = failure
            return error
        failure.add_note(f"While loading {sample}.")
        return failure

    def _origin(self, key: object) -> str:
        """For a sample that is passed over."""
        return f"sample {brief(key)}"

    def _name(self, key: object) -> str:
        return self._origin(key)

    def _collation(self) -> Callable[[Any], Any]:
        """For a job with no collate_fn."""
        return collate

    def _collate(
        self, samples: Any, step: int, failed: FailedSamples, batch: Callable[[], str], asked: int
    ) -> BatchResult:
        """`samples` is a list, or whatever __getitems__ gave for the `asked` keys."""
        job = self._job
        count = len(samples) if type(samples) is list else asked
        lost = failed.losses(count)
        if not count and (lost or isinstance(job, StreamJob)):
            return BatchResult(None, losses=lost)
        if job.batch_size is None and job.collate_fn is None:
            return BatchResult(1, samples[0], None, lost)
        start = time.perf_counter()
        try:
            argument = samples[0] if job.batch_size is None else samples
            value = self._run_step(step, count, job.collate_fn or self._collation(), argument)
        except BaseException as failure:
            if isinstance(failure, Crash) or ends_quietly(failure):
                cause = failure if isinstance(failure, Crash) else repr(failure)
                kind, prefix = (WorkerDied, _DIED) if job.torch_workers else (Error, "")
                error = kind(f"{prefix}collating {batch()} failed: {cause}")
                return BatchResult(None, None, error, lost)
            failure.add_note(f"While collating {batch()}.")
            return BatchResult(None, None, failure, lost)
        if job.collate_fn is None:
            self.cost.transfer_seconds += time.perf_counter() - start
        return BatchResult(count, value, None, lost)
