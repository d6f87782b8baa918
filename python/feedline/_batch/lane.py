"""Makes the batches of one lane of a stream, from its start or from a bookmark."""

import copy
import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline._batch import arena, digest, seeding
from feedline._batch.job import Bookmark, Job, LaneTask, Losses, Made
from feedline._batch.maker import BATCH_STEP, Crash, Maker, ends_quietly
from feedline._batch.own_state import is_lossy, is_stateful
from feedline._errors import Error


def describe_step(step: int | None, lane: int) -> str:
    """A step is a sample's number in the lane, plus BATCH_STEP for the collation it begins."""
    if step is None:
        return f"lane {lane}"
    subject = "the collation of the batch from " if step >= BATCH_STEP else ""
    return f"{subject}sample {step % BATCH_STEP} of lane {lane}"


class Lane(Maker):
    def __init__(self, job: Job, progress: Any, announce: Callable[[], None]) -> None:
        super().__init__(job, progress, announce)
        self._is_seeded = False

    def begin(self, task: LaneTask) -> None:
        """Starts a pass. The first is begun before worker_init_fn."""
        job, self._task = self._job, task
        self._mark = Bookmark()
        self._samples: Iterator[Any] | None = None
        self._holders: dict[str, Any] = {}  # Of the stream's own state.
        self._can_resume = False  # From that.
        self._drawn = 0
        self._ended = False
        own_seed = seeding.derive(job.seed, task.epoch, job.rank) + task.lane
        self._seed, numpy_seed = job.lane_seeds[task.lane] if job.lane_seeds else (own_seed, None)
        self.enter()
        if not self._is_seeded:
            seeding.seed_globals(self._seed, numpy_seed)
        self._is_seeded = True

    @property
    def has_own_state(self) -> bool:
        return self._can_resume

    def enter(self) -> None:
        self._enter(self._task.lane, self._task.epoch, self._seed)

    def make_next(self, _order: None = None) -> Made:
        self.condemned = {**self._task.condemned, **self.condemned}
        try:
            if self._samples is None and not self._ended:
                self._open()
            return self._next_batch()
        except BaseException as failure:
            self._ended = True
            error = Error(repr(failure)) if ends_quietly(failure) else failure
            error.add_note(f"That has ended lane {self._task.lane} of the stream.")
            return Made(None, None, error, None, self._mark._replace(ended=True))

    def _open(self) -> None:
        job, task = self._job, self._task
        dataset, is_whole = job.dataset, not is_lossy(job.dataset)
        start = task.start if task.start.state and is_whole else task.origin
        if task.prepare is not None:
            task.prepare(dataset)
        if not start.batches and start.random is not None:
            seeding.load_globals(start.random)
        state = start.state or {}
        if "dataset" in state:
            dataset.load_state_dict(state["dataset"])
        samples: Any = iter(dataset)
        self._samples = samples
        if job.asks_state and (is_whole or job.keeps_lossy_state):
            parts = {"dataset": dataset, "iterator": samples}
            if samples is dataset:
                del parts["dataset" if job.lane_seeds else "iterator"]  # As torchdata has it.
            self._holders = {name: part for name, part in parts.items() if is_stateful(part)}
        self._can_resume = is_whole and bool(self._holders)
        if "iterator" in state:
            samples.load_state_dict(state["iterator"])
        if start.batches:
            seeding.load_globals(start.random)
            self._mark, self._drawn = start, start.samples
        else:
            if job.lane_seeds is not None:
                self.origin = Bookmark(state=self._own_state())
            self._replay(task.start)

    def _replay(self, start: Bookmark) -> None:
        with arena.collating_into(None):
            while self._mark.batches < start.batches and not self._ended:
                made = self._next_batch()
                if self._ended and made.error is not None:
                    raise made.error
        if (self._mark.batches, self._mark.digest) != (start.batches, start.digest):
            raise Error(
                f"lane {self._task.lane} of the stream cannot go on after its {start.batches} "
                "batches: read again, it gave other samples. Draw its randomness from `random`, "
                "NumPy, torch or worker_info().seed, or give it state_dict() and load_state_dict()"
            )

    def _next_batch(self) -> Made:
        job, first, losses = self._job, self._drawn, Losses()
        wanted = job.batch_size or 1
        try:
            samples = self._draw(wanted, losses)
        except BaseException as failure:
            made = Made(None, None, failure, losses.close(0))
        else:
            if job.drop_last and len(samples) < wanted:
                samples = []
            name = self._name(first)
            made = self._collate(
                samples, BATCH_STEP + first, losses, lambda: f"the batch from {name}", len(samples)
            )
        self._mark = self._bookmark(made)
        return made._replace(bookmark=self._mark)

    def _draw(self, wanted: int, losses: Losses) -> list[Any]:
        samples: list[Any] = []
        while len(samples) < wanted and not self._ended:
            number, start = self._drawn, time.perf_counter()
            try:
                samples.append(self._run_step(number, 1, next, self._samples))
            except StopIteration:
                self._ended = True
                break
            except BaseException as failure:
                self._drawn += 1
                self._note_failure(failure, number, losses, len(samples))
                continue
            self._drawn += 1
            self.effort.sample_seconds.append(spent := time.perf_counter() - start)
            if spent > self.effort.slowest_seconds:
                self.effort.slowest_seconds, self.effort.slowest_sample = spent, number
        return samples

    def _note_failure(self, failure: BaseException, number: int, losses: Losses, good: int) -> None:
        if not isinstance(failure, Crash) and not inspect.isgenerator(self._samples):
            self._absorb(failure, number, losses, good)
            return
        self._ended = True
        error = self._blame(failure, number)
        error.add_note(
            f"The stream cannot go on past that sample, whatever on_error is, so lane "
            f"{self._task.lane} has ended. To skip such samples, do so inside the stream."
        )
        raise error

    def _name(self, key: Any) -> str:
        return describe_step(key, self._task.lane)

    def _bookmark(self, made: Made) -> Bookmark:
        mark = self._mark._replace(
            batches=self._mark.batches + 1, samples=self._drawn, ended=self._ended
        )
        if not self._can_resume or mark.batches == 1:
            mark = mark._replace(digest=digest.extend(mark.digest, made.value))
        if self._holders or self._job.lane_seeds:
            mark = mark._replace(state=self._own_state(), random=seeding.save_globals())
        return mark

    def _own_state(self) -> dict[str, Any] | None:
        return copy.deepcopy({name: it.state_dict() for name, it in self._holders.items()}) or None
