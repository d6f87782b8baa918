"""feedline.Mix."""

import functools
import itertools
import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline import _arguments, _native, _source_base
from feedline._mix.parts import Parts

MOST_SAMPLES = 2**62  # In all epochs together.

_MANY_INDEXINGS = 100  # More than someone who only looks at a few samples makes.
_indexings = itertools.count(1)  # Not an attribute, which would change the snapshot.


class Mix:
    """Samples of several map-style datasets, in the proportions of `weights`.

    An epoch has `size` samples, by default as many as the datasets have together. Under a Loader
    each dataset goes through all of its samples before it repeats one, whatever the epochs are, and
    a saved state holds how far each has come.
    """

    __module__ = "feedline"

    def __init__(
        self, datasets: Iterable[Any], weights: Iterable[float], *, size: int | None = None
    ) -> None:
        self._datasets = _listed("datasets", datasets)
        self._weights = tuple(map(_weight, itertools.count(), _listed("weights", weights)))
        if len(self._weights) != len(self._datasets):
            raise ValueError(
                f"there are {len(self._datasets)} datasets and {len(self._weights)} weights; give "
                "one weight for each dataset"
            )
        if not any(self._weights):
            raise ValueError(f"a Mix needs a dataset with a weight above 0, got {self._weights}")
        self._sizes = tuple(map(_size_of, itertools.count(), self._datasets, self._weights))
        size = sum(self._sizes) if size is None else size
        self._size = _arguments.whole("size", size, range(1, MOST_SAMPLES + 1))
        self._epoch: int | None = None
        leaves = {}
        for number, dataset in enumerate(self._datasets):
            own = dataset._parts.by_name() if is_mix(dataset) else {"": dataset}
            leaves.update({f"{number}.{name}".rstrip("."): it for name, it in own.items()})
        self._parts = Parts(leaves)

    @property
    def datasets(self) -> tuple[Any, ...]:
        return self._datasets

    @property
    def weights(self) -> tuple[float, ...]:
        return self._weights

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Any:
        """What a Loader that does not shuffle gives at this place of the epoch."""
        turn = (self._epoch or 0) * self._size + _source_base.checked_index(index, self._size)
        if self._epoch is None and next(_indexings) == _MANY_INDEXINGS:
            self._warn_of_unseen()
        return self._sample(turn % MOST_SAMPLES)

    def set_epoch(self, epoch: int) -> None:
        """Moves indexing on to that epoch's samples, and tells the datasets."""
        self._epoch = _arguments.whole("epoch", epoch, _arguments.UINT64)
        self._parts.set_epoch(epoch)

    def _warn_of_unseen(self) -> None:
        counts = deal_of(self._weights).counts(self._size)
        for number, (count, size) in enumerate(zip(counts, self._sizes, strict=True)):
            if self._weights[number] and count < size - 1:
                logging.getLogger("feedline").warning(
                    "a Mix is being indexed, as by a sampler, Pack or torch's DataLoader, and so "
                    "gives only the first %d of the %d samples of datasets[%d]; give it straight "
                    "to feedline.Loader, with any Pack inside it, or for a sampler call its "
                    "set_epoch() before each epoch",
                    *(count, size, number),
                )
                return

    def _sample(self, turn: int) -> Any:
        turns, parts = np.array([turn], np.int64), np.empty(1, np.int64)
        deal_of(self._weights).deal(turns, parts)
        part, earlier = int(parts[0]), int(turns[0])
        dataset = self._datasets[part]
        return dataset._sample(earlier) if is_mix(dataset) else dataset[earlier % self._sizes[part]]


def is_mix(dataset: object) -> bool:
    """A subclass that gives other samples is a dataset like any other."""
    kind = type(dataset)
    is_own = issubclass(kind, Mix) and kind.__getitem__ is Mix.__getitem__
    return is_own and not hasattr(kind, "__getitems__")


def datasets_in(dataset: Any) -> list[Any]:
    """A mixture's, through any mixtures within it, or else the dataset alone."""
    return list(dataset._parts.datasets) if is_mix(dataset) else [dataset]


def has_blocks(dataset: Any) -> bool:
    return any(_source_base.blocks_of(it) is not None for it in datasets_in(dataset))


@functools.lru_cache(256)
def deal_of(weights: tuple[float, ...]) -> _native.Deal:
    return _native.Deal(weights)


def _listed(name: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, Mapping | set | frozenset | str | bytes) or not isinstance(
        values, Iterable
    ):
        raise TypeError(f"{name} must be a list, got a {type(values).__name__}")
    return tuple(values)


def _weight(number: int, value: Any) -> float:
    if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
        raise TypeError(f"weights[{number}] must be a number, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"weights[{number}] must be finite and not negative, got {value!r}")
    return float(value)


def _size_of(number: int, dataset: Any, weight: float) -> int:
    kind = type(dataset)
    if not _source_base.is_indexed(dataset):
        raise TypeError(
            f"datasets[{number}] must be one of feedline.sources, or have __getitem__ and __len__ "
            f"and be no stream, got {kind.__module__}.{kind.__qualname__}"
        )
    if not (size := len(dataset)) and weight:
        raise ValueError(f"datasets[{number}] is empty; leave it out, or give it a weight of 0")
    return size
