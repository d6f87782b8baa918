"""One lane's part in keeping a Loader from repeating a stream across its lanes or its ranks."""

import contextlib
from typing import Any

from feedline._batch import seeding, split_signs, tally
from feedline._batch.job import DatasetJob
from feedline._errors import Error

# Of a stream that asks for its lane. Enough to catch one that then makes no use of the answer.
_MOST_TALLIED = 1024

_REPEATS_RANKS = (
    "the loader has shard=({rank}, {world_size}), but its stream never asks for its rank, so each "
    "rank would get the same rows. Have the stream take its part by feedline.worker_info().rank "
    "and .world_size, or leave `shard` out if it has been given only this rank's rows"
)
_MAY_REPEAT_RANKS = (
    "the stream never asks for its rank, so ranks differ only in their random draws; unless its "
    "samples are drawn at random, have it take its part by worker_info().rank and .world_size"
)
_MAY_REPEAT_LANES = (
    "the stream never asks for its lane, so each lane reads all of it; unless its samples are "
    "drawn at random or from a queue, have it take its part by worker_info().id and .num_workers"
)


class SplitCheck:
    def __init__(self, job: DatasetJob, must_split_ranks: bool) -> None:
        self._job = job
        needs_rank = must_split_ranks and not split_signs.holds_rank(
            job.dataset, job.rank, job.world_size
        )
        self._signs = split_signs.Signs(job.num_workers > 1, needs_rank)
        self._tally = tally.Tally() if job.num_workers > 1 else None
        self._samples = 0
        self._is_judged = False
        self._random_at_start: Any = None
        self._random_at_first: Any = None  # After the first sample.

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._is_judged else self._signs.watching()

    def start(self) -> None:
        """worker_init_fn has run, and the stream has not."""
        if not self._signs.asks_rank:
            self._random_at_start = seeding.save_globals()

    def add(self, sample: object) -> None:
        self._samples += 1
        if self._samples == 1 and not self._signs.asks_rank:
            self._random_at_first = seeding.save_globals()
        if self._samples > _MOST_TALLIED and self._signs.asks_lane:
            self._tally = None
        if self._tally is not None:
            self._tally.add(sample)

    def sums(self) -> tally.Sums | None:
        return None if self._tally is None else self._tally.read(by_field=not self._knows_lane)

    def judge(self, has_ended: bool) -> str | None:
        """Follows each batch. Raises if ranks repeat each other, and gives any lesser doubt."""
        job, signs = self._job, self._signs
        if self._is_judged or not self._samples:
            return None
        if not signs.asks_rank:
            now = seeding.save_globals()
            if signs.has_own_seed:
                is_random = True
            elif now == self._random_at_start:
                is_random = signs.may_draw and not signs.may_shuffle  # From a generator of its own.
            elif signs.may_shuffle and self._samples == 1 and not has_ended:
                return None  # The second sample shows whether that draw was one shuffle of rows.
            else:
                is_random = not signs.may_shuffle or now != self._random_at_first
            if not is_random:
                raise Error(_REPEATS_RANKS.format(rank=job.rank, world_size=job.world_size))
        self._is_judged = True
        if not signs.asks_rank:
            return _MAY_REPEAT_RANKS
        return None if self._knows_lane else _MAY_REPEAT_LANES

    @property
    def _knows_lane(self) -> bool:
        return self._signs.asks_lane or self._job.worker_init_fn is not None
