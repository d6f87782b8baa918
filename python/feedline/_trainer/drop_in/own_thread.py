"""An epoch with num_workers=0, for a loader that has a `device`, `stages` or `on_error`.

As in torch, the sampler is read and the batch is made as the trainer asks for it, with the
trainer's own generators.
"""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from feedline._batch import arena, packing, seeding
from feedline._batch.job import Effort, Job, Made, Order
from feedline._batch.keyed import KeyedMaker
from feedline._snapshot.namesakes import OwnNamesakes
from feedline._trainer.drop_in.session import Session
from feedline._trainer.python_jobs.keyed_batches import Draw, Replacements


class _Maker(KeyedMaker):
    def make_unseeded(self, epoch: int, order: Order) -> Made:
        return self._make(0, order, seeding.derive(self._job.seed, epoch, self._job.rank, order[0]))


class OwnThread:
    def __init__(
        self,
        job: Job,
        keys: Iterator[Any],
        session: Session,
        epoch: int,
        replacements: Replacements | None,
    ) -> None:
        self._maker = _Maker(job, [0, 0], lambda: None, [])
        self._is_batched = job.batch_size is not None
        self._keys = zip(itertools.count(), keys)
        self._session = session
        self._epoch = epoch
        self._replacements = replacements
        self._namesakes = OwnNamesakes()
        self._found: tuple[Made, packing.Unpacker] | None = None

    def peek(self, wait: bool = True) -> tuple[Made, packing.Unpacker] | None:
        if self._found is None and wait and (drawn := next(self._keys, None)) is not None:
            position, keys = drawn
            self._found = self._make(
                Draw(position, list(keys) if self._is_batched else [keys], None)
            )
        return self._found

    def advance(self) -> None:
        self._found = None

    def _make(self, draw: Draw) -> tuple[Made, packing.Unpacker]:
        start = time.perf_counter()
        effort = self._maker.effort = Effort(batches=1)
        groups = self._replacements.near(draw, None) if self._replacements else None
        with arena.collating_into(None):
            made = self._maker.make_unseeded(self._epoch, (draw.position, draw.keys, groups))
        memory = arena.Arena(None, arena.heap, 0)
        if made.samples is not None:
            try:
                made = made._replace(value=packing.Packer(self._namesakes).pack(made.value, memory))
            except Exception as failure:
                made = made._replace(samples=None, value=None, error=failure)
        effort.samples, effort.bytes = made.samples or 0, memory.used
        effort.code_seconds = time.perf_counter() - start - effort.transfer_seconds
        self._session.shared.diagnosis.add(effort)
        place = self._session.place
        return made, packing.Unpacker(memory.memory, memory.used // 64, self._namesakes, place)
