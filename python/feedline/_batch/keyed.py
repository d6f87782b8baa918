"""Makes the batches of a map-style dataset."""

import contextlib
import functools
import itertools
import operator
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

from feedline import _failures, _source_base
from feedline._batch import seeding
from feedline._batch.drawn_once import DrawnOnce
from feedline._batch.failures import FailedSamples
from feedline._batch.fixed_seeds import SeedWatch
from feedline._batch.job import KeyedJob
from feedline._batch.keyed_task import BatchRequest, KeyedTask, brief
from feedline._batch.maker import (
    BATCH_STEP,
    COLLATE_STEP,
    FETCH_STEP,
    NO_STEP,
    PLACE_STEP,
    REFETCH_STEP,
    Crash,
    DatasetMaker,
)
from feedline._batch.results import BatchResult
from feedline._batch.seeder import Fixed, Seeder, name_generators, name_globals
from feedline._batch.side_effects import SideEffectWatch
from feedline._batch.state_record import StateRecord, generators_in
from feedline._errors import JobError, SampleError

Fetch = Callable[[Any], Any]


def describe_step(step: int | None, requests: Sequence[BatchRequest]) -> str:
    """What a maker is doing at `step` of a task with these requests."""
    if step is None or step // BATCH_STEP >= len(requests):
        return f"the batch of samples {brief(requests[0].keys)}"
    keys = requests[step // BATCH_STEP].keys
    place, attempt = divmod(step % BATCH_STEP, PLACE_STEP)
    if place >= len(keys):
        return f"the {'collation' if attempt == 1 else 'batch'} of samples {brief(keys)}"
    return f"{'a replacement for ' if attempt else ''}sample {brief(keys[place])}"


class KeyedMaker(DatasetMaker):
    _job: KeyedJob

    def __init__(
        self, job: KeyedJob, progress: Any, announce: Callable[[], None], generators: Sequence[Any]
    ) -> None:
        super().__init__(job, progress, announce)
        self.is_in_trainer = False
        self._side_effects = SideEffectWatch(is_possible=job.may_run_ahead, is_strict=True)
        self._generators = generators
        self._fixed: Fixed = {}
        self._seeder: Seeder | None = None
        self._drawn_once: DrawnOnce | None = None
        self._in_bulk = job.batch_size is not None and _source_base.fetches_in_bulk(self._dataset)

    @property
    def _dataset(self) -> Any:
        """What the keys are of."""
        return self._job.dataset._parts if self._job.is_mixed else self._job.dataset

    @property
    def only_computes(self) -> bool:
        """Whether a batch that it makes before its epoch begins is as good as one made then."""
        job, source = self._job, _source_base.plain(self._dataset)
        if source is not None and source._reads_only_versions():
            return job.collate_fn is None and job.worker_init_fn is None
        return self._side_effects.is_proven and not self._side_effects.has_read

    @functools.cached_property
    def _source(self) -> _source_base.BatchSource | None:
        return _source_base.behind(self._dataset)

    @functools.cached_property
    def _may_read_whole(self) -> bool:
        job, source = self._job, _source_base.plain(self._source)
        is_default = job.collate_fn is None and job.batch_size is not None
        return is_default and source is not None and not source._has_callables()

    def _collation(self) -> Callable[[Any], Any]:
        own = None if self._source is None else self._source._collation()
        return own or super()._collation()

    def start(self, worker: int, epoch: int) -> None:
        """Sets the scene for worker_init_fn."""
        seed = seeding.derive(self._job.seed, epoch, self._job.rank) + worker
        self._enter(worker, epoch, seed)
        seeding.seed_globals(seed)

    def initialise(self, worker: int) -> None:
        job = self._job
        if job.worker_init_fn is None or job.lane_seeds is not None:
            super().initialise(worker)
            return
        named = name_globals() | name_generators(job, self._generators)
        watch = SeedWatch(named.values())
        with watch.watching():
            super().initialise(worker)
        self._fixed = watch.fixed(name_globals() | name_generators(job, self._generators))

    def batches(self, worker: int, task: KeyedTask) -> Iterator[Callable[[], BatchResult]]:
        """The calls that make a task's batches."""
        if not task.requests:
            yield lambda: BatchResult(None, self._fixed)
        # The first task's imports say nothing of the rest.
        with self._side_effects.counting(len(task.requests) if self._seeder else 0):
            for number, request in enumerate(task.requests):
                yield functools.partial(
                    self.make, worker, task.epoch, number, request, task.fixed_seeds
                )

    def make(
        self,
        worker: int,
        epoch: int,
        number: int,
        request: BatchRequest,
        fixed: Fixed | None = None,
    ) -> BatchResult:
        """`number` is the batch's place in its task."""
        if self._may_read_whole and (whole := self._read_whole(number, [request])):
            return whole[0]
        job, position, keys = self._job, request.position, request.keys
        seed = seeding.derive(job.seed, epoch, job.rank, position)
        self._enter(worker, epoch, seed)
        seeder = self._seeder or self._make_seeder()
        fixed = self._fixed if fixed is None else fixed
        # A routed loader counts the epochs since worker_init_fn ran, and torch's draws run on too.
        place = epoch if job.is_routed else 0, job.rank, position
        if (once := self._drawn_once) is None:
            seeder.seed(seed, fixed, place)
            return self._make(number, request, seed)

        def load(key: Any) -> BatchResult:
            return self._make(number, request._replace(keys=[key]), seed)

        once.begin_batch()
        seeder.seed(seed, fixed, place)
        result = self._make(number, request, seed)
        if once.mend(keys, load) and once.refusal is None:
            seeder.seed(seed, fixed, place)
            result = self._make(number, request, seed)
        return result if once.refusal is None else BatchResult(None, None, once.refusal)

    def make_unseeded(self, epoch: int, request: BatchRequest) -> BatchResult:
        """The generators run on from where they are."""
        job = self._job
        return self._make(0, request, seeding.derive(job.seed, epoch, job.rank, request.position))

    def make_together(self, task: KeyedTask) -> list[BatchResult]:
        """A task's batches, if one call can read them all. Otherwise it gives none."""
        is_whole = self._job.is_self_contained and self._may_read_whole
        return self._read_whole(0, task.requests) if is_whole else []

    def _read_whole(self, number: int, requests: list[BatchRequest]) -> list[BatchResult]:
        """None of the user's code runs, so nothing is seeded or watched."""
        source, batches = self._source, [request.keys for request in requests]
        if any(request.seeds is None for request in requests):
            found = [_source_base.locate(self._dataset, keys) for keys in batches]
            batches = [it[1] if it else [] for it in found]
        if source is None or not (batches and all(batches)) or self.fatal_steps:
            return []
        _source_base.progress, start = self.progress, time.perf_counter()
        samples = sum(map(len, batches))
        try:
            step = number * BATCH_STEP + FETCH_STEP
            values = self._run_step(step, samples, source._read_batches, batches)
        except Exception as failure:
            if isinstance(failure, JobError) and len(batches) == 1:
                return [BatchResult(None, None, failure)]
            return []  # Fewer at a time, then, to learn which sample is to blame.
        if values is None:
            return []
        self.cost.add_together(samples, time.perf_counter() - start)
        return list(map(BatchResult, map(len, batches), values))

    def _origin(self, key: object) -> str:
        return self._dataset.origin(key) if self._job.is_mixed else super()._origin(key)

    def _make_seeder(self) -> Seeder:
        self._seeder = seeder = Seeder(name_generators(self._job, self._generators))
        if seeder.generators and generators_in(self._job):
            record = StateRecord(self._job)
            self._drawn_once = DrawnOnce(record, seeder, is_in_trainer=self.is_in_trainer)
        return seeder

    def _make(self, number: int, request: BatchRequest, seed: int) -> BatchResult:
        """`seed` chooses replacements."""
        step, failed = number * BATCH_STEP, FailedSamples(self._job.on_error)
        with self._side_effects.following(is_batch=True):
            try:
                samples, count = self._fetch(request, step, seed, failed)
            except BaseException as failure:
                return BatchResult(None, None, failure, failed.losses(0))
            finally:
                self.progress[0] = NO_STEP
            return self._collate(
                samples,
                step + COLLATE_STEP,
                failed,
                lambda: f"samples {brief(request.keys)}",
                count,
            )

    def _fetch(
        self, request: BatchRequest, step: int, seed: int, failed: FailedSamples
    ) -> tuple[Any, int]:
        """What is to be collated, and how many samples that is."""
        found = self._source is not None and _source_base.locate(self._dataset, request.keys)
        if found:
            source, indices = found
            # A sample that has killed executors may have done so as it was read.
            source._expect([] if self.fatal_steps else indices, request.plan)
            # Seeds that are drawn from `random` must be drawn in turn with those of replacements.
            draws_in_turn = self._job.on_error == "replace" or self._job.is_routed
            if source._is_plain() and (request.seeds is not None or not draws_in_turn):
                with self._side_effects.excused():
                    samples = self._read(source, indices, request, step, failed)
                return samples, len(samples)
        if self._in_bulk:
            return self._fetch_all(request, step, seed, failed)
        fetch = functools.partial(operator.getitem, self._dataset)
        samples = self._fetch_each(fetch, request, step, seed, failed)
        return samples, len(samples)

    def _read(
        self,
        source: _source_base.BatchSource,
        indices: list[int],
        request: BatchRequest,
        step: int,
        failed: FailedSamples,
    ) -> list[Any]:
        seeds, samples = source._seeds(indices, request.seeds), list[Any]()
        steps = range(step, step + PLACE_STEP * len(indices), PLACE_STEP)
        rows = self._read_rows(source, indices, seeds, steps)
        each = zip(request.keys, indices, rows, seeds, steps, strict=True)
        for key, index, row, seed, own_step in each:
            for attempt in itertools.count():
                if not isinstance(row, BaseException):
                    samples.append(row)
                    break
                if self._absorb(row, key, failed, len(samples)) is _failures.Action.skip:
                    break
                drawn = _failures.replacement_index(seed, attempt, len(source))
                key = source._replacement(drawn, attempt, index)
                (row,) = self._read_rows(source, [key], [seed], [own_step + attempt + 1])
        return samples

    def _read_rows(
        self,
        source: _source_base.BatchSource,
        indices: list[int],
        seeds: list[int],
        steps: Sequence[int],
    ) -> list[Any]:
        live = [row for row, step in enumerate(steps) if step not in self.fatal_steps]
        begun: list[int] = []  # A source may take its rows in any order.
        moments: list[float] = []

        def begin_row(row: int) -> None:
            self._stop_if_dismissed()
            self.progress[0] = steps[live[row]]
            begun.append(live[row])
            moments.append(time.perf_counter())

        job, form = self._job, _source_base.Form.SAMPLES
        if job.collate_fn is None and job.batch_size is not None:
            form = _source_base.Form.LEVELS if job.sends_levels else _source_base.Form.BATCH
        wanted = [indices[row] for row in live], [seeds[row] for row in live]
        rows = iter(source._read(*wanted, begin_row, form))
        spans = itertools.pairwise([*moments, time.perf_counter()])
        assert len(begun) == len(live)
        for row, (start, end) in zip(begun, spans, strict=True):
            self.cost.add_sample(indices[row], end - start)
        return [
            Crash(self.fatal_steps[it]) if it in self.fatal_steps else next(rows) for it in steps
        ]

    def _fetch_all(
        self, request: BatchRequest, step: int, seed: int, failed: FailedSamples
    ) -> tuple[Any, int]:
        try:
            return self._fetch_together(request.keys, step + FETCH_STEP), len(request.keys)
        except KeyboardInterrupt:
            raise
        except BaseException:
            pass  # One at a time, then, to learn which sample is to blame, if any is.
        fetch = self._dataset.__getitems__
        singles = self._fetch_each(lambda key: (key, fetch([key])), request, step, seed, failed)
        keys, parts = [key for key, _ in singles], [part for _, part in singles]
        are_lists = all(type(part) is list and len(part) == 1 for part in parts)
        if not (are_lists and not any(_may_be_a_column(part[0]) for part in parts)):
            try:  # Only the dataset can join its columns.
                return self._fetch_together(keys, step + REFETCH_STEP), len(keys)
            except Exception as failure:
                if not are_lists:
                    raise self._blame(failure, keys)  # noqa: B904  It is that failure, or names it.
        return [part[0] for part in parts], len(parts)

    def _fetch_together(self, keys: list[Any], step: int) -> Any:
        start = time.perf_counter()
        samples = self._run_step(step, len(keys), self._dataset.__getitems__, keys)
        self.cost.add_together(len(keys), time.perf_counter() - start)
        return samples

    def _fetch_each(
        self, fetch: Fetch, request: BatchRequest, step: int, seed: int, failed: FailedSamples
    ) -> list[Any]:
        if self._drawn_once is not None:
            fetch = self._drawn_once.observing(fetch)
        progress, fatal_steps = self.progress, self.fatal_steps
        cost, clock = self.cost, time.perf_counter
        samples: list[Any] = []
        before, slowest, durations = clock(), cost.slowest_seconds, cost.sample_seconds
        for key in request.keys:
            self._stop_if_dismissed()
            try:
                if step in fatal_steps:
                    raise Crash(fatal_steps[step])
                progress[0] = step
                samples.append(fetch(key))
            except BaseException as failure:
                if self._absorb(failure, key, failed, len(samples)) is _failures.Action.replace:
                    samples.append(self._replace(fetch, request, step, seed, failed, len(samples)))
            step += PLACE_STEP
            now = clock()
            durations.append(spent := now - before)
            if spent > slowest:
                slowest, cost.slowest_sample = spent, key
            before = now
        cost.slowest_seconds = slowest
        return samples

    def _replace(
        self,
        fetch: Fetch,
        request: BatchRequest,
        step: int,
        seed: int,
        failed: FailedSamples,
        good: int,
    ) -> Any:
        draws = random.Random(seeding.derive(seed, step % BATCH_STEP))
        own = request.keys[step % BATCH_STEP // PLACE_STEP]
        for key in self._candidates(request.replacements, own, draws):
            step += 1
            try:
                return self._run_step(step, 1, fetch, key)
            except BaseException as failure:
                self._absorb(failure, key, failed, good)
        raise SampleError(
            f"sample {brief(own)} cannot be replaced, since the keys that the sampler drew near it "
            f'fail too; pass on_error="skip". One was {failed.first_story}',
            own,
        )

    def _candidates(
        self, groups: list[list[Any]] | None, failed: Any, draws: random.Random
    ) -> Iterator[Any]:
        if groups is not None:
            for keys in groups:
                yield from sorted(keys, key=lambda _: draws.random())
            return
        dataset = self._dataset
        for attempt in itertools.count():
            index = int(draws.random() * len(dataset))
            yield dataset._replacement(index, attempt, failed) if self._job.is_mixed else index


def _may_be_a_column(value: object) -> bool:
    """Of one row, and so not that row's sample."""
    with contextlib.suppress(TypeError):
        return isinstance(value, Sized) and not isinstance(value, Mapping) and len(value) == 1
    return False
