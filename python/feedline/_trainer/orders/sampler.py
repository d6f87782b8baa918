"""The order of a user's sampler or batch sampler, which runs on the training thread."""

import contextlib
import itertools
import pickle
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import cloudpickle

from feedline import _native
from feedline._batch import digest
from feedline._batch.keyed_task import BatchRequest
from feedline._batch.own_state import is_stateful
from feedline._trainer import log
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.delivery.epoch import Cursor
from feedline._trainer.delivery.keyed_batches import (
    AHEAD_PER_EXECUTOR,
    Draw,
    End,
    KeyedBatches,
    Replacements,
)
from feedline._trainer.orders import saved_state
from feedline._trainer.orders.order import Order
from feedline._trainer.runners.runner import Runner
from feedline._trainer.shard import resolve as resolve_shard


class _Place(NamedTuple):
    batches: int
    state: bytes | None  # The pickled states of the sampler and its iterator, where they have one.
    skip: int = 0  # How many of the batches came after that state.
    next_keys: list[Any] | None = None
    is_loaded: bool = False
    next_digest: int | None = None  # What a loaded state has of `next_keys`.


class SamplerOrder(Order):
    def __init__(self, spec: DatasetSpec, context: _native.LoaderContext) -> None:
        self._spec = spec
        self._sampler = spec.user_order
        self._context = context

    def batches_in(self, epoch: int) -> int:
        spec = self._spec
        if spec.batch_sampler is not None or spec.batch_size is None:
            return len(self._sampler)
        whole, rest = divmod(len(self._sampler), spec.batch_size)
        return whole + bool(rest and not spec.drop_last)

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> KeyedBatches:
        draws = self._draw(cursor.place or _Place(0, None))
        replacements = Replacements() if self._spec.on_error == "replace" else None
        return KeyedBatches(
            draws, cursor, runner, self._context, stopwatch, AHEAD_PER_EXECUTOR, replacements
        )

    def position(self, place: _Place) -> int:
        return place.batches

    def write(self, cursor: Cursor) -> dict[str, Any]:
        place: _Place = cursor.place or _Place(0, None)
        return {
            "version": saved_state.VERSION,
            "order": "sampler",
            "epoch": cursor.epoch,
            "seed": self._spec.seed,
            "batch_size": self._spec.batch_size,
            "batches": place.batches,
            "skip": place.skip,
            "rank": resolve_shard(self._spec.shard or "auto")[0],
            "next": place.next_digest if place.next_keys is None else _digest(place.next_keys),
            "state": None if place.state is None else pickle.loads(place.state),
        }

    def read(self, state: Mapping[str, Any]) -> Cursor:
        spec = self._spec
        epoch = saved_state.check(state, "sampler", seed=spec.seed, batch_size=spec.batch_size)
        batches = saved_state.field(state, "batches", int)
        own = None if state.get("state") is None else saved_state.field(state, "state", dict)
        if own is not None and "sampler" in own and not is_stateful(self._sampler):
            saved_state.refuse(
                "it has a sampler's state, and this sampler has no load_state_dict()"
            )
        # One rank's state may serve all, and the others draw other keys.
        expected = (
            state.get("next")
            if state.get("rank") == resolve_shard(self._spec.shard or "auto")[0]
            else None
        )
        skip = saved_state.field(state, "skip", int)
        return Cursor(
            epoch, _Place(batches, own and cloudpickle.dumps(own), skip, None, True, expected)
        )

    def restore_sampler(self, state: Mapping[str, Any]) -> None:
        """From a state that read() has accepted."""
        if "sampler" in (own := state.get("state") or {}):
            self._sampler.load_state_dict(own["sampler"])

    def _draw(self, start: _Place) -> Iterator[Draw | End]:
        first = _Place(
            start.batches, start.state if start.is_loaded else self._capture_early(None), start.skip
        )
        keys, batches = self._resume(start)
        place, last_state = first, self._capture_early(keys)
        expected = start.next_digest
        for batch in itertools.chain(batches, [None]):
            if expected is not None and (batch is None or _digest(batch) != expected):
                log.warn(
                    "the sampler draws other keys than it did when the loader's state was saved, "
                    "so this epoch may repeat or miss samples; seed it, call set_epoch() as "
                    "before, or give it state_dict() and load_state_dict()"
                )
            expected = None
            state = self._capture(keys)
            if batch is None:
                yield End(_Place(0, state))
                return
            # A state that a batch leaves as it was, such as a seed, holds no position.
            if state == last_state:
                place = _Place(
                    place.batches, first.state, first.skip + place.batches - first.batches
                )
            yield Draw(BatchRequest(place.batches, batch), place._replace(next_keys=batch))
            place, last_state = _Place(place.batches + 1, state), state

    def _resume(self, start: _Place) -> tuple[Iterator[Any], Iterator[list[Any]]]:
        """The sampler's iterator, and its batches from `start` on."""
        keys: Any = iter(self._sampler)
        batches = self._batch(keys)
        if not start.is_loaded:
            return keys, batches
        if start.state is not None and "iterator" in (own := pickle.loads(start.state)):
            keys.load_state_dict(own["iterator"])
        if start.batches > 0 or start.state is None:
            return keys, itertools.islice(batches, start.skip, None)
        # Between epochs, a sampler's state may mean the last one's end or the next one's start.
        if (first := next(batches, None)) is not None:
            return keys, itertools.chain([first], batches)
        return self._resume(_Place(0, None))

    def _batch(self, keys: Iterator[Any]) -> Iterator[list[Any]]:
        spec = self._spec
        if spec.batch_sampler is not None:
            yield from map(list, keys)
            return
        size = spec.batch_size or 1
        while len(batch := list(itertools.islice(keys, size))) == size:
            yield batch
        if batch and not spec.drop_last:
            yield batch

    def _capture_early(self, keys: Iterator[Any] | None) -> bytes | None:
        """A sampler may have no state until it has drawn."""
        with contextlib.suppress(Exception):
            return self._capture(keys)
        return None

    def _capture(self, keys: Iterator[Any] | None) -> bytes | None:
        holders = {"sampler": self._sampler, "iterator": None if keys is self._sampler else keys}
        state = {name: it.state_dict() for name, it in holders.items() if is_stateful(it)}
        return cloudpickle.dumps(state) if state else None


def _digest(keys: list[Any]) -> int:
    return digest.extend(0, keys)
