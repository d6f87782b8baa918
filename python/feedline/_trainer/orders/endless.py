"""The endless order of a mixture, or of a dataset alone, from a saved place on.

A mixture deals its turns among its parts, each of which has an endless order of its own. So the
turns that each dataset has had are all that there is to save.
"""

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline import _native, _source_base
from feedline._errors import Error
from feedline._mix.mix import MOST_SAMPLES, datasets_in, deal_of, has_blocks, is_mix
from feedline._records import file_rows
from feedline._records.block_shuffle import Reach
from feedline._records.blocks import Numbers
from feedline._trainer.orders import saved_state
from feedline._trainer.orders.passes import BlockPasses, Passes, Saved, grouped


class Drawn(NamedTuple):
    """The samples of some turns."""

    keys: Numbers  # They count through the datasets joined.
    parts: Numbers  # Each one's dataset, by its number among those.
    turns: Numbers  # In that dataset's own order.
    # For each of those datasets that is read in blocks, its first turn here and what all need.
    reaches: dict[int, tuple[int, Reach]]


class _Mixture:
    """With several tracks it deals whole rounds, so that each track has as much of every part."""

    def __init__(
        self, weights: tuple[float, ...], parts: list["_Node"], firsts: list[int], tracks: int
    ) -> None:
        """`firsts` has the number of each part's first dataset."""
        self._weights, self._parts, self._firsts, self._tracks = weights, parts, firsts, tracks
        self._deal = deal_of(weights)
        self.start: int = sum(part.start for part in parts)
        # They are 0 unless it has run with other weights or tracks.
        dealt = self._counts(self.start)
        self._shifts = [part.start - count for part, count in zip(parts, dealt, strict=True)]

    def resolve(self, turns: Numbers) -> tuple[Numbers, Numbers]:
        """Each one's dataset, and its turn there."""
        rounds, tracks = np.divmod(turns, self._tracks) if self._tracks > 1 else (turns.copy(), 0)
        parts = np.empty_like(turns)
        self._deal.deal(rounds, parts)
        turns = rounds * self._tracks + tracks + np.take(self._shifts, parts)
        datasets = np.take(self._firsts, parts)
        for number, part in enumerate(self._parts):
            if isinstance(part, _Mixture):
                places = np.flatnonzero(parts == number)
                datasets[places], turns[places] = part.resolve(turns[places])
        return datasets, turns

    def shares(self) -> list[float]:
        """Each dataset's."""
        weights = [weight / max(self._weights) for weight in self._weights]
        total = math.fsum(weights)
        each = zip(weights, self._parts, strict=True)
        return [weight / total * it for weight, part in each for it in part.shares()]

    def progress(self, turn: int) -> list[int]:
        """The turns that each dataset has had by then."""
        each = zip(self._parts, self._turns(turn), strict=True)
        return [it for part, own in each for it in part.progress(own)]

    def write(self, turn: int) -> dict[str, Any]:
        each = zip(self._weights, self._parts, self._turns(turn), strict=True)
        return {"parts": [{"weight": weight, **part.write(own)} for weight, part, own in each]}

    def _turns(self, turn: int) -> list[int]:
        return list(map(operator.add, self._counts(turn), self._shifts))

    def _counts(self, turn: int) -> list[int]:
        rounds, rest = divmod(turn, self._tracks)
        before = self._deal.counts(rounds)
        after = self._deal.counts(rounds + 1) if rest else before
        return [
            it * self._tracks + (more - it) * rest for it, more in zip(before, after, strict=True)
        ]


_Node = _Mixture | Passes


