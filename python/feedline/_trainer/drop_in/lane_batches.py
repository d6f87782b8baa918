"""An epoch of a map-style dataset on lanes, each of which stands for one of torch's workers."""

import collections
import itertools
import time
from collections.abc import Iterator

from feedline._trainer.delivery.epoch import Batches, Ready
from feedline._trainer.delivery.keyed_batches import Draw, Replacements
from feedline._trainer.delivery.keyed_lane import KeyedLane
from feedline._trainer.delivery.lane import first_ready, in_turn
from feedline._trainer.drop_in.extra_prefetch import ExtraPrefetch
from feedline._trainer.drop_in.sampler_reader import SamplerKeys


class LaneBatches(Batches):
    """Lanes are asked in turn: `depth` batches each at first, and then one for each delivered.

    The sampler is read at those moments, as torch reads it, and its errors are raised there.
    """

    def __init__(
        self,
        lanes: list[KeyedLane],
        keys: SamplerKeys,
        replacements: Replacements | None,
        *,
        first: int,
        depth: int,
        in_order: bool,
        extra_prefetch: ExtraPrefetch | None,
    ) -> None:
        # Of the batch that was last delivered.
        self.last_lane = (first - 1) % len(lanes)
        self.last_position = -1
        self._lanes = lanes
        self._keys = keys
        self._replacements = replacements
        self._turn = first
        self._depth = depth
        self._in_order = in_order
        self._asked: collections.deque[tuple[KeyedLane, Draw]] = collections.deque()
        self._extra_prefetch = extra_prefetch
        self._early = 0  # How many of those torch would not have asked for yet.
        self._waited = 0.0
        self._found: tuple[int, Ready] | None = None
        for _ in range(depth * len(lanes)):
            self._ask()
        for lane in lanes:
            if lane.queue is None:
                lane.ask(None)  # torch calls worker_init_fn in a worker that has no batch too.

    def __len__(self) -> int:
        """The batches that have been asked for and not delivered."""
        return len(self._asked)

    @property
    def due(self) -> int:
        """Those of them that torch would have asked for."""
        return len(self._asked) - self._early

    @property
    def delivered(self) -> int:
        return self._keys.position - len(self._asked)

    def peek(self, wait: bool = True) -> Ready | None:
        if self._found is None and self._asked:
            start = time.monotonic()
            self._found = self._find(wait)
            self._waited = time.monotonic() - start
        return None if self._found is None else self._found[1]

    def advance(self) -> None:
        assert self._found is not None
        at, self._found = self._found[0], None
        lane, draw = self._asked[at]
        del self._asked[at]
        lane.advance()
        self.last_lane, self.last_position = lane.number, draw.request.position
        if self._extra_prefetch is not None and self._keys.is_resized:
            self._keys.put_back(self.recall())
        if self._early:
            self._early -= 1
        else:
            self._ask()
        if self._extra_prefetch is not None:
            self._extra_prefetch.note(lane.batch_seconds, self._waited)
            self._ask_early(self._extra_prefetch.per_lane * len(self._lanes))

    def upcoming(self) -> Iterator[Ready]:
        batches = {lane: lane.upcoming() for lane in self._lanes}
        return in_turn(batches[lane] for lane, _ in itertools.islice(self._asked, self.due))

    def recall(self) -> list[Draw]:
        """Takes back the batches that were asked for early."""
        early = [self._asked.pop() for _ in range(self._early)][::-1]
        self._turn -= self._early
        self._early = 0
        for lane, count in collections.Counter(lane for lane, _ in early).items():
            lane.recall(count)
        return [draw for _, draw in early]

    def _ask_early(self, most: int) -> None:
        while (
            self._early < most
            and self._keys.position < self._keys.early_limit
            and self._lanes[self._turn % len(self._lanes)].only_computes
            and self._ask()
        ):
            self._early += 1

    def _find(self, wait: bool) -> tuple[int, Ready] | None:
        oldest = self._asked[0][0]
        if not len(oldest):
            raise RuntimeError(f"DataLoader worker {oldest.number} was ended by the script")
        if self._in_order:
            return (0, found) if (found := oldest.peek(wait)) else None
        firsts: dict[KeyedLane, int] = {}  # What a lane gives is always for its oldest request.
        for at, (lane, _) in enumerate(self._asked):
            firsts.setdefault(lane, at)
        first = first_ready(list(firsts), wait)
        return first and (firsts[first[0]], first[1])

    def _ask(self) -> bool:
        if (draw := self._keys.draw()) is None:
            return False
        lane = self._next_lane()
        while not self._in_order and len(lane) >= self._depth:
            lane = self._next_lane()
        lane.ask(self._replacements.add_to(draw) if self._replacements else draw.request)
        self._asked.append((lane, draw))
        return True

    def _next_lane(self) -> KeyedLane:
        self._turn += 1
        return self._lanes[(self._turn - 1) % len(self._lanes)]
