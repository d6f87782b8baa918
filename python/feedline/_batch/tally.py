"""Sums of a lane's samples that ignore their order, and so show two lanes giving the same rows."""

from collections.abc import Mapping
from typing import Any

from feedline._batch import digest

# With this many different values, two lanes that draw at random do not agree by chance.
_VARIETY = 8
_MOST_FIELDS = 16

# For whole samples and then for each field: the sum of the hashes, and how many values there were.
Sums = tuple[tuple[int, int], ...]


class Tally:
    def __init__(self) -> None:
        self._sums: list[int] = []
        self._values: list[set[int]] = []

    def add(self, sample: Any) -> None:
        fields = list(sample.values()) if isinstance(sample, Mapping) else sample
        if isinstance(fields, list | tuple) and len(fields) <= _MOST_FIELDS:
            hashes = [digest.extend(0, field) for field in fields]
            hashes.insert(0, digest.extend(0, hashes))
        else:
            hashes = [digest.extend(0, sample)]
        for column, value in enumerate(hashes):
            if column == len(self._sums):
                self._sums.append(0)
                self._values.append(set())
            self._sums[column] += value
            if len(self._values[column]) < _VARIETY:
                self._values[column].add(value)

    def read(self, by_field: bool) -> Sums:
        sums = tuple(zip(self._sums, map(len, self._values), strict=True))
        return sums if by_field else sums[:1]


def are_the_same_rows(one: Sums, other: Sums, samples: int, have_ended: bool) -> bool:
    """Both lanes have given `samples`. An augmented row is known by a field that stays the same."""
    if not have_ended:
        return one[:1] == other[:1] and bool(one) and one[0][1] >= _VARIETY
    enough = min(max(samples, 2), _VARIETY)
    return any(own == theirs and own[1] >= enough for own, theirs in zip(one, other, strict=False))
