"""Notices state that a dataset has drawn from its own generator and kept, such as a lazy split.

Drawn after the generator was seeded for a batch, it would differ from one executor to the next. So
it is put back, and drawn again from the generator as the trainer had it.
"""

import collections
import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from feedline._batch import seeding
from feedline._batch.seeder import Seeder
from feedline._batch.state_record import (
    ABSENT,
    Change,
    Entries,
    Place,
    StateRecord,
    is_handle,
)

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
        self._unused = list(record.generators.values())
        self._places = record.places
        self._small = [place for place in record.places if place.size <= _SMALL_ITEMS]
        large = sorted(set(record.places).difference(self._small), key=lambda place: place.size)
        totals = itertools.accumulate(place.size for place in large)
        self._modest = large[: sum(total <= _MOST_ITEMS_IN_TRAINER for total in totals)]
        self._explained: set[tuple[Place, Any]] = set()
        self._caches: set[Place] = set()  # They gain something for each sample.
        self._gains: collections.Counter[Place] = collections.Counter()
        self._is_first = True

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

    def mend(self, keys: Sequence[Any], load: Callable[[Any], object]) -> bool:
        """After the batch of these keys. True if it is to be made again."""
        self._is_first = False
        unused = [each for each in self._unused if not self._seeder.was_drawn_from(each)]
        is_new, self._unused = len(unused) < len(self._unused), unused
        if not is_new and not self._news(self._small[:_NEAREST_PLACES]):
            return False
        news = self._news(self._places)
        self._caches.update(change.place for change in news if _is_cached(change, news, keys))
        kept = [change for change in news if self._could_be_drawn(change, len(keys))]
        is_drawn = bool(kept) and (is_new or any(map(self._seeder.was_drawn_from, self._own())))
        if is_drawn:
            self._draw_again(news, kept, keys, load)
            news += self._news({change.place for change in news})
        self._gains.update({place for place, *_ in news if isinstance(place, Entries)})
        self._caches.update(place for place, *_ in news if self._gains[place] > _MOST_GAINS)
        self._explain(news)
        return is_drawn

    def _draw_again(
        self,
        news: list[Change],
        kept: list[Change],
        keys: Sequence[Any],
        load: Callable[[Any], object],
    ) -> None:
        record, wanted = self._record, {change[:2] for change in kept}
        record.undo(change for change in news if change.place not in self._caches)
        self._clear_caches()
        for key in keys:
            seeding.load_held(self._seeder.generators, copy.deepcopy(self._origins))
            load(key)
            if wanted <= {change[:2] for change in record.changes({at for at, _ in wanted})}:
                break
        self._clear_caches()

    def _clear_caches(self) -> None:
        self._record.undo(self._record.changes(self._caches))

    def _own(self) -> Iterable[Any]:
        return self._record.generators.values()

    def _news(self, places: Iterable[Place]) -> list[Change]:
        changes = self._record.changes(place for place in places if place not in self._caches)
        return [change for change in changes if change[:2] not in self._explained]

    def _explain(self, changes: Iterable[Change]) -> None:
        self._explained.update(change[:2] for change in changes)

    def _could_be_drawn(self, change: Change, samples: int) -> bool:
        _, _, before, after = change
        is_count = type(before) is type(after) is int and 0 < after - before <= samples
        return not (is_count or change.place in self._caches or is_handle(after))


def _is_cached(change: Change, news: list[Change], keys: Sequence[Any]) -> bool:
    place, name, before, after = change
    if isinstance(place, Entries):
        added = {each.name for each in news if each.place is place and each.before is ABSENT}
        if all(type(key) is int for key in keys) and added == set(keys):
            return True
        gained = len(added)
    else:
        gained = len(after) - len(before) if name is None else 0
    return gained == len(keys) > 3
