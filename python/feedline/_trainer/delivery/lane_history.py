"""What a lane has done, and the ways in which a new executor can come to where its last one was.

A worker's next batch may depend on all of its earlier ones, so the sure way is to make them all
again. That is slow in a long run, and most datasets keep nothing but generators. Where nothing
else has been seen to change, the new executor loads those, and checks them on one recent batch.
"""

from typing import NamedTuple

from feedline._batch.lane_task import Checkpoint, EarlierBatch, Replay

_QUICK_SECONDS = 10.0  # Up to this much work is simply done again.
_MOST_BYTES = 16 << 20
_BYTES_PER_BATCH = 128  # Beside its request.


class RecoveryRoute(NamedTuple):
    replay: Replay
    is_sure: bool = True  # That the batches which follow are the same, if the replay's are.


class History:
    def __init__(self) -> None:
        self.keeps_state = False  # Beside its generators, so only all of its batches restore it.
        self._earlier: list[EarlierBatch] | None = []  # Before the checkpoint, unless too many.
        self._checkpoint = Checkpoint()
        self._recent: list[EarlierBatch] = []
        self._proof: Replay = ()
        self._first_digest: int | None = None
        self._seconds = 0.0
        self._bytes = 0

    def add(self, earlier: EarlierBatch, after: Checkpoint | None, seconds: float) -> None:
        if after is not None and after.digest is not None:
            self.keeps_state |= bool(after.keeps_state)
            if not self._bytes:
                self._first_digest = after.digest
            elif not self._recent:
                self._proof = self._checkpoint, earlier._replace(digest=after.digest)
        self._recent.append(earlier)
        self._seconds += seconds
        self._bytes += len(earlier.pickled) + _BYTES_PER_BATCH
        if after is not None and after.draws is not None:
            if self._earlier is not None and self._bytes <= _MOST_BYTES:
                self._earlier += self._recent
            else:
                self._earlier = None
            self._checkpoint, self._recent = after, []

    def routes(self, sees_trainer: bool) -> list[RecoveryRoute]:
        """To be tried in turn."""
        if not self._bytes:
            return [RecoveryRoute(())]
        latest = self.latest()
        routes = []
        is_long = self._earlier is None or self._seconds > _QUICK_SECONDS
        if self._proof and is_long and not self.keeps_state:
            routes.append(RecoveryRoute([*self._proof, *latest]))
        if self._earlier:
            first, *others = self._earlier
            if sees_trainer:  # It may take its samples from a queue, which must not be emptied.
                first = first._replace(digest=self._first_digest)
            draws = Checkpoint(draws=self._checkpoint.draws)
            routes.append(RecoveryRoute([first, *others, draws, *self._recent]))
        return [*routes, RecoveryRoute(latest, is_sure=False)]

    def latest(self) -> Replay:
        """It restores the generators, and what the dataset's state_dict() has."""
        return [self._checkpoint, *self._recent]
