"""The loader's order under `lengths`: an epoch is cut into groups, and each group into batches."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline._batch.keyed_task import BatchRequest
from feedline._records.block_shuffle import Reach
from feedline._records.blocks import Numbers
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.delivery.keyed_batches import Draw
from feedline._trainer.orders import saved_state
from feedline._trainer.orders.bucket_cuts import MOST_BATCH_SAMPLES, Rules, arrange
from feedline._trainer.orders.carried import FOR_BATCHES, FOR_SAMPLES, CarriedOrder, Place

# A dataset that is one group has as many batches in each epoch.
_MOST_GROUP_SAMPLES = 1 << 22
# A group's blocks are all in memory at once, and new weights wait for the group's end.
_BATCHES_PER_TRACK, _BATCHES_PER_MIXED_GROUP, _LEAST_STEPS = 64, 128, 16
_MOST_COUNTED_SAMPLES = 1 << 27

Reaches = dict[int, tuple[int, Reach]]


class _Leg(NamedTuple):
    """One cutting of what was left of a group."""

    rules: Rules
    samples: int  # The whole group's by then.
    steps: int  # Those that were taken.


class _Within(NamedTuple):
    samples: int
    taken: tuple[_Leg, ...]
    beyond: Place  # The next group's.


class _Group(NamedTuple):
    place: Place
    keys: Numbers
    parts: Numbers
    turns: Numbers
    numbers: Numbers  # Each sample's turn, counted from the group's first.
    reaches: list[Reaches]  # By track.


class BucketOrder(CarriedOrder):
    _NAME = "buckets"

    def __init__(self, spec: DatasetSpec, context: _native.LoaderContext) -> None:
        super().__init__(spec, context)
        assert spec.lengths is not None
        self._lengths = spec.lengths
        max_padded, most = spec.lengths.max_padded, spec.batch_size or 1
        is_whole = spec.drop_last and max_padded is None
        most = MOST_BATCH_SAMPLES if most == 1 else most
        self._rules = Rules(self._ranks, most, max_padded, "whole" if is_whole else context.uneven)
        # So many samples divide into as many batches for each rank.
        self._unit = self._ranks * (most if max_padded is None else 1)
        self._group_samples = self._usual_group()
        self._counted: tuple[Place | None, int] = None, 0

    def batches_in(self, epoch: int) -> int:
        if self._size > _MOST_COUNTED_SAMPLES:
            raise TypeError(
                f"under lengths, an epoch of over {_MOST_COUNTED_SAMPLES} samples has no len(), "
                "since all of its batches would have to be cut; count steps instead"
            )
        is_steady = not (self._spec.is_mixed or self._first.endless.has_blocks)
        start = self._start(0 if is_steady and self._size <= self._group_samples else epoch)
        if self._counted[0] != start:
            groups = self._groups(start)
            self._counted = start, sum(len(self._own_batches(it)[1]) for it in groups)
        return self._counted[1]

    def position(self, place: Place) -> int:
        taken = () if place.within is None else place.within.taken
        return place.offset + sum(leg.rules.ranks * leg.steps for leg in taken)

    def _usual_group(self) -> int:
        endless, rules = self._first.endless, self._rules
        if endless.has_blocks:
            batches = _BATCHES_PER_TRACK * self._ranks
        elif self._spec.is_mixed:
            batches = max(_BATCHES_PER_MIXED_GROUP, _LEAST_STEPS * self._ranks)
        else:
            return _MOST_GROUP_SAMPLES
        each = zip(endless.shares, self._lengths.by_part, strict=True)
        mean = math.fsum(share * np.cumsum(it)[-1] / len(it) for share, it in each if share)
        fitting = rules.max_padded / mean if rules.max_padded and mean else math.inf
        return min(int(batches * min(fitting, rules.most_samples)), _MOST_GROUP_SAMPLES)

    def _groups(self, place: Place) -> Iterator[_Group]:
        """They are of like size, and all but the last divide among the ranks."""
        while place.within is not None or place.offset < self._size:
            endless, turn, offset, within = place
            if within is None:
                left = self._size - offset
                samples = -(-left // -(-left // self._group_samples))
                samples = min(samples + -samples % self._unit, left)
                within = _Within(samples, (), Place(endless, turn + samples, offset + samples))
            yield self._group(place._replace(within=within))
            place = within.beyond

    def _group(self, place: Place) -> _Group:
        endless, turn, _, within = place
        tracks = range(min(endless.tracks, within.samples))
        numbers = [np.arange(track, within.samples, endless.tracks) for track in tracks]
        drawn = [endless.draw(turn + it) for it in numbers]
        keys, parts, turns = (np.concatenate([it[n] for it in drawn]) for n in range(3))
        reaches = [it.reaches for it in drawn]
        return _Group(place, keys, parts, turns, np.concatenate(numbers), reaches)

    def _own_batches(self, group: _Group) -> tuple[int, list[Numbers]]:
        """How many of this rank's have been taken, and all of them."""
        within: _Within = group.place.within
        legs = within.taken
        if not legs or legs[-1].rules != self._rules:
            legs += (_Leg(self._rules, within.samples, 0),)
        return legs[-1].steps, self._replay(group, legs)[0][self._rank]

    def _replay(self, group: _Group, legs: tuple[_Leg, ...]) -> tuple[list[list[Numbers]], int]:
        """Each rank's batches in the last leg, and how many samples no leg has taken."""
        assert legs
        endless, lengths = group.place.endless, self._lengths.values[group.keys]
        tracks = group.numbers % endless.tracks if endless.has_blocks else None
        is_left, is_shuffled = np.ones(len(lengths), bool), self._spec.shuffle
        for number, (rules, samples, steps) in enumerate(legs):
            key = self._seed_at(group.place.turn, FOR_BATCHES + number) if is_shuffled else None
            left = np.flatnonzero(is_left & (group.numbers < samples))
            by_rank = arrange(left, lengths, tracks, rules, key)
            for batch in (batch for batches in by_rank for batch in batches[:steps]):
                is_left[batch] = False
        return by_rank, int(is_left.sum())

    def _draws(self, start: Place) -> Iterator[Draw]:
        groups = self._groups(start)
        group = next(groups, None)
        while group is not None:
            # The next group's blocks are fetched during this one.
            following = next(groups, None) if start.endless.has_blocks else None
            within: _Within = group.place.within
            done, batches = self._own_batches(group)
            earlier = within.taken[:-1] if done else within.taken
            for step in range(done, len(batches)):
                batch = batches[step]
                taken = (*earlier, _Leg(self._rules, within.samples, step)) if step else earlier
                place = group.place._replace(within=within._replace(taken=taken) if taken else None)
                position, keys = self.position(place), group.keys[batch].tolist()
                turn = place.turn + position - place.offset + self._rank
                request = BatchRequest(
                    position,
                    keys,
                    [keys] if self._spec.replaces_within_batch else None,
                    (self._seed_at(turn, FOR_SAMPLES), 0, 1) if self._has_seeds else None,
                    self._plan(group, following, batch, (step + 1) / len(batches)),
                )
                yield Draw(request, place, self._counter(group.parts[batch], group.turns[batch]))
            group = following or next(groups, None)

    def _plan(
        self, group: _Group, following: _Group | None, batch: Numbers, progress: float
    ) -> Any:
        endless, coming = group.place.endless, Reaches()
        if not endless.has_blocks:
            return None
        if following is not None and following.place.endless is endless:
            coming = following.reaches[self._rank % len(following.reaches)]
        reaches = Reaches()
        for track in np.unique(group.numbers[batch] % endless.tracks).tolist():
            for part, (turn, reach) in group.reaches[track].items():
                in_use = reach.in_use + (reaches[part][1].in_use if part in reaches else [])
                later = coming[part][1].in_use if part in coming else []
                reaches[part] = turn, Reach(in_use, later, progress)
        return endless.plan(reaches, self._group_samples // self._ranks, self._context.is_remote)

    def _write_within(self, place: Place) -> dict[str, Any]:
        legs = () if place.within is None else place.within.taken
        cuts = [[rules.ranks, steps, samples, *rules[1:]] for rules, samples, steps in legs]
        return {"lengths": self._lengths.digest, "cuts": cuts}

    def _read_places(self, state: Mapping[str, Any], offset: int) -> tuple[Place, Place]:
        """Under other rules than the last, what is left of a group is cut anew."""
        if not (taken := tuple(map(_read_leg, saved_state.legs(state, "cuts", 6)))):
            return super()._read_places(state, offset)
        if saved_state.field(state, "lengths", str) != self._lengths.digest:
            saved_state.refuse(
                "it was saved in mid-epoch with other lengths; use the same ones, or start an "
                "epoch afresh with set_epoch()"
            )
        then = self._endless(taken[0].rules.ranks, state, as_weighted_then=True)
        place, samples = Place(then, then.start, offset), taken[-1].samples
        if taken[-1].rules != self._rules:  # The group grows until what is left of it divides.
            group = self._group(place._replace(within=_Within(samples, taken, place)))
            _, left = self._replay(group, taken)
            samples += max(min(-left % self._unit, self._size - offset - samples), 0)
        now = self._endless(self._ranks, then.write(then.start + samples))
        beyond = Place(now, now.start, offset + samples)
        return place._replace(within=_Within(samples, taken, beyond)), beyond


def _read_leg(entry: list[Any]) -> _Leg:
    ranks, steps, samples, most, max_padded, uneven = entry
    if not (
        all(type(it) is int and 0 < it <= 4 * _MOST_GROUP_SAMPLES for it in (steps, samples, most))
        and (max_padded is None or (type(max_padded) in (int, float) and 0 < max_padded < 2**63))
        and uneven in ("pad", "drop", "exact", "whole")
    ):
        saved_state.refuse_field("cuts")
    return _Leg(Rules(ranks, most, max_padded, uneven), samples, steps)
