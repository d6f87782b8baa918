"""An epoch with num_workers=0, for a loader that has a `device`, `stages` or `on_error`.

As in torch, the sampler is read and the batch is made as the trainer asks for it, with the
trainer's own generators.
"""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from feedline._batch import arena
from feedline._batch.keyed import KeyedMaker
from feedline._batch.keyed_task import BatchRequest
from feedline._batch.results import CostMeter
from feedline._snapshot.class_table import LocalClassTable
from feedline._trainer.delivery.epoch import Batches, Ready
from feedline._trainer.delivery.keyed_batches import Draw, Replacements
from feedline._trainer.drop_in.session import Session
from feedline._trainer.runners.inline_runner import answer_of


class OwnThread(Batches):
    def __init__(
        self,
        job: Any,
        keys: Iterator[Any],
        session: Session,
        epoch: int,
        replacements: Replacements | None,
    ) -> None:
        self._maker = KeyedMaker(job, [0, 0], lambda: None, [])
        self._is_batched = job.batch_size is not None
        self._keys = zip(itertools.count(), keys)
        self._session = session
        self._epoch = epoch
        self._replacements = replacements
        self._class_table = LocalClassTable()
        self._found: Ready | None = None

    def peek(self, wait: bool = True) -> Ready | None:
        if self._found is None and wait and (drawn := next(self._keys, None)) is not None:
            position, keys = drawn
            request = BatchRequest(position, list(keys) if self._is_batched else [keys])
            self._found = self._make(Draw(request))
        return self._found

    def advance(self) -> None:
        self._found = None

    def _make(self, draw: Draw) -> Ready:
        start, self._maker.cost = time.perf_counter(), CostMeter()
        request = self._replacements.add_to(draw) if self._replacements else draw.request
        with arena.collating_into(None):
            result = self._maker.make_unseeded(self._epoch, request)
        reply, unpacker = answer_of(
            result, self._maker.cost, start, self._class_table, self._session.place
        )
        self._session.context.count_task(*reply.cost)
        return reply.results[0], unpacker
