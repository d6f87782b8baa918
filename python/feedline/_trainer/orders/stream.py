"""A Loader's epochs over an iterable dataset, and their saved state."""

import contextlib
import copy
import sys
import time
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from feedline import _native
from feedline._batch import tally
from feedline._batch.stream_task import StreamPosition, StreamStart
from feedline._errors import Error
from feedline._trainer import log
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.delivery.epoch import Batches, Cursor, Ready
from feedline._trainer.delivery.stream_batches import StreamBatches, is_empty
from feedline._trainer.delivery.stream_lane import Bookmark, StreamLane
from feedline._trainer.orders import saved_state
from feedline._trainer.orders.order import Order
from feedline._trainer.runners.runner import Runner
from feedline._trainer.shard import resolve as resolve_shard

_AHEAD_PER_LANE = 4
# How long state_dict() waits to learn whether the last batch delivered was the epoch's last.
_PATIENCE_SECONDS = 1.0


class _Place(NamedTuple):
    turn: int
    bookmarks: tuple[Bookmark, ...]


class StreamOrder(Order):
    def __init__(self, spec: DatasetSpec, context: _native.LoaderContext) -> None:
        self._spec = spec
        self._context = context
        self._start = _Place(0, (Bookmark(),) * max(context.executors, 1))
        self._told: set[str] = set()

    def batches_in(self, epoch: int) -> int:
        whole, rest = divmod(len(self._spec.dataset), self._spec.batch_size or 1)
        return whole + bool(rest and not self._spec.drop_last)

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> "CheckedLanes":
        start: _Place = cursor.place or self._start
        count, shard = len(start.bookmarks), self._spec.shard
        lanes = [StreamLane(n, count, runner, self._context, stopwatch) for n in range(count)]
        for lane, mark in zip(lanes, start.bookmarks, strict=True):
            is_sharded = shard is not None and shard[1] > 1
            opening = StreamStart(
                cursor.epoch, lane.number, mark.place, must_split_ranks=is_sharded
            )
            lane.begin(opening, mark.before)
        turns = StreamBatches(lanes, start.turn, _AHEAD_PER_LANE, self._context, shard=shard)
        return CheckedLanes(turns, cursor, not self._context.executors, self._told)

    def position(self, place: _Place) -> int:
        return sum(mark.place.batches for mark in place.bookmarks)

    def write(self, cursor: Cursor) -> dict[str, Any]:
        place: _Place = cursor.place or self._start
        return {
            "version": saved_state.VERSION,
            "order": "stream",
            "epoch": cursor.epoch,
            **self._identity(),
            "turn": place.turn,
            "bookmarks": [_write_bookmark(mark) for mark in place.bookmarks],
        }

    def read(self, state: Mapping[str, Any]) -> Cursor:
        epoch = saved_state.check(state, "stream", **self._identity())
        marks = tuple(map(_read_bookmark, saved_state.field(state, "bookmarks", list)))
        turn = saved_state.field(state, "turn", int)
        if not turn < len(marks) == len(self._start.bookmarks):
            saved_state.refuse("its lanes are damaged; pass what state_dict() returned")
        return Cursor(epoch, _Place(turn, marks))

    def _identity(self) -> dict[str, Any]:
        spec = self._spec
        rank, world_size = spec.shard or resolve_shard("auto")
        return {
            "seed": spec.seed,
            "batch_size": spec.batch_size,
            "rank": rank,
            "world_size": world_size,
            "lanes": len(self._start.bookmarks),
        }


def _write_bookmark(mark: Bookmark) -> dict[str, Any]:
    saved = _write_place(mark.place)
    if mark.place.state is not None and mark.before is not None:
        saved["before"] = _write_place(mark.before)
    return saved


def _write_place(place: StreamPosition) -> dict[str, Any]:
    keys = "batches", "samples", "ended", "digest", "first", "state", "random"
    return {key: copy.deepcopy(getattr(place, key)) for key in keys}


