"""Makes the batches of a map-style dataset."""

import contextlib
import functools
import operator
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from feedline._batch import images, seeding
from feedline._batch.drawn_once import DrawnOnce
from feedline._batch.fixed_seeds import SeedWatch
from feedline._batch.job import Job, Losses, Made, Order, brief
from feedline._batch.maker import (
    BATCH_STEP,
    COLLATE_STEP,
    FETCH_STEP,
    NO_STEP,
    PLACE_STEP,
    Crash,
    Maker,
)
from feedline._batch.seeder import Fixed, Seeder, name_generators, name_globals
from feedline._batch.state_record import StateRecord, generators_in
from feedline._errors import SampleError
from feedline._imports import imported

# As an order's position. The answer may then follow each order, for executors to use in place of
# the seeds that their own call of worker_init_fn has fixed.
ASKS_FOR_SEEDS = -1


def describe_step(step: int | None, orders: Sequence[Order]) -> str:
    """What a maker is doing at `step` of a task with these orders."""
    if step is None or step // BATCH_STEP >= len(orders):
        return f"the batch of samples {brief(orders[0][1])}"
    keys = orders[step // BATCH_STEP][1]
    place, attempt = divmod(step % BATCH_STEP, PLACE_STEP)
    if place >= len(keys):
        return f"the {'collation' if attempt else 'batch'} of samples {brief(keys)}"
    return f"{'a replacement for ' if attempt else ''}sample {brief(keys[place])}"


def _fetches_in_bulk(dataset: Any) -> bool:
    """torch's Subset has __getitems__ only to pass it on, and single calls are easier to blame."""
    bulk = getattr(type(dataset), "__getitems__", None)
    data = imported("torch.utils.data")
    if data is not None and bulk is data.Subset.__getitems__:
        return _fetches_in_bulk(dataset.dataset)
    return callable(getattr(dataset, "__dict__", {}).get("__getitems__", bulk))


class KeyedMaker(Maker):
    def __init__(
        self, job: Job, progress: Any, announce: Callable[[], None], generators: Sequence[Any]
    ) -> None:
        super().__init__(job, progress, announce)
        self.is_in_trainer = False
        self._generators = generators
        self._fixed: Fixed = {}
        self._seeder: Seeder | None = None
        self._drawn_once: DrawnOnce | None = None
        self._in_bulk = job.batch_size is not None and _fetches_in_bulk(job.dataset)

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

    def make(self, worker: int, epoch: int, number: int, order: Order) -> Made:
        """`number` is the batch's place in its task."""
        job, (position, keys, _, *relayed) = self._job, cast(Any, order)
        if position == ASKS_FOR_SEEDS:
            return Made(None, self._fixed)
        seed = seeding.derive(job.seed, epoch, job.rank, position)
        self._enter(worker, epoch, seed)
        seeder = self._seeder or self._make_seeder()
        fixed = relayed[0] if relayed else self._fixed
        # A routed loader counts the epochs since worker_init_fn ran, and torch's draws run on too.
        place = epoch if job.is_routed else 0, job.rank, position
        if (once := self._drawn_once) is None:
            seeder.seed(seed, fixed, place)
            return self._make(number, order, seed)

        def load(key: Any) -> Made:
            return self._make(number, (position, [key], order[2]), seed)

        once.begin_batch()
        seeder.seed(seed, fixed, place)
        made = self._make(number, order, seed)
        if once.mend(keys, load) and once.refusal is None:
            seeder.seed(seed, fixed, place)
            made = self._make(number, order, seed)
        return made if once.refusal is None else Made(None, None, once.refusal)

    def _make_seeder(self) -> Seeder:
        self._seeder = seeder = Seeder(name_generators(self._job, self._generators))
        if seeder.generators and generators_in(self._job):
            record = StateRecord(self._job)
            self._drawn_once = DrawnOnce(record, seeder, is_in_trainer=self.is_in_trainer)
        return seeder

    def _make(self, number: int, order: Order, seed: int) -> Made:
        """`seed` chooses replacements."""
        step, keys, losses = number * BATCH_STEP, order[1], Losses()
        try:
            samples = (self._fetch_all if self._in_bulk else self._fetch_each)(
                order, step, seed, losses
            )
        except BaseException as failure:
            return Made(None, None, failure, losses.close(0))
        finally:
            self.progress[0] = NO_STEP
        return self._collate(
            samples, step + COLLATE_STEP, losses, lambda: f"samples {brief(keys)}", len(keys)
        )

    def _fetch_all(self, order: Order, step: int, seed: int, losses: Losses) -> Any:
        keys, start = order[1], time.perf_counter()
        try:
            samples = self._run_step(
                step + FETCH_STEP, len(keys), self._job.dataset.__getitems__, keys
            )
            each = (time.perf_counter() - start) / max(len(keys), 1)
            self.effort.sample_seconds += [each] * len(keys)
            return samples
        except KeyboardInterrupt:
            raise
        except BaseException as failure:
            whole_failure = failure
        # One at a time, to learn which sample is to blame.
        samples = self._fetch_each(order, step, seed, losses)
        if not losses.count:
            raise self._blame(whole_failure, keys)
        return samples

    def _fetch_one(self, key: object) -> Any:
        return self._job.dataset.__getitems__([key])[0]

    def _fetch_each(self, order: Order, step: int, seed: int, losses: Losses) -> list[Any]:
        fetch: Callable[[Any], Any] = (
            self._fetch_one
            if self._in_bulk
            else functools.partial(operator.getitem, self._job.dataset)
        )
        if self._drawn_once is not None:
            fetch = self._drawn_once.observing(fetch)
        if (announce := images.announcer(self._job.dataset)) and not self.condemned:
            with contextlib.suppress(Exception):  # A wrong key fails in its own turn.
                announce(order[1])
        progress, condemned, effort, clock = (
            self.progress,
            self.condemned,
            self.effort,
            time.perf_counter,
        )
        samples: list[Any] = []
        before, slowest, durations = clock(), effort.slowest_seconds, effort.sample_seconds
        for key in order[1]:
            self._stop_if_dismissed()
            try:
                if step in condemned:
                    raise Crash(condemned[step])
                progress[0] = step
                samples.append(fetch(key))
            except BaseException as failure:
                self._absorb(failure, key, losses, len(samples))
                if self._job.on_error == "replace":
                    samples.append(self._replace(fetch, order, step, seed, losses, len(samples)))
            step += PLACE_STEP
            now = clock()
            durations.append(spent := now - before)
            if spent > slowest:
                slowest, effort.slowest_sample = spent, key
            before = now
        effort.slowest_seconds = slowest
        return samples

    def _replace(
        self,
        fetch: Callable[[Any], Any],
        order: Order,
        step: int,
        seed: int,
        losses: Losses,
        good: int,
    ) -> Any:
        draws = random.Random(seeding.derive(seed, step % BATCH_STEP))
        failed = order[1][step % BATCH_STEP // PLACE_STEP]
        for key in self._candidates(order[2], draws):
            step += 1
            try:
                return self._run_step(step, 1, fetch, key)
            except BaseException as failure:
                self._absorb(failure, key, losses, good)
        raise SampleError(
            f"sample {brief(failed)} cannot be replaced, since the keys that the sampler drew near "
            f'it fail too; pass on_error="skip". One was {losses.listed[0][1]}',
            failed,
        )

    def _candidates(self, groups: list[list[Any]] | None, draws: random.Random) -> Iterator[Any]:
        while groups is None:
            yield int(draws.random() * len(self._job.dataset))
        for keys in groups:
            yield from sorted(keys, key=lambda _: draws.random())
