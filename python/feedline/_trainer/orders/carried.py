"""What mixtures and buckets share: epochs that are cut in turn from an endless order."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from feedline import _native, _source_base
from feedline._mix.mix import MOST_SAMPLES
from feedline._records.blocks import Numbers
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.delivery.epoch import Cursor
from feedline._trainer.delivery.keyed_batches import (
    FAR_AHEAD_PER_EXECUTOR,
    Draw,
    End,
    HeadStarts,
    KeyedBatches,
)
from feedline._trainer.orders import saved_state
from feedline._trainer.orders.endless import Endless
from feedline._trainer.orders.index import head_start
from feedline._trainer.orders.order import Order
from feedline._trainer.runners.runner import Runner

# The uses of a turn's seed.
FOR_SAMPLES, FOR_BATCHES = 2, 3


class Place(NamedTuple):
    endless: Endless
    turn: int
    offset: int  # How many samples of the epoch came before that turn.
    within: Any = None  # How much has been taken of a group of buckets that begins there.


class CarriedOrder(Order):
    """An epoch begins at the turn where the last one ended, so it drops and repeats nothing."""

    carries_over = True
    _NAME: str

    def __init__(self, spec: DatasetSpec, context: _native.LoaderContext) -> None:
        self._spec, self._context = spec, context
        self._size = len(spec.dataset)
        self._rank, self._ranks = spec.shard or (0, 1)
        is_plain = _source_base.plain(spec.keyed_dataset) is not None
        self._has_seeds = is_plain and not spec.replaces_within_batch
        self._head_starts = HeadStarts()
        self._first = Place(self._endless(self._ranks), 0, 0)
        self._loaded = 0, self._first  # An epoch and a place, from which later epochs follow.

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> KeyedBatches:
        start: Place = cursor.place or self._start(cursor.epoch)
        start.endless.check_sizes()
        if self._spec.is_mixed:
            parts = self._spec.keyed_dataset
            self._context.name_parts(parts.names, parts.starts, start.endless.progress(start.turn))
        following, next_start = None, None
        if not start.endless.has_blocks and start.turn + 2 * self._size <= MOST_SAMPLES:
            next_start = self._start(cursor.epoch + 1)
            requests = (it.request for it in self._draws(next_start))
            following = head_start(self._spec.keyed_dataset, requests, runner, self._context)
        head_starts = self._head_starts.swap(runner, cursor.epoch, start, next_start, following)
        common = self._ended(start), cursor, runner, self._context, stopwatch
        return KeyedBatches(*common, FAR_AHEAD_PER_EXECUTOR, head_starts=head_starts)

    def write(self, cursor: Cursor) -> dict[str, Any]:
        place: Place = cursor.place or self._start(cursor.epoch)
        return {
            "version": saved_state.VERSION,
            "order": self._NAME,
            "epoch": cursor.epoch,
            "offset": place.offset,
            **self._identity(),
            **place.endless.write(place.turn),
            **self._write_within(place),
        }

    def read(self, state: Mapping[str, Any]) -> Cursor:
        epoch = saved_state.check(state, self._NAME, **self._identity())
        place, beyond = self._read_places(state, saved_state.count(state, "offset"))
        if place.within is None and place.offset >= self._size:  # Epochs were longer then.
            epoch, place = epoch + 1, place._replace(offset=0)
            beyond = place
        self._loaded = epoch, beyond
        return Cursor(epoch, place)

    def go_back(self, loaded: Cursor, epoch: int) -> Cursor:
        """A new stage of training may count from 0 again, and is still to repeat nothing."""
        self._loaded = epoch, self._loaded[1]
        return Cursor(epoch, loaded.place)

    def close(self) -> None:
        self._head_starts = HeadStarts()
        self._first.endless.close()
        self._loaded[1].endless.close()

    def _draws(self, start: Place) -> Iterator[Draw]:
        raise NotImplementedError

    def _turns_for(self, samples: int) -> int:
        """How many the ranks take, when an epoch has so many samples left."""
        return samples

    def _write_within(self, place: Place) -> dict[str, Any]:
        return {}

    def _read_places(self, state: Mapping[str, Any], offset: int) -> tuple[Place, Place]:
        """The saved place, and the first from which this loader's own weights and ranks apply."""
        endless = self._endless(self._ranks, state)
        return (place := Place(endless, endless.start, offset)), place

    def _ended(self, start: Place) -> Iterator[Draw | End]:
        yield from self._draws(start)
        yield End(None)

    def _identity(self) -> dict[str, Any]:
        return {"shuffle": self._spec.shuffle, "seed": self._spec.seed}

    def _endless(self, ranks: int, state: Any = None, *, as_weighted_then: bool = False) -> Endless:
        seed = self._spec.seed if self._spec.shuffle else None
        return Endless(self._spec.dataset, seed, ranks, state, as_weighted_then=as_weighted_then)

    def _start(self, epoch: int) -> Place:
        known, place = self._loaded
        if (epoch, 0) < (known, place.offset):
            known, place = 0, self._first
        if epoch == known:
            return place
        rest = self._turns_for(max(self._size - place.offset, 0))
        turn = place.turn + rest + (epoch - known - 1) * self._turns_for(self._size)
        if turn > MOST_SAMPLES:
            raise ValueError(
                f"epoch {epoch} of {self._size} samples each lies past the limit of "
                f"{MOST_SAMPLES} samples in all; give set_epoch() the number of the epoch"
            )
        return Place(place.endless, turn, 0)

    def _seed_at(self, turn: int, use: int) -> int:
        """It does not depend on the epoch, whose number may change."""
        (seed,) = _native.derive_seeds(self._spec.seed, [turn])
        return _native.derive_seeds(seed, [use])[0]

    def _counter(self, parts: Numbers, turns: Numbers) -> Callable[[], None] | None:
        """Is to be called as a batch of those samples is delivered."""
        count = self._context.count_parts
        return functools.partial(count, parts, turns) if self._spec.is_mixed else None
