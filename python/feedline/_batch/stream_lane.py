"""Makes the batches of one lane of a stream, from its start or from a place that it had reached."""

import contextlib
import copy
import functools
import importlib
import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline._batch import arena, digest, seeding
from feedline._batch.failures import FailedSamples
from feedline._batch.job import StreamJob
from feedline._batch.maker import BATCH_STEP, NO_STEP, Crash, DatasetMaker, ends_quietly
from feedline._batch.own_state import is_stateful
from feedline._batch.results import BatchResult
from feedline._batch.side_effects import SideEffectWatch
from feedline._batch.split_check import SplitCheck
from feedline._batch.stream_task import Diverged, StreamPosition, StreamStart
from feedline._errors import Error


def describe_step(step: int | None, lane: int) -> str:
    """A step is a sample's number in the lane, plus BATCH_STEP for the collation it begins."""
    if step is None:
        return f"lane {lane}"
    subject = "the collation of the batch from " if step >= BATCH_STEP else ""
    return f"{subject}sample {step % BATCH_STEP} of lane {lane}"


class StreamLaneMaker(DatasetMaker):
    _job: StreamJob

    def __init__(self, job: StreamJob, progress: Any, announce: Callable[[], None]) -> None:
        super().__init__(job, progress, announce)
        self._pass: StreamStart | None = None  # Which the generators and worker_info() are set for.
        self._samples: Any = None
        self._holders: dict[str, Any] = {}  # Of the stream's own state.
        self._check: SplitCheck | None = None
        self._side_effects = SideEffectWatch(
            is_possible=bool(job.num_workers), is_strict=job.is_routed
        )
        self._wants_state = True

    def begin(self, opening: StreamStart) -> None:
        """Starts a pass. The first is begun before worker_init_fn."""
        self._opening, self._is_open = opening, False
        self._place, self._ended = StreamPosition(), False
        if self._pass is None:
            self._set_scene((*opening.earlier, opening)[0])

    def initialise(self, worker: int) -> None:
        with self._watching(), self._side_effects.following(is_batch=False):
            super().initialise(worker)

    @property
    def has_own_state(self) -> bool:
        """Whether another executor could go on without reading the whole pass again."""
        return bool(self._holders) and not self._job.is_routed

    def enter(self) -> None:
        assert self._pass is not None
        self._enter(self._pass.lane, self._pass.epoch, self._seed)

    def batches(self, count: int, wants_state: bool) -> Iterator[Callable[[], BatchResult]]:
        """The calls that make a task's batches. There are fewer if the stream ends."""
        self._wants_state = wants_state
        if not count:
            yield functools.partial(self.make_next, opens_only=True)
        # Imports and the opening of files belong to the first batch, and say nothing of the rest.
        with self._side_effects.counting(count if self._place.batches else 0):
            for _ in range(count):
                if not self._ended:
                    yield self.make_next

    def make_next(self, opens_only: bool = False) -> BatchResult:
        try:
            if not self._is_open:
                self._is_open = True
                with self._side_effects.following(is_batch=False):
                    self._open()
            if opens_only and self._wants_state:
                return BatchResult(None, bookmark=self._with_state(self._place))
            if opens_only:
                place = self._place._replace(random=seeding.save_globals())
                return BatchResult(None, bookmark=place)
            with self._side_effects.following(is_batch=True):
                result = self._next_batch()
            if self._ended or (self._holders and self._wants_state):
                return result._replace(bookmark=self._with_state(self._place))
            return result
        except BaseException as failure:
            self._ended = True
            error = Error(repr(failure)) if ends_quietly(failure) else failure
            error.add_note(f"That has ended lane {self._opening.lane} of the stream.")
            return BatchResult(None, None, error, None, self._place._replace(ended=True))

    def close(self) -> None:
        """Lets the stream's `with` and `finally` blocks end."""
        samples, self._samples, self._holders = self._samples, None, {}
        if inspect.isgenerator(samples):
            samples.close()

    def _set_scene(self, opening: StreamStart) -> None:
        job, is_first, self._pass = self._job, self._pass is None, opening
        own_seed = seeding.derive(job.seed, opening.epoch, job.rank) + opening.lane
        seeds = job.lane_seeds[opening.lane] if job.lane_seeds else (own_seed, None)
        self._seed = seeds[0]
        self.enter()
        if is_first:
            seeding.seed_globals(*seeds)
        if opening.pipe_seed is not None:
            generator = importlib.import_module("torch").Generator().manual_seed(opening.pipe_seed)
            settings = importlib.import_module("torch.utils.data.graph_settings")
            settings.apply_random_seed(job.dataset, generator)
        is_shared_out = job.num_workers > 1 or opening.must_split_ranks
        if is_shared_out and not job.is_routed and not opening.origin.batches:
            self._check = SplitCheck(job, opening.must_split_ranks)

    def _open(self) -> None:
        newly_fatal_steps = self.fatal_steps
        for opening in (*self._opening.earlier, self._opening):
            if opening is not self._pass:
                self._set_scene(opening)
            self._fatal_steps = {**(opening.fatal_steps or {}), **(opening.start.fatal_steps or {})}
            if opening is self._opening:
                self._fatal_steps |= newly_fatal_steps
            self.fatal_steps = self._fatal_steps
            if self._check is not None:
                self._check.start()
            with self._watching():
                self._load(opening)
            self._replay(opening)

    def _load(self, opening: StreamStart) -> None:
        job, dataset, origin = self._job, self._job.dataset, opening.origin
        state = origin.state or {}
        if job.first_states and opening.is_first:
            state = job.first_states[opening.lane]
        if "dataset" in state:
            dataset.load_state_dict(state["dataset"])
        # As in torch, the last pass's iterator is let go of only once there is a new one.
        self._samples = samples = iter(dataset)
        if job.asks_state:
            parts = {"dataset": dataset, "iterator": samples}
            if samples is dataset:
                del parts["dataset" if job.is_routed else "iterator"]  # As torchdata has it.
            self._holders = {name: part for name, part in parts.items() if is_stateful(part)}
        if "iterator" in state and is_stateful(samples):
            samples.load_state_dict(state["iterator"])
        if origin.random is not None:
            seeding.load_globals(origin.random)
        self._place, self._drawn, self._ended = origin, origin.samples, False

    def _replay(self, opening: StreamStart) -> None:
        start, result = opening.start, BatchResult(None)
        with arena.collating_into(None):
            while self._place.batches < start.batches and not self._ended:
                result = self._next_batch()
                if start.first not in (0, self._place.first):
                    break
        if (self._place.batches, self._place.digest) == (start.batches, start.digest):
            return
        if self._ended and isinstance(result.error, Error | KeyboardInterrupt):
            raise result.error
        remedy = "" if self._job.is_routed else ", or give it state_dict() and load_state_dict()"
        raise Diverged(
            f"lane {opening.lane} of the stream cannot go on after its {start.batches} batches: "
            "read again, it gave other samples. Draw its randomness from `random`, NumPy, torch "
            f"or worker_info().seed{remedy}"
        ) from result.error

    def _watching(self) -> contextlib.AbstractContextManager[None]:
        return self._check.watching() if self._check else contextlib.nullcontext()

    def _next_batch(self) -> BatchResult:
        job, first, failed, doubt = self._job, self._drawn, FailedSamples(self._job.on_error), None
        wanted = job.batch_size or 1
        try:
            if self._check is None:
                samples = self._draw(wanted, failed)
            else:
                samples, doubt = self._draw_checked(self._check, wanted, failed)
        except BaseException as failure:
            result = BatchResult(None, None, failure, failed.losses(0))
        else:
            if job.drop_last and len(samples) < wanted:
                samples = []
            self._collation_has_stopped = False
            result = self._collate(
                samples,
                BATCH_STEP + first,
                failed,
                lambda: f"the batch from {self._name(first)}",
                len(samples),
            )
            if self._collation_has_stopped and job.is_routed:  # Under torch, that ends the worker.
                result, self._ended = BatchResult(None), True
        last = self._place
        hashed = digest.extend(last.digest, result.value)
        self._place = StreamPosition(
            last.batches + 1,
            self._drawn,
            self._ended,
            hashed,
            last.first if last.batches else hashed,
            None,
            None,
            self._fatal_steps or None,
            self._side_effects.is_proven,
            self._check and self._check.sums(),
            doubt,
        )
        return BatchResult(result.samples, result.value, result.error, result.losses, self._place)

    def _run_step(self, step: int, samples: int, work: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return super()._run_step(step, samples, work, argument)
        except StopIteration:
            self._collation_has_stopped = True
            raise

    def _draw_checked(
        self, check: SplitCheck, wanted: int, failed: FailedSamples
    ) -> tuple[list[Any], str | None]:
        with check.watching():
            samples = self._draw(wanted, failed, check.add)
        try:
            return samples, check.judge(self._ended)
        except Error:
            self._ended = True
            raise

    def _draw(
        self, wanted: int, failed: FailedSamples, note: Callable[[Any], None] | None = None
    ) -> list[Any]:
        samples: list[Any] = []
        stream, progress, fatal_steps = self._samples, self.progress, self._fatal_steps
        cost, clock = self.cost, time.perf_counter
        number, before = self._drawn, clock()
        progress[1] = 1
        try:
            while len(samples) < wanted:
                number += 1
                try:
                    if fatal_steps and number - 1 in fatal_steps:
                        raise Crash(fatal_steps[number - 1])
                    progress[0] = number - 1
                    samples.append(next(stream))
                except StopIteration:
                    number, self._ended = number - 1, True
                    break
                except BaseException as failure:
                    self._note_failure(failure, number - 1, failed, len(samples))
                    continue
                if note is not None:
                    note(samples[-1])
                now = clock()
                cost.add_sample(number - 1, now - before)
                before = now
        finally:
            progress[0], self._drawn = NO_STEP, number
        return samples

    def _note_failure(
        self, failure: BaseException, number: int, failed: FailedSamples, good: int
    ) -> None:
        if not isinstance(failure, Crash) and not inspect.isgenerator(self._samples):
            self._absorb(failure, number, failed, good)
            return
        self._ended = True
        error = self._blame(failure, number)
        error.add_note(
            f"The stream cannot go on past that sample, whatever on_error is, so lane "
            f"{self._opening.lane} has ended. To skip such samples, do so inside the stream."
        )
        raise error

    def _name(self, key: Any) -> str:
        return describe_step(key, self._opening.lane)

    def _with_state(self, place: StreamPosition) -> StreamPosition:
        state = copy.deepcopy({name: it.state_dict() for name, it in self._holders.items()})
        # A framework's workers need the generators only for their next pass.
        needs_random = place.ended if self._job.is_routed else bool(state)
        random = seeding.save_globals() if needs_random else None
        return place._replace(state=state or None, random=random)
