"""A loader's `lengths` and `max_padded`, checked against its dataset."""

import numbers
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedline._mix.mix import is_mix


class Lengths:
    def __init__(self, dataset: Any, lengths: object, max_padded: object) -> None:
        self.max_padded = None if max_padded is None else _limit(max_padded)
        parts = list(self._read(dataset, lengths, "lengths"))
        self.values = np.concatenate(parts)  # By the loader's keys.
        self.by_part = np.split(self.values, np.cumsum(list(map(len, parts)))[:-1])
        self.digest = xxhash.xxh3_64_hexdigest(self.values.astype("<f8", copy=False).data)

    def _read(self, dataset: Any, lengths: Any, name: str) -> Iterator[NDArray[np.float64]]:
        if not is_mix(dataset):
            yield self._array(lengths, name, len(dataset))
            return
        is_list = isinstance(lengths, Sized) and not isinstance(lengths, str | Mapping)
        if not (is_list and len(lengths) == len(dataset.datasets)):
            raise ValueError(
                f"{name} is for a Mix, whose samples differ from epoch to epoch; give a list with "
                f"the lengths of each of its {len(dataset.datasets)} datasets"
            )
        for number, (part, own) in enumerate(zip(dataset.datasets, lengths, strict=True)):
            yield from self._read(part, own, f"{name}[{number}]")

    def _array(self, lengths: Any, name: str, size: int) -> NDArray[np.float64]:
        try:
            given = np.asarray(lengths)
        except ValueError:
            given = np.asarray(None)
        if given.ndim != 1 or given.dtype.kind not in "iuf":
            raise TypeError(
                f"{name} must be a sequence with a number for each sample, got a "
                f"{type(lengths).__name__}"
            )
        if len(given) != size:
            raise ValueError(f"{name} has {len(given)} numbers, and its dataset {size} samples")
        values = given.astype(np.float64) + 0.0  # Which leaves no negative zero.
        if len(wrong := np.flatnonzero(~((values >= 0) & (values < 2.0**63)))):
            raise ValueError(f"{name}[{wrong[0]}] is {given[wrong[0]]}, which is no length")
        if self.max_padded is not None and size and values.max() > self.max_padded:
            longest = int(values.argmax())
            raise ValueError(
                f"{name}[{longest}] is {given[longest]}, so no batch under max_padded="
                f"{self.max_padded} can hold that sample; raise max_padded, or shorten or leave "
                f"out the {np.count_nonzero(values > self.max_padded)} that are too long"
            )
        return values


def checked(dataset: Any, lengths: object, max_padded: object, batch_size: int | None) -> Any:
    """A Lengths, or None if the loader makes no buckets."""
    if lengths is None:
        if max_padded is not None:
            raise ValueError("max_padded needs lengths, with a number for each sample")
        return None
    if max_padded is None and batch_size in (None, 1):
        raise ValueError("lengths needs max_padded, or a batch_size above 1")
    if not isinstance(dataset, Sized):
        raise ValueError("lengths needs a dataset with __getitem__ and __len__; leave lengths out")
    return Lengths(dataset, lengths, max_padded)


def _limit(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"max_padded must be a number, got {value!r}")
    if not 0 < float(value) < 2**63:
        raise ValueError(f"max_padded must be above 0 and below 2**63, got {value!r}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)
