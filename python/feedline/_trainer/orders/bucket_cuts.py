"""Cuts a group of samples into batches of like length, as many for each rank.

Saved state depends on this arithmetic, and tests pin it.
"""

import heapq
import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline._records.block_shuffle import share
from feedline._records.blocks import Numbers

MOST_BATCH_SAMPLES = 1 << 16
_MOST_WASTE = 0.04


class Rules(NamedTuple):
    ranks: int
    most_samples: int
    max_padded: float | None  # With None, a batch has `most_samples`.
    uneven: str  # Or "whole", if short batches are dropped too.


class _Cuts:
    """Lengths within 1/64 of each other count as one, and their samples stay shuffled.

    So batches differ from epoch to epoch, though the cuts follow from the sorted lengths alone.
    """

    def __init__(self, samples: Numbers, lengths: NDArray[np.float64], rules: Rules) -> None:
        own = lengths[samples]
        classes = ~(own.astype(np.float32).view(np.uint32) >> 17).astype(np.uint16)
        order = np.argsort(classes, kind="stable")
        self._samples = samples[order]
        falling = np.sort(own)[::-1]
        firsts = np.flatnonzero(np.diff(classes[order].astype(np.int32), prepend=-1))
        self._longest = np.repeat(falling[firsts], np.diff(firsts, append=len(own)))
        self._sums = np.append(0.0, np.cumsum(falling))
        self._waste = 0.0
        # The batches, with the most padding first and single samples last.
        self.heap: list[tuple[bool, float, int, int]] = []
        start = 0
        while start < len(own):
            count = min(rules.most_samples, len(own) - start)
            longest = self._longest.item(start)
            if rules.max_padded is not None and count * longest > rules.max_padded:
                count = max(int(rules.max_padded // longest), 1)
            self._add(start, count)
            start += count
        while rules.max_padded and self._is_wasteful() and self.split():
            pass

    def split(self) -> bool:
        """Makes one batch more, unless all are single samples."""
        if self.heap[0][0]:
            return False
        _, saving, fewer, start = heapq.heappop(self.heap)
        self._waste += saving
        half = -fewer // 2
        self._add(start, half)
        self._add(start + half, -fewer - half)
        return True

    def batches(self, key: int | None) -> list[Numbers]:
        """With no `key`, the longest come first."""
        cuts = [*sorted(start for *_, start in self.heap), len(self._samples)]
        order = np.arange(len(self.heap))
        if key is not None:
            _native.permute(order, len(order), key)
        return [self._samples[cuts[it] : cuts[it + 1]] for it in order.tolist()]

    def _add(self, start: int, count: int) -> None:
        filled = self._sums.item(start + count) - self._sums.item(start)
        waste = count * self._longest.item(start) - filled
        self._waste += waste
        heapq.heappush(self.heap, (count == 1, -waste, -count, start))

    def _is_wasteful(self) -> bool:
        return bool(self._waste > _MOST_WASTE * (self._sums.item(-1) + self._waste))


def arrange(
    samples: Numbers,
    lengths: NDArray[np.float64],
    tracks: Numbers | None,
    rules: Rules,
    key: int | None,
) -> list[list[Numbers]]:
    """Each rank's batches. `samples` are places in `lengths`, and in `tracks` if there are any.

    Batches are split to make their numbers equal, so `uneven` matters only if too few can be.
    """
    if tracks is None:
        by_rank = _dealt(samples, lengths, rules, key)
    else:
        by_rank = _by_stretch(samples, lengths, tracks, rules, key)
    steps = list(map(len, by_rank))
    if rules.uneven == "drop":
        return [batches[: min(steps)] for batches in by_rank]
    if rules.uneven == "pad":
        for rank, batches in enumerate(by_rank):
            repeated = batches[-1] if batches else samples[rank % max(len(samples), 1) :]
            batches += [repeated[:1]] * (max(steps) - len(batches))
    return by_rank


def _dealt(
    samples: Numbers, lengths: NDArray[np.float64], rules: Rules, key: int | None
) -> list[list[Numbers]]:
    if rules.uneven == "whole":
        samples = samples[: len(samples) - len(samples) % (rules.most_samples * rules.ranks)]
    batches = []
    if len(samples):
        cuts = _Cuts(samples, lengths, rules)
        while len(cuts.heap) % rules.ranks and cuts.split():
            pass
        batches = cuts.batches(key)
    return [batches[rank :: rules.ranks] for rank in range(rules.ranks)]


def _by_stretch(
    samples: Numbers, lengths: NDArray[np.float64], tracks: Numbers, rules: Rules, key: int | None
) -> list[list[Numbers]]:
    """A rank has one track, or after a change of ranks what is left of a few, one after another."""
    unit = rules.most_samples if rules.max_padded is None else 1
    by_rank = []
    for rank in range(rules.ranks):
        stretch = share(len(samples), rules.ranks, rank)
        own = samples[stretch.start : stretch.stop]
        if rules.uneven == "whole":
            own = own[: len(samples) // rules.ranks // unit * unit]
        changes = (np.flatnonzero(np.diff(tracks[own])) + 1) // unit * unit
        pieces = np.split(own, changes)
        by_rank.append([_Cuts(piece, lengths, rules) for piece in pieces if len(piece)])
    counts = [sum(len(it.heap) for it in cuts) for cuts in by_rank]
    for cuts, count in zip(by_rank, counts, strict=True):
        for _ in range(max(counts) - count if cuts else 0):
            min(cuts, key=lambda it: it.heap[0]).split()
    keys = itertools.repeat(None) if key is None else _native.derive_seeds(key, range(rules.ranks))
    return [
        [batch for it in cuts for batch in it.batches(own_key)]
        for cuts, own_key in zip(by_rank, keys, strict=False)
    ]
