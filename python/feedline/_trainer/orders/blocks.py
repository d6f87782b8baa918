"""The loader's own order of a source whose records lie in large files."""

import functools
import secrets
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from feedline import _native, _source_base
from feedline._batch.keyed_task import BatchRequest
from feedline._batch.results import Reply
from feedline._records import file_rows
from feedline._records.block_shuffle import BlockShuffle, Leg, Remainder, Taken, Walk, share
from feedline._records.blocks import Plan, Stored
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.delivery.epoch import Cursor
from feedline._trainer.delivery.keyed_batches import (
    FAR_AHEAD_PER_EXECUTOR,
    Draw,
    End,
    HeadStart,
    HeadStarts,
    KeyedBatches,
)
from feedline._trainer.orders import saved_state
from feedline._trainer.orders.order import Order
from feedline._trainer.runners.runner import Runner


class _Place(NamedTuple):
    taken: Taken
    as_counted: bool  # Whether the epoch began with counts in place of indexes.


class BlockOrder(Order):
    def __init__(self, spec: DatasetSpec, context: _native.LoaderContext) -> None:
        self._spec, self._context = spec, context
        self._stored: Stored = spec.stored_blocks
        self._digest = functools.cache(self._stored.digest)  # A state may be saved at each step.
        self._size = len(self._stored)
        self._rank, self._ranks = spec.shard or (0, 1)
        self._batch_size = spec.batch_size or 1
        self._head_starts = HeadStarts()
        self._name = secrets.token_hex(8)
        # With no executors, this process reads.
        weakref.finalize(self, file_rows.forget, self._name)

    def batches_in(self, epoch: int) -> int:
        return self._batches_left(self._size)

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> KeyedBatches:
        start = cursor.place or self._start()
        following = None
        if runner.may_run_ahead(self._context) and self._is_free_to_read():
            draws = self._draws(cursor.epoch + 1, self._start(), is_early=True)
            requests = (it.request for it in draws if isinstance(it, Draw))
            following = HeadStart(requests, functools.partial(_is_current, self._stored, set()))
        head_starts = self._head_starts.swap(runner, cursor.epoch, start, self._start(), following)
        common = self._draws(cursor.epoch, start), cursor, runner, self._context, stopwatch
        return KeyedBatches(*common, FAR_AHEAD_PER_EXECUTOR, head_starts=head_starts)

    def close(self) -> None:
        self._head_starts = HeadStarts()
        file_rows.forget(self._name)

    def position(self, place: _Place) -> int:
        return sum(samples for _, samples in place.taken)

    def write(self, cursor: Cursor) -> dict[str, Any]:
        taken, as_counted = cursor.place or self._start()
        return {
            "version": saved_state.VERSION,
            "order": "blocks",
            "epoch": cursor.epoch,
            **self._identity(),
            "shuffle_bytes": self._stored.shuffle_bytes,
            "counted": as_counted,
            "files": self._digest(as_counted),
            "taken": [[ranks, samples // ranks] for ranks, samples in taken],
        }

    def read(self, state: Mapping[str, Any]) -> Cursor:
        epoch = saved_state.check(state, "blocks", **self._identity())
        if not (taken := _read_taken(state, self._size)):
            return Cursor(epoch)
        as_counted = saved_state.field(state, "counted", bool)
        window = self._stored.shuffle_bytes if self._spec.shuffle else None
        saved_state.check_blocks(state, self._digest(as_counted), window)
        return Cursor(epoch, _Place(taken, as_counted))

    def _identity(self) -> dict[str, Any]:
        return {"size": self._size, "shuffle": self._spec.shuffle, "seed": self._spec.seed}

    def _start(self) -> _Place:
        return _Place((), self._stored.is_ordered_by_counts)

    def _is_free_to_read(self) -> bool:
        """The next epoch may never come, so nothing is fetched for it."""
        stored = self._stored
        if self._context.is_remote:
            return False
        if stored.is_local:
            return True
        if self._ranks > 1 or not self._spec.shuffle:
            return False
        cost = stored.blocks(1, stored.is_ordered_by_counts).costs.sum()
        return bool(cost <= stored.shuffle_bytes)

    def _samples_in(self, left: int) -> int:
        """This rank's, when so many are divided."""
        rank = {"pad": 0, "exact": self._rank, "drop": self._ranks - 1}[self._context.uneven]
        return len(share(left, self._ranks, rank))

    def _batches_left(self, left: int, taken: int = 0) -> int:
        whole, rest = divmod(max(self._samples_in(left) - taken, 0), self._batch_size)
        return whole + bool(rest and not self._spec.drop_last)

    def _draws(self, epoch: int, start: _Place, is_early: bool = False) -> Iterator[Draw | End]:
        earlier, taken = start.taken, 0
        if earlier and earlier[-1][0] == self._ranks:
            earlier, taken = earlier[:-1], earlier[-1][1] // self._ranks
        first_ranks = earlier[0][0] if earlier else self._ranks
        (epoch_seed,) = _native.derive_seeds(self._spec.seed, [epoch])
        key, sample_seed = _native.derive_seeds(epoch_seed, [0, 1])
        blocks = self._stored.blocks(first_ranks, start.as_counted)
        shuffle = BlockShuffle(blocks, first_ranks, key if self._spec.shuffle else None)
        budget = shuffle.budget(self._batch_size * max(self._context.executors, 1))
        seeds = None if _source_base.plain(self._spec.dataset) is None else (sample_seed, 0, 0)

        left = Remainder.after(self._size, earlier)
        walk = Walk(self._legs(shuffle, left, taken))
        for _ in range(self._batches_left(len(left), taken)):
            records, reach = walk.take(self._batch_size)
            own = (self._ranks, taken * self._ranks)
            place = start._replace(taken=(*earlier, own) if taken else earlier)
            plan = Plan(reach.due(), epoch, self._name, budget, self._context.is_remote, is_early)
            yield Draw(BatchRequest(self.position(place), records, None, seeds, tuple(plan)), place)
            taken += len(records)
        yield End(None)

    def _legs(self, shuffle: BlockShuffle, left: Remainder, taken: int) -> Iterator[Leg]:
        own, samples = share(len(left), self._ranks, self._rank), self._samples_in(len(left))
        for positions in left.at(own[taken:samples]):
            yield from shuffle.legs(positions)
        if samples > len(own):
            # It repeats a sample of the window that it ends in, and so fetches nothing more.
            *_, last = left.at(own or range(len(left))[self._rank % len(left) :][:1])
            repeated = max(last.start, shuffle.window_start(last[-1]))
            yield from shuffle.legs(range(repeated, repeated + 1))


def _is_current(
    stored: Stored, checked: set[int], requests: list[BatchRequest], reply: Reply
) -> bool:
    """Raises if one of their files has changed since they were made."""
    firsts = {first for request in requests for first, _, _ in Plan._make(request.plan).blocks}
    stored.check(firsts - checked)
    checked |= firsts
    return reply.only_computes


def _read_taken(state: Mapping[str, Any], size: int) -> Taken:
    taken, left = [], size
    for ranks, each in saved_state.legs(state, "taken", 2):
        if each * ranks >= left + ranks:
            saved_state.refuse_field("taken")
        taken.append((ranks, ranks * each))
        left = max(left - ranks * each, 0)
    return tuple(taken)
