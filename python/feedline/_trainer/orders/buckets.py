"""The loader's order under `lengths`: an epoch is cut into groups, and each group into batches."""

import itertools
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
from feedline._trainer.orders.carried import CarriedOrder, Place

# A dataset that is one group has as many batches in each epoch.
_MOST_GROUP_SAMPLES = 1 << 22
# A group's blocks are all in memory at once, and new weights wait for the group's end.
_BATCHES_PER_TRACK, _BATCHES_PER_MIXED_GROUP, _LEAST_STEPS = 64, 128, 16
_MOST_COUNTED_SAMPLES = 1 << 27

Reaches = dict[int, tuple[int, Reach]]


class _Within(NamedTuple):
    samples: int  # The group's.
    # The rules that it has been cut by, each with the steps that were taken before the next.
    taken: tuple[tuple[Rules, int], ...]
    beyond: Place  # The next group's.


class _Group(NamedTuple):
    place: Place
    keys: Numbers
    parts: Numbers
    turns: Numbers
    tracks: Numbers | None  # Each sample's, if it is read in blocks.
    reaches: list[Reaches]  # By track.


class BucketOrder(CarriedOrder):
    _NAME = "buckets"

    def __init__(self, spec: DatasetSpec, context: _native.LoaderContext) -> None:
        super().__init__(spec, context)
        assert spec.lengths is not None
        self._lengths = spec.lengths
        self._has_seeds &= not spec.replaces_within_batch
        max_padded, most = spec.lengths.max_padded, spec.batch_size or 1
        is_whole = spec.drop_last and max_padded is None
        most = MOST_BATCH_SAMPLES if most == 1 else most
        self._rules = Rules(self._ranks, most, max_padded, "whole" if is_whole else context.uneven)
        self._group_samples = self._usual_group()
        self._counted: tuple[Place | None, int] = None, 0

    def batches_in(self, epoch: int) -> int:
        if self._size > _MOST_COUNTED_SAMPLES:
            raise TypeError(
                f"under lengths, an epoch of over {_MOST_COUNTED_SAMPLES} samples has no len(), "
                "since all of its batches would have to be cut; count steps instead"
            )
        is_steady = not (self._spec.is_mixed or self._spec.has_blocks)
        start = self._start(0 if is_steady and self._size <= self._group_samples else epoch)
        if self._counted[0] != start:
            groups = self._groups(start)
            self._counted = start, sum(len(self._own_batches(it, None)[1]) for it in groups)
        return self._counted[1]

    def position(self, place: Place) -> int:
        taken = () if place.within is None else place.within.taken
        return place.offset + sum(rules.ranks * steps for rules, steps in taken)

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
        rules = self._rules
        unit = rules.ranks * (rules.most_samples if rules.max_padded is None else 1)
        while place.within is not None or place.offset < self._size:
            endless, turn, offset, within = place
            if within is None:
                left = self._size - offset
                samples = -(-left // -(-left // self._group_samples))
                samples = min(samples + -samples % unit, left)
                within = _Within(samples, (), Place(endless, turn + samples, offset + samples))
            by_track = [
                endless.draw(np.arange(turn + track, turn + within.samples, endless.tracks))
                for track in range(min(endless.tracks, within.samples))
            ]
            keys, parts, turns = (np.concatenate([it[n] for it in by_track]) for n in range(3))
            tracks = None
            if endless.has_blocks:
                tracks = np.repeat(np.arange(len(by_track)), [len(it.keys) for it in by_track])
            reaches = [it.reaches for it in by_track]
            yield _Group(place._replace(within=within), keys, parts, turns, tracks, reaches)
            place = within.beyond

    def _own_batches(self, group: _Group, key: int | None) -> tuple[int, list[Numbers]]:
        """How many of this rank's have been taken, and all of them.

        Under other rules than the last, the samples that are left are cut anew.
        """
        taken, done = group.place.within.taken, 0
        if taken and taken[-1][0] == self._rules:
            taken, done = taken[:-1], taken[-1][1]
        lengths = self._lengths.values[group.keys]
        is_left = np.ones(len(lengths), bool)
        for number, (rules, steps) in enumerate([*taken, (self._rules, 0)]):
            own_key = key and _native.derive_seeds(key, [group.place.offset + number])[0]
            by_rank = arrange(np.flatnonzero(is_left), lengths, group.tracks, rules, own_key)
            for batches in by_rank:
                for batch in batches[:steps]:
                    is_left[batch] = False
        return done, by_rank[self._rank]

    def _draws(self, epoch: int, start: Place) -> Iterator[Draw]:
        key, sample_seed = self._epoch_seeds(epoch)
        groups: Any = self._groups(start)
        if start.endless.has_blocks:  # The next group's blocks are fetched during this one.
            pairs = itertools.pairwise(itertools.chain(groups, [None]))
        else:
            pairs = zip(groups, itertools.repeat(None))
        for group, following in pairs:
            within: _Within = group.place.within
            done, batches = self._own_batches(group, key if self._spec.shuffle else None)
            earlier = within.taken[:-1] if done else within.taken
            for step in range(done, len(batches)):
                batch = batches[step]
                taken = (*earlier, (self._rules, step)) if step else earlier
                place = group.place._replace(within=within._replace(taken=taken) if taken else None)
                position, keys = self.position(place), group.keys[batch].tolist()
                (seed,) = _native.derive_seeds(sample_seed, [position + self._rank])
                request = BatchRequest(
                    position,
                    keys,
                    [keys] if self._spec.replaces_within_batch else None,
                    (seed, 0, 1) if self._has_seeds else None,
                    self._plan(group, following, batch, (step + 1) / len(batches)),
                )
                yield Draw(request, place, self._counter(group.parts[batch], group.turns[batch]))

    def _plan(
        self, group: _Group, following: _Group | None, batch: Numbers, progress: float
    ) -> Any:
        if group.tracks is None:
            return None
        endless, coming = group.place.endless, Reaches()
        if following is not None and following.place.endless is endless:
            coming = following.reaches[self._rank % len(following.reaches)]
        reaches = Reaches()
        for track in np.unique(group.tracks[batch]).tolist():
            for part, (turn, reach) in group.reaches[track].items():
                in_use = reach.in_use + (reaches[part][1].in_use if part in reaches else [])
                later = coming[part][1].in_use if part in coming else []
                reaches[part] = turn, Reach(in_use, later, progress)
        return endless.plan(reaches, self._group_samples // self._ranks, self._context.is_remote)

    def _write_within(self, place: Place) -> dict[str, Any]:
        if place.within is None:
            return {"taken_of_group": []}
        return {
            "group": place.within.samples,
            "lengths": self._lengths.digest,
            "taken_of_group": [[it.ranks, steps, *it[1:]] for it, steps in place.within.taken],
        }

    def _read_places(self, state: Mapping[str, Any], offset: int) -> tuple[Place, Place]:
        if not (taken := tuple(map(_read_leg, saved_state.legs(state, "taken_of_group", 5)))):
            return super()._read_places(state, offset)
        if saved_state.field(state, "lengths", str) != self._lengths.digest:
            saved_state.refuse(
                "it was saved in mid-epoch with other lengths; use the same ones, or start an "
                "epoch afresh with set_epoch()"
            )
        samples = saved_state.count(state, "group")
        if not 0 < samples <= 2 * _MOST_GROUP_SAMPLES:
            saved_state.refuse_field("group")
        then = self._endless(taken[0][0].ranks, state, as_weighted_then=True)
        now = self._endless(self._ranks, then.write(then.start + samples))
        beyond = Place(now, now.start, offset + samples)
        return Place(then, then.start, offset, _Within(samples, taken, beyond)), beyond


def _read_leg(entry: list[Any]) -> tuple[Rules, int]:
    match entry:
        case [
            ranks,
            steps,
            int(most),
            None | int() | float() as max_padded,
            "pad" | "drop" | "exact" | "whole" as uneven,
        ] if most > 0 and (max_padded is None or 0 < max_padded < 2**63):
            return Rules(ranks, most, max_padded, uneven), steps
    saved_state.refuse_field("taken_of_group")
