"""An epoch on lanes, each of which stands for one of torch's workers."""

import collections
import time

from feedline._batch.job import Made
from feedline._batch.packing import Unpacker
from feedline._trainer.drop_in.reader import Reader
from feedline._trainer.python_jobs.epoch import Cursor
from feedline._trainer.python_jobs.keyed_batches import Draw, End, Replacements
from feedline._trainer.python_jobs.lane_feed import LaneFeed
from feedline._trainer.python_jobs.runner import Overdue

_POLL_SECONDS = 0.0005
_SLICE_SECONDS = 0.1


class Turns:
    """Lanes are asked in turn, `depth` batches ahead each, and again as they deliver."""

    def __init__(
        self,
        lanes: list[LaneFeed],
        reader: Reader | None,
        replacements: Replacements | None,
        cursor: Cursor,
        *,
        first: int,
        depth: int,
        in_order: bool,
    ) -> None:
        """A stream has no `reader`. The cursor's place is that of the reader."""
        self.last_lane = (first - 1) % len(lanes)  # To deliver a batch.
        self._reader = reader
        self._replacements = replacements
        self._cursor = cursor
        self._in_order = in_order
        self._asked: collections.deque[tuple[LaneFeed, Draw | None]] = collections.deque()
        self._end: End | None = None
        self._found: tuple[int, tuple[Made, Unpacker | None]] | None = None
        for turn in range(first, first + depth * len(lanes)):
            self._ask(lanes[turn % len(lanes)])
        self._move_cursor()

    def peek(self, wait: bool = True) -> tuple[Made, Unpacker | None] | None:
        if self._found is None and self._asked:
            try:
                self._found = self._find(wait)
            except Exception as error:
                if not isinstance(error, Overdue):
                    self._asked.clear()
                raise
        if self._found is not None:
            return self._found[1]
        if wait and self._end is not None and self._end.error is not None:
            error_, self._end = self._end.error, End(self._end.place)
            raise error_
        return None

    def advance(self) -> None:
        assert self._found is not None
        (at, (made, _)), self._found = self._found, None
        lane, _ = self._asked[at]
        del self._asked[at]
        lane.advance()
        if made.samples is not None:
            self.last_lane = lane.number
        if lane.bookmark.ended:
            self._asked = collections.deque(each for each in self._asked if each[0] is not lane)
        else:
            if self._reader is not None:
                self._reader.deliver()
            self._ask(lane)
        self._move_cursor()

    def _find(self, wait: bool) -> tuple[int, tuple[Made, Unpacker | None]] | None:
        oldest = self._asked[0][0]
        if self._in_order:
            return (0, found) if (found := oldest.peek(wait)) else None
        attended = time.monotonic()
        while True:
            for at, (lane, _) in enumerate(self._asked):
                if found := lane.peek(False):
                    return at, found
            if not wait:
                return None
            time.sleep(_POLL_SECONDS)
            if oldest.queue is not None and time.monotonic() > attended + _SLICE_SECONDS:
                attended = time.monotonic()
                oldest.queue.attend(oldest.describe)

    def _ask(self, lane: LaneFeed) -> None:
        draw = None if self._reader is None else next(self._reader)
        if isinstance(draw, End):
            self._end = draw
        elif draw is not None:
            groups = self._replacements.near(draw, None) if self._replacements else None
            lane.ask((draw.position, draw.keys, groups))
            self._asked.append((lane, draw))
        elif self._reader is None:
            lane.ask(None)
            self._asked.append((lane, None))

    def _move_cursor(self) -> None:
        if upcoming := self._asked[0][1] if self._asked else self._end:
            self._cursor.place = upcoming.place
