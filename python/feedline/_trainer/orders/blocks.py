"""The loader's own order of a source whose records lie in large files."""

import functools
import itertools
import secrets
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from feedline import _native, _source_base
from feedline._batch.keyed_task import BatchRequest
from feedline._batch.results import Reply
from feedline._records import file_rows
from feedline._records.block_shuffle import BlockShuffle, Leg, Remainder, Taken, share
from feedline._records.blocks import Plan, Stored
from feedline._storage import is_url
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.delivery.epoch import Cursor
from feedline._trainer.delivery.keyed_batches import (
    FAR_AHEAD_PER_EXECUTOR,
    Draw,
    End,
    HeadStart,
    KeyedBatches,
)
from feedline._trainer.orders import saved_state
from feedline._trainer.runners.runner import Runner

_MOST_RANKS = 1 << 20
# The next window is fetched bit by bit, and is all asked for when this much of the last is taken.
_FETCHED_BY = 3 / 4


class _Place(NamedTuple):
    taken: Taken
    as_counted: bool  # Whether the epoch began with counts in place of indexes.


class BlockOrder:
    def __init__(self, spec: DatasetSpec, context: _native.LoaderContext) -> None:
        self._spec, self._context = spec, context
        self._stored: Stored = spec.stored_blocks
        self._digest = functools.cache(self._stored.digest)  # A state may be saved at each step.
        self._size = len(self._stored.files)
        self._rank, self._ranks = spec.shard or (0, 1)
        self._batch_size = spec.batch_size or 1
        # It serves only a pass with this runner, epoch and place.
        self._head_start: tuple[tuple[object, ...], HeadStart | None] = (), None
        self._name = secrets.token_hex(8)
        # With no executors, this process reads.
        weakref.finalize(self, file_rows.forget, self._name)

    def __len__(self) -> int:
        return self._batches_in(self._size)

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> KeyedBatches:
        start = cursor.place or self._start()
        (meant_for, own), following = self._head_start, None
        if meant_for != (runner, cursor.epoch, start):
            own = None
        if runner.may_run_ahead(self._context) and self._is_free_to_read():
            draws = self._draws(cursor.epoch + 1, self._start(), is_early=True)
            requests = (it.request for it in draws if isinstance(it, Draw))
            following = HeadStart(requests, functools.partial(_is_current, self._stored, set()))
        self._head_start = (runner, cursor.epoch + 1, self._start()), following
        common = self._draws(cursor.epoch, start), cursor, runner, self._context, stopwatch
        return KeyedBatches(*common, FAR_AHEAD_PER_EXECUTOR, head_starts=(own, following))

    def position(self, place: _Place) -> int:
        return sum(ranks * each for ranks, each in place.taken)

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
            "taken": list(map(list, taken)),
        }

    def read(self, state: Mapping[str, Any]) -> Cursor:
        epoch = saved_state.check(state, "blocks", **self._identity())
        if not (taken := _read_taken(state, self._size)):
            return Cursor(epoch)
        if self._spec.shuffle:
            saved_state.check(state, "blocks", shuffle_bytes=self._stored.shuffle_bytes)
        as_counted = saved_state.field(state, "counted", bool)
        if saved_state.field(state, "files", str) != self._digest(as_counted):
            saved_state.refuse(
                "it was saved with files of other counts or sizes, or in another order; use the "
                "same files, or start an epoch afresh with set_epoch()"
            )
        return Cursor(epoch, _Place(taken, as_counted))

    def _identity(self) -> dict[str, Any]:
        return {"size": self._size, "shuffle": self._spec.shuffle, "seed": self._spec.seed}

    def _start(self) -> _Place:
        return _Place((), self._stored.files.is_ordered_by_counts)

    def _is_free_to_read(self) -> bool:
        """The next epoch may never come, so nothing is fetched for it."""
        stored = self._stored
        if self._context.is_remote:
            return False
        if not any(is_url(file.url) for file in stored.files.files):
            return True
        if self._ranks > 1 or not self._spec.shuffle:
            return False
        cost = stored.blocks(1, stored.files.is_ordered_by_counts).costs.sum()
        return bool(cost <= stored.shuffle_bytes)

    def _samples_in(self, left: int) -> int:
        """This rank's, when so many are divided."""
        rank = {"pad": 0, "exact": self._rank, "drop": self._ranks - 1}[self._context.uneven]
        return len(share(left, self._ranks, rank))

    def _batches_in(self, left: int, taken: int = 0) -> int:
        whole, rest = divmod(max(self._samples_in(left) - taken, 0), self._batch_size)
        return whole + bool(rest and not self._spec.drop_last)

    def _draws(self, epoch: int, start: _Place, is_early: bool = False) -> Iterator[Draw | End]:
        earlier, taken = start.taken, 0
        if earlier and earlier[-1][0] == self._ranks:
            earlier, taken = earlier[:-1], earlier[-1][1]
        first_ranks = earlier[0][0] if earlier else self._ranks
        (epoch_seed,) = _native.derive_seeds(self._spec.seed, [epoch])
        key, sample_seed = _native.derive_seeds(epoch_seed, [0, 1])
        blocks = self._stored.blocks(first_ranks, start.as_counted)
        shuffle = BlockShuffle(blocks, first_ranks, key if self._spec.shuffle else None)
        # Tasks that run side by side may span several small windows.
        batch_bytes = self._batch_size * int(blocks.costs.sum()) // self._size
        budget = blocks.budget(shuffle.window_bytes + batch_bytes * max(self._context.executors, 1))
        seeds = None if _source_base.plain(self._spec.dataset) is None else (sample_seed, 0, 0)

        left = Remainder.after(self._size, earlier)
        batches = _batches(self._legs(shuffle, left, taken), self._batch_size)
        for records, wanted in itertools.islice(batches, self._batches_in(len(left), taken)):
            place = start._replace(taken=(*earlier, (self._ranks, taken)) if taken else earlier)
            plan = Plan(wanted, epoch, self._name, budget, self._context.is_remote, is_early)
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
    files = stored.files
    firsts = {first for request in requests for first, _, _ in Plan._make(request.plan).blocks}
    unchecked = set(map(files.file_of, firsts)) - checked
    checked |= unchecked
    files.check(unchecked)
    return reply.only_computes


def _batches(legs: Iterator[Leg], size: int) -> Iterator[tuple[list[int], list[Any]]]:
    """Each one's records, and the blocks for its plan."""
    records, in_use = list[int](), list[Any]()
    for leg, following in itertools.pairwise(itertools.chain(legs, [None])):
        assert leg is not None
        (window, positions), done = leg, 0
        coming = [] if following is None else following.window.blocks
        while done < len(positions):
            part = positions[done : done + size - len(records)]
            records += window.records(part.start, part.stop)
            in_use += window.blocks
            done += len(part)
            if len(records) == size:
                due = int(len(coming) * done / len(positions) / _FETCHED_BY)
                yield records, in_use + coming[:due]
                records, in_use = [], []
    if records:
        yield records, in_use


def _read_taken(state: Mapping[str, Any], size: int) -> Taken:
    taken, left = [], size
    for entry in saved_state.field(state, "taken", list):
        match entry:
            case [int(ranks), int(each)] if (
                0 < ranks <= _MOST_RANKS and 0 < each * ranks < left + ranks
            ):
                taken.append((ranks, each))
                left = max(left - ranks * each, 0)
            case _:
                saved_state.refuse('its "taken" is damaged; pass what state_dict() returned')
    return tuple(taken)
