"""One dataset's endless order: a pass over all of its samples, then another in a new order.

A *turn* counts the samples of that order. Saved state depends on this arithmetic, and tests pin it.
"""

import functools
import secrets
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline import _native, _source_base
from feedline._records import file_rows
from feedline._records.block_shuffle import BlockShuffle, Leg, Reach, Remainder, Taken, Walk, share
from feedline._records.blocks import Numbers, Plan, Stored
from feedline._trainer.orders import saved_state

Saved = Mapping[str, Any] | None


class Passes:
    """Each pass is a shuffle of the whole dataset. With no `key`, it is the stored order."""

    def __init__(self, dataset: Any, key: int | None, saved: Saved, name: str) -> None:
        self.size = size = len(dataset)
        self._key, self._rows = key, _source_base.digest_of(dataset)
        self.start = 0 if saved is None else saved_state.count(saved, "samples")
        if saved is not None and (saved_size := saved_state.field(saved, "size", int)) != size:
            saved_state.refuse(
                f"it was saved when {name} had {saved_size} samples, and now that has {size}; use "
                "the same data, in the same order"
            )
        if saved is not None and self.start % max(size, 1):
            self._resume_in_mid_pass(saved, name)

    def indices(self, turns: Numbers) -> Numbers:
        """`turns` need not be sorted."""
        numbers, indices = np.divmod(turns, self.size)
        if self._key is None:
            return indices
        if (first := int(numbers.min())) == numbers.max():
            _native.permute(indices, self.size, self._key_of(first))
            return indices
        for number, places in grouped(numbers):
            own = indices[places]
            _native.permute(own, self.size, self._key_of(number))
            indices[places] = own
        return indices

    def shares(self) -> list[float]:
        return [1.0]

    def progress(self, turn: int) -> list[int]:
        return [turn]

    def write(self, turn: int) -> dict[str, Any]:
        return {"size": self.size, "samples": turn, **saved_state.write_rows(self._rows)}

    def _resume_in_mid_pass(self, saved: Mapping[str, Any], name: str) -> None:
        if "taken" in saved:
            saved_state.refuse(f"it was saved when {name} was read in blocks; use the same source")
        saved_state.check_rows(saved, self._rows, name)

    def _key_of(self, number: int) -> Any:
        return None if self._key is None else _native.derive_seeds(self._key, [number])[0]


class _Pass(NamedTuple):
    shuffle: BlockShuffle
    left: Remainder  # Of its positions, which is all of them unless it was begun on other tracks.
    start: int  # The turn at which those begin.


class BlockPasses(Passes):
    """Each pass is an epoch of the block order, with a stretch for each track.

    Tracks take the turns in rotation. So a rank that keeps to one track reads blocks of its own.
    """

    def __init__(self, dataset: Any, key: int | None, saved: Saved, name: str, tracks: int) -> None:
        stored: Stored = dataset._blocks()
        self._stored, self._tracks = stored, tracks
        self._digest = functools.cache(stored.digest)
        self._blocks = functools.lru_cache(2)(stored.blocks)
        self._passes: dict[int, _Pass] = {}
        self._walks: dict[int, tuple[int, Walk]] = {}  # By track, with the turn that is next.
        self._resumed: tuple[Taken, bool] = (), stored.is_ordered_by_counts
        super().__init__(dataset, key, saved, name)
        self.name = secrets.token_hex(8)
        # With no executors, this process reads.
        weakref.finalize(self, file_rows.forget, self.name)

    def run(self, first: int, count: int) -> tuple[list[int], Reach]:
        """The records of one track's turns, from `first` on."""
        track = first % self._tracks
        turn, walk = self._walks.pop(track, (None, None))
        if walk is None or turn != first:
            walk = Walk(BlockPasses._legs(weakref.proxy(self), first))
        taken = walk.take(count)
        self._walks[track] = first + count * self._tracks, walk
        return taken

    def plan(self, reach: Reach, turn: int, in_use: int, is_on_pool: bool) -> tuple[Any, ...]:
        """`in_use` is how many of its records a rank may need at one time."""
        number = turn // self.size
        budget = self._pass(number).shuffle.budget(in_use)
        return tuple(Plan(reach.due(), number, self.name, budget, is_on_pool, False))

    def write(self, turn: int) -> dict[str, Any]:
        start, earlier, as_counted = self._beginning(turn // self.size)
        taken = (*earlier, (self._tracks, turn - start)) if turn > start else earlier
        return {
            **super().write(turn),
            "shuffle_bytes": self._stored.shuffle_bytes,
            "counted": as_counted,
            "files": self._digest(as_counted),
            "taken": list(map(list, taken)),
        }

    def _resume_in_mid_pass(self, saved: Mapping[str, Any], name: str) -> None:
        taken = tuple((tracks, turns) for tracks, turns in saved_state.legs(saved, "taken", 2))
        if sum(turns for _, turns in taken) != self.start % self.size:
            saved_state.refuse_field("taken")
        as_counted = saved_state.field(saved, "counted", bool)
        window = None if self._key is None else self._stored.shuffle_bytes
        saved_state.check_blocks(saved, self._digest(as_counted), window)
        self._resumed = taken, as_counted

    def _beginning(self, number: int) -> tuple[int, Taken, bool]:
        """The turn from which these tracks take that pass, and what others took before."""
        if number != self.start // self.size:
            return number * self.size, (), self._stored.is_ordered_by_counts
        earlier, as_counted = self._resumed
        if earlier and earlier[-1][0] == self._tracks:
            return self.start - earlier[-1][1], earlier[:-1], as_counted
        return self.start, earlier, as_counted

    def _pass(self, number: int) -> _Pass:
        if (known := self._passes.get(number)) is None:
            start, earlier, as_counted = self._beginning(number)
            tracks = earlier[0][0] if earlier else self._tracks
            shuffle = BlockShuffle(self._blocks(tracks, as_counted), tracks, self._key_of(number))
            known = _Pass(shuffle, Remainder.after(self.size, earlier), start)
            near = {it: kept for it, kept in self._passes.items() if abs(it - number) == 1}
            self._passes = near | {number: known}
        return known

    def _legs(self, turn: int) -> Iterator[Leg]:
        while True:
            shuffle, left, start = self._pass(turn // self.size)
            place, stretch = divmod(turn - start, self._tracks)
            own = share(len(left), self._tracks, stretch)[place:]
            for positions in left.at(own):
                yield from shuffle.legs(positions)
            turn += len(own) * self._tracks


def grouped(values: Numbers) -> Iterator[tuple[int, Numbers]]:
    """Each value, with the places that have it."""
    order = np.argsort(values, kind="stable")
    firsts = np.flatnonzero(np.diff(values[order], prepend=-1))
    return zip(values[order[firsts]].tolist(), np.split(order, firsts[1:]), strict=False)
