"""What the makers of keyed batches and of lanes have in common."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from feedline import _worker_info
from feedline._batch import absence, exceptions
from feedline._batch.collate import collate
from feedline._batch.job import MAX_FAILURES_IN_A_ROW, Effort, Job, Losses, Made, brief
from feedline._errors import Error, FatalSample, JobError, SampleError, SnapshotError, WorkerDied
from feedline._snapshot import placeholder

# A step is the number by which an executor tells its worker what it is doing: a batch of the task,
# a place in that batch, and the attempt to fill that place.
BATCH_STEP, PLACE_STEP = 1 << 48, 1 << 8
FETCH_STEP = BATCH_STEP - PLACE_STEP  # All of the batch's samples in one call.
COLLATE_STEP = FETCH_STEP + 1
NO_STEP = 2**64 - 1

_DIED = "DataLoader worker exited unexpectedly: "
_NEVER_SKIPPED = SnapshotError, JobError, KeyboardInterrupt


class Crash(Exception):
    """Stands for a step that is not run, because it has killed executors or overrun its time."""


def ends_quietly(failure: BaseException) -> bool:
    """Whether, raised in the trainer, it could end a loop, a task or the program without a word."""
    return isinstance(failure, StopIteration) or not isinstance(
        failure, Exception | KeyboardInterrupt
    )


def too_many_failures(losses: Losses) -> SampleError:
    key, example = losses.listed[0]
    return SampleError(
        f"{MAX_FAILURES_IN_A_ROW} samples failed in a row, so check the data and its storage; one "
        f"was {example}",
        key,
    )


class Maker:
    def __init__(self, job: Job, progress: Any, announce: Callable[[], None]) -> None:
        """`progress` takes the step and its count of samples; `announce` a new worker_info()."""
        self.effort = Effort()
        self.condemned: Mapping[int, str] = {}
        self._job = job
        self.progress = progress
        self._announce = announce
        # An executor's third word says that it is to go. torch's workers finish their batch.
        self._may_be_dismissed = len(progress) > 2 and not job.is_routed

    def initialise(self, worker: int) -> None:
        if self._job.worker_init_fn is not None:
            self._job.worker_init_fn(worker)

    def _enter(self, worker: int, epoch: int, seed: int) -> None:
        job = self._job
        num_workers = max(job.num_workers, 1)
        _worker_info.current = (
            worker,
            num_workers,
            seed,
            epoch,
            job.rank,
            job.world_size,
            job.dataset,
        )
        self._announce()

    def _stop_if_dismissed(self) -> None:
        if self._may_be_dismissed and self.progress[2]:
            raise JobError("the executor has been dismissed")

    def _run_step(self, step: int, samples: int, work: Callable[[Any], Any], argument: Any) -> Any:
        if step in self.condemned:
            raise Crash(self.condemned[step])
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

    def _absorb(self, failure: BaseException, key: object, losses: Losses, good: int) -> None:
        """Counts a sample as lost, or raises the error that takes its batch's place."""
        placeholder.check(failure)
        if self._job.on_error == "raise" or isinstance(failure, _NEVER_SKIPPED):
            raise self._blame(failure, key)
        cause = str(failure) if isinstance(failure, Crash) else exceptions.summary(failure)
        losses.add(key, cause, good)
        losses.absent = losses.absent or absence.find(failure)
        if losses.trailing == MAX_FAILURES_IN_A_ROW:
            raise too_many_failures(losses) from failure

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

    def _name(self, key: object) -> str:
        return f"sample {brief(key)}"

    def _collate(
        self, samples: Any, step: int, losses: Losses, batch: Callable[[], str], asked: int
    ) -> Made:
        """`samples` is a list, or whatever __getitems__ gave for the `asked` keys."""
        job = self._job
        count = len(samples) if type(samples) is list else asked
        lost = losses.close(count)
        if not count and (lost or job.is_stream):
            return Made(None, losses=lost)
        if job.batch_size is None and job.collate_fn is None:
            return Made(1, samples[0], None, lost)
        start = time.perf_counter()
        try:
            argument = samples[0] if job.batch_size is None else samples
            value = self._run_step(step, count, job.collate_fn or collate, argument)
        except BaseException as failure:
            if isinstance(failure, Crash) or ends_quietly(failure):
                cause = failure if isinstance(failure, Crash) else repr(failure)
                kind, prefix = (WorkerDied, _DIED) if job.torch_workers else (Error, "")
                return Made(None, None, kind(f"{prefix}collating {batch()} failed: {cause}"), lost)
            failure.add_note(f"While collating {batch()}.")
            return Made(None, None, failure, lost)
        if job.collate_fn is None:
            self.effort.transfer_seconds += time.perf_counter() - start
        return Made(count, value, None, lost)