def _read_bookmark(saved: Any) -> Bookmark:
    place = _read_place(saved)
    return Bookmark(place, _read_place(saved["before"]) if "before" in saved else None)


def _read_place(saved: Any) -> StreamPosition:
    kinds: dict[str, type] = {"batches": int, "samples": int, "ended": bool, "digest": int}
    values = {key: saved_state.field(saved, key, kind) for key, kind in kinds.items()}
    if "first" in saved:
        values["first"] = saved_state.field(saved, "first", int)
    if saved.get("state") is not None:
        values |= {key: saved_state.field(saved, key, dict) for key in ("state", "random")}
    return StreamPosition(**copy.deepcopy(values))


class CheckedLanes(Batches):
    """Moves the cursor, and refuses lanes that repeat each other."""

    def __init__(
        self, turns: StreamBatches, cursor: Cursor, is_inline: bool, told: set[str]
    ) -> None:
        self._lane_batches = turns
        self._cursor = cursor
        self._epoch = cursor.epoch
        self._is_inline = is_inline  # Then nothing is made unless it is waited for.
        self._told = told
        self._move_cursor()
        weak = weakref.ref(self)

        def refresh() -> None:
            if (lanes := weak()) is not None:
                lanes.look_for_end(_PATIENCE_SECONDS)

        cursor.refresh = refresh

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            with contextlib.suppress(AttributeError):  # Its queues may have been collected first.
                self.look_for_end(0)

    def peek(self, wait: bool = True) -> Ready | None:
        found = self._lane_batches.peek(wait)
        if found is not None and self._lane_batches.turn == 1:
            self._compare(self._lane_batches.lanes[0].place, found[0].bookmark)
        return found

    def advance(self) -> None:
        lane = self._lane_batches.lanes[self._lane_batches.turn]
        self._lane_batches.advance()
        if (doubt := lane.place.doubt) is not None and doubt not in self._told:
            self._told.add(doubt)
            log.warn(doubt)
        if lane.place.ended:
            lane.close()
        self._move_cursor()

    def upcoming(self) -> Iterator[Ready]:
        return self._lane_batches.upcoming()

    def has_nothing_left(self) -> bool:
        """Waits to learn that. It takes nothing."""
        lanes = (lane for lane in self._lane_batches.lanes if lane.ahead)
        return all((found := lane.peek(wait=True)) and is_empty(found[0]) for lane in lanes)

    def look_for_end(self, seconds: float) -> None:
        """Moves the cursor to the next epoch if no lane has another batch. It takes nothing."""
        deadline = time.monotonic() + seconds
        wait = bool(seconds) and self._is_inline
        with contextlib.suppress(Error):
            for lane in self._lane_batches.lanes:
                if not lane.ahead:
                    continue
                while (result := lane.next_result(wait)) is None and time.monotonic() < deadline:
                    time.sleep(0.001)
                if result is None or not is_empty(result):
                    return
            self._cursor.epoch, self._cursor.place = self._epoch + 1, None

    def _move_cursor(self) -> None:
        turns = self._lane_batches
        if turns.is_over:
            self._cursor.epoch, self._cursor.place = self._epoch + 1, None
        elif self._cursor.epoch == self._epoch:
            marks = tuple(Bookmark(lane.place, lane.before) for lane in turns.lanes)
            self._cursor.place = _Place(turns.turn, marks)

    def _compare(self, one: StreamPosition, other: StreamPosition) -> None:
        if one.tally is None or other.tally is None or one.samples != other.samples:
            return
        if tally.are_the_same_rows(one.tally, other.tally, one.samples, one.ended and other.ended):
            self._lane_batches.close()
            raise Error(
                f"each of the stream's {len(self._lane_batches.lanes)} lanes gives the same rows, "
                "so the epoch has ended. Have the stream take its part by "
                "feedline.worker_info().id and .num_workers, or seed its draws by .seed, or leave "
                "num_workers out"
            )
