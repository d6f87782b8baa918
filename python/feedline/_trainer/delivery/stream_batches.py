"""A pass over a stream's lanes, which take turns to give a batch until each has ended."""

import itertools
from collections.abc import Callable, Iterator

from feedline import _native
from feedline._batch.results import BatchResult
from feedline._trainer import log
from feedline._trainer.delivery.epoch import Batches, Ready
from feedline._trainer.delivery.lane import first_ready, in_turn
from feedline._trainer.delivery.stream_lane import StreamLane
from feedline._trainer.runners.runner import BatchTimeout
from feedline._trainer.shard import resolve as resolve_shard

_TASKS_AHEAD = 3  # For each lane, when a task has several batches.


def is_empty(result: BatchResult) -> bool:
    return not (result.samples or result.error or result.losses)


class StreamBatches(Batches):
    def __init__(
        self,
        lanes: list[StreamLane],
        first: int,
        depth: int,
        context: _native.LoaderContext | None,
        *,
        shard: tuple[int, int] | None = None,
        in_order: bool = True,
        wants_state: Callable[[int], bool] = lambda ahead: True,
    ) -> None:
        """Each lane is kept `depth` batches ahead.

        With a `context`, a lane of quick batches goes further while no one could tell.
        `wants_state` is given how far ahead a lane is about to be. With no `shard`, it is detected.
        """
        self.lanes = lanes
        self.turn = first
        self.last_lane = (first - 1) % len(lanes)  # To deliver a batch.
        self._shard = shard
        self._has_had_nothing = not any(lane.place.batches for lane in lanes)
        self._depth = depth
        self._context = None if lanes[0].shares_with_trainer else context
        self._in_order = in_order
        self._wants_state = wants_state
        for lane in lanes:
            self._top_up(lane)
        self._find_turn()

    @property
    def is_over(self) -> bool:
        return not self.lanes[self.turn].ahead

    def peek(self, wait: bool = True) -> Ready | None:
        if self.is_over:
            return None
        try:
            return self.lanes[self.turn].peek(wait) if self._in_order else self._peek_any(wait)
        except Exception as error:
            if not isinstance(error, BatchTimeout):
                self.close()
            raise

    def advance(self) -> None:
        lane = self.lanes[self.turn]
        if (found := lane.peek(wait=False)) and found[0].samples is not None:
            self.last_lane = self.turn
        self._has_had_nothing = self._has_had_nothing and found is not None and is_empty(found[0])
        lane.advance()
        self._top_up(lane)
        self.turn += 1
        self._find_turn()
        if self._has_had_nothing and self.is_over:
            self._warn_of_idle_rank()

    def upcoming(self) -> Iterator[Ready]:
        lanes = self.lanes[self.turn :] + self.lanes[: self.turn]
        return in_turn(itertools.cycle([lane.upcoming() for lane in lanes if lane.ahead]))

    def close(self) -> None:
        for lane in self.lanes:
            lane.close()

    def _warn_of_idle_rank(self) -> None:
        rank, world_size = self._shard or resolve_shard("auto")
        if world_size > 1:
            log.warn(
                f"the stream gave rank {rank} of {world_size} no batch, so ranks that have batches "
                "may wait for it for ever. Give the stream at least as many parts as there are "
                "ranks, or split it by row"
            )

    def _top_up(self, lane: StreamLane) -> None:
        if lane.place.ended:
            return
        size = self._context.batches_per_task if self._context and lane.place.only_computes else 1
        most = self._depth if size == 1 else max(self._depth, _TASKS_AHEAD * size)
        while lane.ahead + size <= most:
            lane.ask(size, self._wants_state(lane.ahead + size))

    def _find_turn(self) -> None:
        for _ in self.lanes:
            self.turn %= len(self.lanes)
            if self.lanes[self.turn].ahead:
                return
            self.turn += 1
        self.turn = 0

    def _peek_any(self, wait: bool) -> Ready | None:
        lanes = [lane for lane in self.lanes[self.turn :] + self.lanes[: self.turn] if lane.ahead]
        if (found := first_ready(lanes, wait)) is None:
            return None
        self.turn = found[0].number
        return found[1]
