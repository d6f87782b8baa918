"""An iterable dataset's lanes, which take turns to give a batch."""

import contextlib
import copy
import time
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline import _native
from feedline._batch.job import Bookmark, Made
from feedline._batch.packing import Unpacker
from feedline._errors import Error
from feedline._trainer import log
from feedline._trainer.python_jobs import saved_state
from feedline._trainer.python_jobs.epoch import Cursor, Shared
from feedline._trainer.python_jobs.lane_feed import LaneFeed
from feedline._trainer.python_jobs.request import Request
from feedline._trainer.python_jobs.runner import Runner
from feedline._trainer.shard import resolve as resolve_shard

_AHEAD_PER_LANE = 4
# How long state_dict() waits to learn whether the last batch delivered was the epoch's last.
_PATIENCE_SECONDS = 1.0


class _Place(NamedTuple):
    turn: int
    bookmarks: tuple[Bookmark, ...]


class StreamPlan:
    def __init__(self, request: Request, shared: Shared) -> None:
        self._request = request
        self._shared = shared
        self._start = _Place(0, (Bookmark(),) * max(shared.desk.executors, 1))

    def __len__(self) -> int:
        whole, rest = divmod(len(self._request.dataset), self._request.batch_size or 1)
        return whole + bool(rest and not self._request.drop_last)

    def begin(self, cursor: Cursor, runner: Runner, stopwatch: _native.Stopwatch) -> "_Lanes":
        return _Lanes(cursor.place or self._start, cursor, runner, self._shared, stopwatch)

    def position(self, place: _Place) -> int:
        return sum(mark.batches for mark in place.bookmarks)

    def write(self, cursor: Cursor) -> dict[str, Any]:
        place: _Place = cursor.place or self._start
        return {
            "version": saved_state.VERSION,
            "order": "stream",
            "epoch": cursor.epoch,
            **self._identity(),
            "turn": place.turn,
            "bookmarks": [copy.deepcopy(mark._asdict()) for mark in place.bookmarks],
        }

    def read(self, state: Mapping[str, Any]) -> Cursor:
        epoch = saved_state.check(state, "stream", **self._identity())
        marks = tuple(map(_read_bookmark, saved_state.field(state, "bookmarks", list)))
        turn = saved_state.field(state, "turn", int)
        if not turn < len(marks) == len(self._start.bookmarks):
            saved_state.refuse("its lanes are damaged; pass what state_dict() returned")
        return Cursor(epoch, _Place(turn, marks))

    def _identity(self) -> dict[str, Any]:
        request = self._request
        rank, world_size = request.shard or resolve_shard("auto")
        return {
            "seed": request.seed,
            "batch_size": request.batch_size,
            "rank": rank,
            "world_size": world_size,
            "lanes": len(self._start.bookmarks),
        }


def _read_bookmark(saved: Any) -> Bookmark:
    kinds: dict[str, type] = {"batches": int, "samples": int, "ended": bool, "digest": int}
    values = {key: saved_state.field(saved, key, kind) for key, kind in kinds.items()}
    if saved.get("state") is not None:
        values |= {key: saved_state.field(saved, key, dict) for key in ("state", "random")}
    return Bookmark(**copy.deepcopy(values))


class _Lanes:
    def __init__(
        self,
        start: _Place,
        cursor: Cursor,
        runner: Runner,
        shared: Shared,
        stopwatch: _native.Stopwatch,
    ) -> None:
        self._cursor = cursor
        self._epoch = cursor.epoch
        self._shared = shared
        self._turn = start.turn
        self._first_digests: list[int] = []
        count = len(start.bookmarks)
        self._lanes = [
            LaneFeed(number, count, runner, shared, stopwatch) for number in range(count)
        ]
        for lane, mark in zip(self._lanes, start.bookmarks, strict=True):
            lane.begin(self._epoch, mark)
            for _ in range(0 if mark.ended else _AHEAD_PER_LANE):
                lane.ask(None)
        self._move_cursor()
        weak = weakref.ref(self)

        def refresh() -> None:
            if (lanes := weak()) is not None:
                lanes.look_for_end(_PATIENCE_SECONDS)

        cursor.refresh = refresh

    def __del__(self) -> None:
        self.look_for_end(0)

    def peek(self, wait: bool = True) -> tuple[Made, Unpacker | None] | None:
        try:
            return self._lanes[self._turn].peek(wait)
        except Exception:
            for lane in self._lanes:
                lane.close()
            raise

    def advance(self) -> None:
        lane = self._lanes[self._turn]
        if found := lane.peek(wait=False):
            self._check_split(found[0])
        lane.advance()
        if lane.bookmark.ended:
            lane.close()
        else:
            lane.ask(None)
        self._turn += 1
        self._move_cursor()

    def look_for_end(self, seconds: float) -> None:
        """Moves the cursor to the next epoch if no lane has another batch. It takes nothing."""
        deadline = time.monotonic() + seconds
        # With no executors, nothing is made unless it is waited for.
        wait = bool(seconds) and not self._shared.desk.executors
        with contextlib.suppress(Error):
            for lane in filter(len, self._lanes):
                while (made := lane.glimpse(wait)) is None and time.monotonic() < deadline:
                    time.sleep(0.001)
                if made is None or made.samples or made.error or made.losses:
                    return
            self._cursor.epoch, self._cursor.place = self._epoch + 1, None

    def _move_cursor(self) -> None:
        count = len(self._lanes)
        turns = (turn % count for turn in range(self._turn, self._turn + count))
        turn = next((turn for turn in turns if len(self._lanes[turn])), None)
        self._turn = turn or 0
        if turn is None:
            self._cursor.epoch, self._cursor.place = self._epoch + 1, None
        elif self._cursor.epoch == self._epoch:
            self._cursor.place = _Place(turn, tuple(lane.bookmark for lane in self._lanes))

    def _check_split(self, made: Made) -> None:
        if made.samples and made.bookmark is not None and made.bookmark.batches == 1:
            self._first_digests.append(made.bookmark.digest)
            if len(self._first_digests) == 2 and len(set(self._first_digests)) == 1:
                log.warn(
                    "two lanes of the stream begin with the same batch, so its samples may be "
                    "repeated; have it split itself by worker_info(), or leave num_workers out"
                )
