"""The loader's own order, of a map-style dataset's indices."""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from feedline import _native, _source_base
from feedline._batch.keyed_task import BatchRequest
from feedline._batch.results import Reply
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
    sequence: _native.IndexSequence  # With the size that its epoch began with.
    offset: int


class IndexOrder(Order):
    def __init__(self, spec: DatasetSpec, context: _native.LoaderContext) -> None:
        self._spec = spec
        self._context = context
        self._head_starts = HeadStarts()

    def batches_in(self, epoch: int) -> int:
        return self._start().sequence.batches_from(0)

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> KeyedBatches:
        sequence, offset = cursor.place or self._start()
        has_seeds = self._spec.seeded_source is not None
        requests = _requests(sequence, cursor.epoch + 1, 0, has_seeds)
        following = head_start(self._spec.dataset, requests, runner, self._context)
        starts = (offset, sequence.size), (0, sequence.size)
        head_starts = self._head_starts.swap(runner, cursor.epoch, *starts, following)
        draws = _draws(sequence, _requests(sequence, cursor.epoch, offset, has_seeds))
        common = draws, cursor, runner, self._context, stopwatch
        return KeyedBatches(*common, FAR_AHEAD_PER_EXECUTOR, head_starts=head_starts)

    def close(self) -> None:
        self._head_starts = HeadStarts()

    def position(self, place: _Place) -> int:
        return place.offset

    def write(self, cursor: Cursor) -> dict[str, Any]:
        sequence, offset = cursor.place or self._start()
        state: dict[str, Any] = json.loads(sequence.write_state(cursor.epoch, offset))
        return state | saved_state.write_rows(_source_base.digest_of(self._spec.dataset))

    def read(self, state: Mapping[str, Any]) -> Cursor:
        saved_state.check(state, "indices")
        sequence = self._start().sequence
        # Other libraries add keys of their own to a saved state, with any kind of value.
        epoch, offset = sequence.read_state(json.dumps(dict(state), default=repr, skipkeys=True))
        if offset:
            saved_state.check_rows(state, _source_base.digest_of(self._spec.dataset), "the dataset")
        return Cursor(epoch, _Place(sequence, offset) if offset else None)

    def _start(self) -> _Place:
        return _Place(_native.IndexSequence(self._context, len(self._spec.dataset)), 0)


def _requests(
    sequence: _native.IndexSequence, epoch: int, start: int, has_seeds: bool
) -> Iterator[BatchRequest]:
    stride = sequence.stride
    for offset in range(start, start + stride * sequence.batches_from(start), stride):
        keys, seeds = sequence.batch_at(epoch, offset)
        yield BatchRequest(offset, keys, None, seeds if has_seeds else None)


def _draws(
    sequence: _native.IndexSequence, requests: Iterator[BatchRequest]
) -> Iterator[Draw | End]:
    for request in requests:
        yield Draw(request, _Place(sequence, request.position))
    yield End(None)


def head_start(
    dataset: Any, requests: Iterator[BatchRequest], runner: Runner, context: _native.LoaderContext
) -> HeadStart | None:
    """For the next epoch's requests, if what is made of them early can be checked as it begins."""
    if not runner.may_run_ahead(context):
        return None
    source = _source_base.plain(dataset)
    stamps = None if source is None else source._stamp_check()
    if source is not None and stamps is None:
        return None
    return HeadStart(requests, functools.partial(_is_current, stamps, context.is_remote))


def _is_current(
    check: _source_base.StampCheck | None,
    is_remote: bool,
    requests: list[BatchRequest],
    reply: Reply,
) -> bool:
    if not reply.only_computes or reply.cost.files is None:
        return reply.only_computes
    keys = [key for request in requests for key in request.keys]
    stamps = _source_base.FileWork(*reply.cost.files).stamps
    return check is not None and check(keys, stamps, reply.cost.seconds, is_remote)
