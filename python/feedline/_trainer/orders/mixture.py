"""The loader's own order of a Mix. Each step takes the next turns, whatever the ranks are."""

from collections.abc import Iterator

import numpy as np

from feedline import _native
from feedline._batch.keyed_task import BatchRequest
from feedline._records.block_shuffle import share
from feedline._records.blocks import Numbers
from feedline._trainer.delivery.keyed_batches import Draw
from feedline._trainer.orders.carried import FOR_SAMPLES, CarriedOrder, Place

_DRAWN_AT_ONCE = 8192  # Samples, so that a batch pays little for the calls of NumPy.


class MixtureOrder(CarriedOrder):
    _NAME = "mix"

    @property
    def _stride(self) -> int:
        return (self._spec.batch_size or 1) * self._ranks

    def batches_in(self, epoch: int) -> int:
        whole, rest = divmod(self._turns_for(self._size), self._stride)
        return whole + (self._rank < rest)

    def position(self, place: Place) -> int:
        return place.offset

    def _turns_for(self, samples: int) -> int:
        if self._spec.drop_last:  # Whatever the ranks, so that their global batches are the same.
            return samples - samples % self._stride
        spare = {"pad": -samples % self._ranks, "drop": -(samples % self._ranks), "exact": 0}
        return samples + spare[self._context.uneven]

    def _draws(self, start: Place) -> Iterator[Draw]:
        endless, turn, offset, _ = start
        end = turn + self._turns_for(max(self._size - offset, 0))
        seed = self._seed_at(0, FOR_SAMPLES)
        batch_size = self._spec.batch_size or 1
        in_use = batch_size * max(self._context.executors, 1)
        most_steps = 1 if endless.has_blocks else max(_DRAWN_AT_ONCE // batch_size, 1)
        while self._rank < (stride := min(self._stride, end - turn)):
            steps = range(turn, end - stride + 1, stride)[:most_steps]
            if endless.has_blocks:
                own = range(self._rank, stride, self._ranks)
                turns = turn + np.arange(own.start, own.stop, own.step)
            else:
                own = share(stride, self._ranks, self._rank)
                turns = self._runs(steps, own)
            drawn = endless.draw(turns)
            plan = endless.plan(drawn.reaches, in_use, self._context.is_remote)
            keys, parts, own_turns = (it.reshape(len(steps), -1) for it in drawn[:3])
            counters = map(self._counter, parts, own_turns)
            for batch, counter in zip(keys, counters, strict=True):
                seeds = (seed, turn + own.start, own.step) if self._has_seeds else None
                request = BatchRequest(offset, batch.tolist(), None, seeds, plan)
                yield Draw(request, Place(endless, turn, offset), counter)
                turn, offset = turn + stride, offset + stride

    def _runs(self, steps: range, own: range) -> Numbers:
        """A rank takes a run of each step's turns, so that its own batch holds the proportions.

        Each step is rotated first. Otherwise weights with a short period would give a rank the
        same parts for ever.
        """
        places = np.arange(own.start, own.stop)
        if self._ranks > 1:
            shifts = [it % steps.step for it in _native.derive_seeds(0, steps)]
            places = (places + np.array(shifts)[:, None]) % steps.step
        turns: Numbers = (np.array(steps)[:, None] + places).ravel()
        return turns