class Endless:
    def __init__(
        self,
        dataset: Any,
        seed: int | None,
        ranks: int,
        saved: Saved = None,
        *,
        as_weighted_then: bool = False,
    ) -> None:
        """With no `seed`, nothing is shuffled."""
        self._is_mix, self._as_weighted_then = is_mix(dataset), as_weighted_then
        self._datasets, self.has_blocks = datasets_in(dataset), has_blocks(dataset)
        # Blocks are to be fetched by one rank each, which must then keep to a track of the turns.
        self.tracks = ranks if self.has_blocks else 1
        self._passes: list[Passes] = []
        self._root = self._build(dataset, seed, saved, "")
        self._firsts = np.cumsum([0, *(it.size for it in self._passes)])
        self.start, self.shares = self._root.start, self._root.shares()

    def draw(self, turns: Numbers) -> Drawn:
        """If it has blocks, these are consecutive turns of one track."""
        parts, turns = (
            self._root.resolve(turns)
            if isinstance(self._root, _Mixture)
            else (np.zeros_like(turns), turns)
        )
        keys, reaches = np.empty_like(turns), dict[int, tuple[int, Reach]]()
        each: Any = grouped(parts) if self._is_mix else [(0, slice(None))]
        for part, places in each:
            passes, own = self._passes[part], turns[places]
            if isinstance(passes, BlockPasses):
                keys[places], reach = passes.run(int(own[0]), len(own))
                reaches[part] = int(own[0]), reach
            else:
                keys[places] = passes.indices(own)
        return Drawn(keys + self._firsts[parts], parts, turns, reaches)

    def plan(self, reaches: Mapping[int, tuple[int, Reach]], in_use: int, is_on_pool: bool) -> Any:
        """For a request. `in_use` is how many samples a rank may need at one time."""
        plans = {}
        for part, (turn, reach) in reaches.items():
            passes = self._passes[part]
            assert isinstance(passes, BlockPasses)
            plans[part] = passes.plan(
                reach, turn, math.ceil(in_use * self.shares[part]), is_on_pool
            )
        return (plans or None) if self._is_mix else plans.get(0)

    def write(self, turn: int) -> dict[str, Any]:
        return self._root.write(turn)

    def progress(self, turn: int) -> list[int]:
        return self._root.progress(turn)

    def check_sizes(self) -> None:
        for dataset, passes in zip(self._datasets, self._passes, strict=True):
            if len(dataset) != passes.size:
                raise Error(
                    f"a dataset had {passes.size} samples and now has {len(dataset)}; make the "
                    f"{'Mix and the ' if self._is_mix else ''}Loader again"
                )

    def close(self) -> None:
        for passes in self._passes:
            if isinstance(passes, BlockPasses):
                file_rows.forget(passes.name)

    def _build(self, dataset: Any, key: int | None, saved: Saved, path: str) -> _Node:
        name = f"the mixture's part {path}" if path else "the dataset"
        if saved is not None and is_mix(dataset) != ("parts" in saved):
            was = "was" if "parts" in saved else "was not"
            saved_state.refuse(f"it was saved when {name} {was} a Mix; use the same datasets")
        if is_mix(dataset):
            return self._build_mixture(dataset, key, saved, path)
        if _source_base.blocks_of(dataset) is None:
            self._passes.append(Passes(dataset, key, saved, name))
        else:
            self._passes.append(BlockPasses(dataset, key, saved, name, self.tracks))
        return self._passes[-1]

    def _build_mixture(self, mix: Any, key: int | None, saved: Saved, path: str) -> _Mixture:
        states = [] if saved is None else saved_state.field(saved, "parts", list)
        if not all(isinstance(it, Mapping) for it in states):
            saved_state.refuse_field("parts")
        if (added := len(mix.datasets) - len(states)) < 0:
            saved_state.refuse(
                f"it was saved with {len(states)} parts in a Mix that now has {len(mix.datasets)}; "
                "keep each part in its place, and give one that is done with a weight of 0"
            )
        weights = mix.weights
        if self._as_weighted_then and states:
            weights = (*map(saved_state.weight, states), *[0.0] * added)
        parts, firsts = [], []
        for number, (dataset, state) in enumerate(
            zip(mix.datasets, states + [None] * added, strict=True)
        ):
            own_key = None if key is None else _native.derive_seeds(key, [number])[0]
            firsts.append(len(self._passes))
            parts.append(self._build(dataset, own_key, state, f"{path}.{number}".lstrip(".")))
        is_dealt = any(weights) and all(
            len(it) for it, w in zip(mix.datasets, weights, strict=True) if w
        )
        if not is_dealt or sum(part.start for part in parts) > MOST_SAMPLES:
            saved_state.refuse_field("parts")
        return _Mixture(weights, parts, firsts, self.tracks)
