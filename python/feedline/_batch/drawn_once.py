"""Notices state that a dataset has drawn from its own generator and kept, such as a lazy split.

Drawn after the generator was seeded for a batch, it would differ from one executor to the next. So
it is put back, and drawn again from the generator as the trainer had it.
"""

import collections
import copy
import gc
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from feedline._batch import seeding
from feedline._batch.results import BatchResult
from feedline._batch.seeder import Seeder
from feedline._batch.state_record import (
    ABSENT,
    ArraySample,
    Change,
    Entries,
    Place,
    StateRecord,
)
from feedline._errors import JobError

# After any batch these are compared, and all places only when a generator is first drawn from.
_NEAREST_PLACES = 48
_SMALL_ITEMS = 100
_MOST_GAINS = 8  # A dict that gains entries in more batches is taken for a cache of samples.
_MOST_ITEMS_IN_TRAINER = 100_000  # Of larger places, which it compares before each batch.


class DrawnOnce:
    def __init__(self, record: StateRecord, seeder: Seeder, *, is_in_trainer: bool) -> None:
        self._record, self._seeder = record, seeder
        self._is_in_trainer = is_in_trainer
        self._origins = seeding.save_held(seeder.generators)
        self._unused = list(record.generators)
        self._places = record.places
        self._small = [place for place in record.places if place.size <= _SMALL_ITEMS]
        large = sorted(set(record.places).difference(self._small), key=lambda place: place.size)
        totals = itertools.accumulate(place.size for place in large)
        self._modest = large[: sum(total <= _MOST_ITEMS_IN_TRAINER for total in totals)]
        self._explained: set[tuple[Place, Any]] = set()
        self._caches: set[Place] = set()  # They gain something for each sample.
        self._gains: collections.Counter[Place] = collections.Counter()
        self._spent: set[str] = set()  # The generators from which something kept was drawn.
        self._is_first = True
        self.refusal: JobError | None = None  # Once there is one, no batch can be right.

    def begin_batch(self) -> None:
        """What the trainer changes between batches must never be put back."""
        if self._is_in_trainer and not self._is_first:
            self._places = self._small[: None if self._unused else _NEAREST_PLACES] + self._modest
            self._explain(self._news(self._places))

    def observing(self, fetch: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A variable that the first batch sets twice, such as the last angle, is not kept state."""
        if not self._is_first:
            return fetch
        values: dict[tuple[Place, Any], Any] = {}

        def observe(key: Any) -> Any:
            sample = fetch(key)
            for change in self._news(self._small[:_NEAREST_PLACES]):
                if values.setdefault(change[:2], change.after) is not change.after:
                    self._explain([change])
            return sample

        return observe

    def mend(self, keys: Sequence[Any], load: Callable[[Any], BatchResult]) -> bool:
        """After the batch of these keys. True if it is to be made again."""
        self._is_first = False
        drawn = self._drawn_from(self._unused)
        self._unused = [path for path in self._unused if path not in drawn]
        if not drawn and not self._news(self._small[:_NEAREST_PLACES]):
            return False
        news = self._news(self._places)
        self._caches.update(change.place for change in news if _is_cached(change, news, keys))
        kept = {change[:2] for change in news if self._could_be_drawn(change, len(keys))}
        news = [change._replace(after=None) for change in news]  # A handle is to close when undone.
        drawn = drawn or (self._drawn_from(self._record.generators) if kept else [])
        if is_drawn := bool(kept and drawn):
            self._draw_again(news, kept, keys, load, drawn[0])
            news += self._news({change.place for change in news})
        self._gains.update({place for place, *_ in news if isinstance(place, Entries)})
        self._caches.update(place for place, *_ in news if self._gains[place] > _MOST_GAINS)
        self._explain(news)
        return is_drawn

    def _draw_again(
        self,
        news: list[Change],
        kept: set[tuple[Place, Any]],
        keys: Sequence[Any],
        load: Callable[[Any], BatchResult],
        path: str,
    ) -> None:
        if any(isinstance(place, ArraySample) for place, _ in kept):
            self.refusal = _refusal(path, "it has shuffled a large array in place")
            return
        record = self._record
        record.undo(change for change in news if change.place not in self._caches)
        self._clear_caches()
        gc.collect(1)
        places, missing = {place for place, _ in kept}, kept
        for key in keys:
            error, reached = self._load_from_origins(load, key)
            left = missing - {change[:2] for change in record.changes(places)}
            if left != missing:
                # What was drawn to be kept is not drawn for the same sample again.
                self._clear_caches()
                again = self._load_from_origins(load, key)[1]
                self._spend(name for name in reached if reached[name] != again[name])
            if not (missing := left):
                break
        else:
            if error is not None:
                self.refusal = _refusal(path, f"doing so again raised {error!r}")
        self._clear_caches()

    def _load_from_origins(
        self, load: Callable[[Any], BatchResult], key: Any
    ) -> tuple[Any, dict[str, int]]:
        """Gives its error, and where it left the dataset's generators."""
        seeding.load_held(self._seeder.generators, copy.deepcopy(self._origins))
        error, held = load(key).error, self._record.generators
        return error, {path: seeding.fingerprint(generator) for path, generator in held.items()}

    def _spend(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._spent:
                obstacle = "several samples do so, and the result depends on their order"
                self.refusal = _refusal(path, obstacle)
            self._spent.add(path)

    def _clear_caches(self) -> None:
        self._record.undo(self._record.changes(self._caches))

    def _drawn_from(self, paths: Iterable[str]) -> list[str]:
        return [it for it in paths if self._seeder.was_drawn_from(self._record.generators[it])]

    def _news(self, places: Iterable[Place]) -> list[Change]:
        changes = self._record.changes(place for place in places if place not in self._caches)
        return [change for change in changes if change[:2] not in self._explained]

    def _explain(self, changes: Iterable[Change]) -> None:
        self._explained.update(change[:2] for change in changes)

    def _could_be_drawn(self, change: Change, samples: int) -> bool:
        place, _, before, after = change
        if isinstance(place, ArraySample):
            return place.is_shuffled()
        is_count = type(before) is type(after) is int and 0 < after - before <= samples
        is_flag = type(before) is type(after) is bool
        is_handle = hasattr(type(after), "close")
        return not (is_count or is_flag or is_handle or place in self._caches)


def _refusal(path: str, obstacle: str) -> JobError:
    return JobError(
        f"the dataset keeps something that it has drawn from {path} on first use, which is seeded "
        f"anew for each batch, and that cannot be drawn as the trainer would, since {obstacle}; "
        "draw it in __init__, or from a generator that is made for the purpose and not kept"
    )


def _is_cached(change: Change, news: list[Change], keys: Sequence[Any]) -> bool:
    place, name, before, after = change
    if isinstance(place, Entries):
        added = {each.name for each in news if each.place is place and each.before is ABSENT}
        if all(type(key) is int for key in keys) and added == set(keys):
            return True
        gained = len(added)
    else:
        gained = len(after) - len(before) if name is None and after is not None else 0
    return gained == len(keys) > 3
