"""Reads a torch loader's index sampler, at moments that timing does not move.

A sampler may be checkpointed, or draw from a generator that the trainer uses too. A script can
then tell if it is not read exactly when torch reads it.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data

from feedline._batch.keyed_task import BatchRequest
from feedline._trainer.delivery.keyed_batches import FAR_AHEAD_PER_EXECUTOR, Draw, End

_UNSET_PREFETCH_FACTOR = 2  # torch turns None into it.


class SamplerKeys:
    def __init__(self, loader: Any, keys: Iterator[Any], position: int) -> None:
        self.position = position  # Of the next batch.
        self._keys = keys
        self._sampler = loader._index_sampler
        self._is_batched = loader.batch_sampler is not None
        is_free = loader.prefetch_factor == _UNSET_PREFETCH_FACTOR and _is_inert(self._sampler)
        # Those before it may be drawn early. Samplers act as they end, so the last batch may not.
        self.early_limit = len(self._sampler) - 1 if is_free else 0
        self._batch_size = self._current_size() if is_free else None

    @property
    def is_resized(self) -> bool:
        """Whether the script has changed the size of the batches that may be drawn early."""
        return self.early_limit > 0 and self._current_size() != self._batch_size

    def put_back(self, draws: list[Draw]) -> None:
        """Their keys are batched again at the new size, and no more are drawn early."""
        self.position, self.early_limit = self.position - len(draws), 0
        if draws:
            rest = _one_by_one(self._sampler, self._keys)
            keys = itertools.chain(*(draw.request.keys for draw in draws), rest)
            self._keys = _batched(self._sampler, keys)

    def _current_size(self) -> int | None:
        """None if a change would have no effect in this epoch."""
        sampler = self._sampler
        is_read_anew = type(sampler) is data.BatchSampler and _follows_size(sampler.drop_last)
        return sampler.batch_size if is_read_anew else None

    def draw(self) -> Draw | None:
        """None if the sampler has no more for now."""
        try:
            keys = next(self._keys)
        except StopIteration:
            return None
        if not self._is_batched:
            keys = [keys]
        elif type(keys) is list or not hasattr(keys, "__getitem__"):
            keys = list(keys)  # A sampler may reuse its list.
        self.position += 1
        return Draw(BatchRequest(self.position - 1, keys))


class SamplerReader:
    """For batches that any executor may make.

    It gives each Draw and then the End, and None while the next must wait for a delivery.
    """

    def __init__(
        self, loader: Any, keys: SamplerKeys, workers: int, executors: Callable[[], int] | None
    ) -> None:
        """With `executors`, it reads further than torch where the sampler would not show that."""
        self._keys = keys
        self._delivered = keys.position
        self._drawn: collections.deque[Draw | End] = collections.deque()
        self._has_ended = False
        self._torchs_ahead = max((loader.prefetch_factor or 0) * workers, 1)
        self._executors = executors if keys.early_limit else None
        self.ahead_per_executor = FAR_AHEAD_PER_EXECUTOR if self._executors else 0
        self._read()

    def __iter__(self) -> "SamplerReader":
        return self

    def __next__(self) -> Draw | End | None:
        return self._drawn.popleft() if self._drawn else None

    @property
    def due(self) -> int:
        """The batches that torch would have asked for and not delivered."""
        return min(self._keys.position - self._delivered, self._torchs_ahead)

    def deliver(self) -> None:
        self._delivered += 1
        self._read()

    def _read(self) -> None:
        far = self.ahead_per_executor * self._executors() if self._executors else 0
        early = min(self._delivered + far, self._keys.early_limit)
        limit = max(self._delivered + self._torchs_ahead, early)
        while self._keys.position < limit and not self._has_ended:
            try:
                drawn = self._keys.draw() or End(None)
            except Exception as error:
                drawn = End(None, error)
            self._has_ended = isinstance(drawn, End)
            self._drawn.append(drawn)


@functools.cache
def _follows_size(drop_last: bool) -> bool:
    """From torch 2.6, a BatchSampler that drops the last batch reads its size only once."""
    sampler = data.BatchSampler(range(3), 1, drop_last)
    batches = iter(sampler)
    next(batches)
    sampler.batch_size = 2
    return len(next(batches)) == 2


def _one_by_one(sampler: Any, batches: Iterator[Any]) -> Iterator[Any]:
    """The keys that a BatchSampler has yet to give. At a size of 1, it drops none."""
    while True:
        size, sampler.batch_size = sampler.batch_size, 1
        try:
            batch = next(batches, None)
        finally:
            sampler.batch_size = size
        if batch is None:
            return
        yield from batch


def _batched(sampler: Any, keys: Iterator[Any]) -> Iterator[list[Any]]:
    while batch := list(itertools.islice(keys, sampler.batch_size)):
        if len(batch) == sampler.batch_size or not sampler.drop_last:
            yield batch


def _is_inert(sampler: Any) -> bool:
    """Whether it is one of torch's that has fixed its order once it has given a key."""
    if type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
    if type(sampler) is data.RandomSampler and sampler.generator is not None:
        return not sampler.replacement and sampler.num_samples <= len(sampler.data_source)
    return type(sampler) in (
        data.DistributedSampler,
        data.RandomSampler,
        data.SequentialSampler,
        data.WeightedRandomSampler,
    )
