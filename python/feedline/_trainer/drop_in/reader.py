"""Reads a torch loader's index sampler, at moments that timing does not move.

A sampler may be checkpointed, or draw from a generator that the trainer uses too. A script can
then tell if it is not read exactly when torch reads it.
"""

import collections
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data

from feedline._trainer.python_jobs.keyed_batches import FAR_AHEAD_PER_EXECUTOR, Draw, End

_UNSET_PREFETCH_FACTOR = 2  # torch turns None into it.


class Keys:
    def __init__(self, keys: Iterator[Any], is_batched: bool, position: int) -> None:
        self.position = position  # Of the next batch.
        self._keys = keys
        self._is_batched = is_batched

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
        return Draw(self.position - 1, keys, None)


class Reader:
    """For batches that any executor may make. It gives each Draw and then the End, and None while
    the next must wait for a delivery.
    """

    def __init__(self, loader: Any, keys: Keys, workers: int, executors: Callable[[], int] | None):
        """With `executors`, it reads further than torch where the sampler would not show that."""
        self._keys = keys
        self._delivered = keys.position
        self._drawn: collections.deque[Draw | End] = collections.deque()
        self._has_ended = False
        self._torchs_ahead = max((loader.prefetch_factor or 0) * workers, 1)
        is_unset = loader.prefetch_factor == _UNSET_PREFETCH_FACTOR
        self._executors = executors if is_unset and _is_inert(loader._index_sampler) else None
        self._last = len(loader._index_sampler) - 1 if self._executors else 0
        self.ahead_per_executor = FAR_AHEAD_PER_EXECUTOR if self._executors else 0
        self._read()

    def __iter__(self) -> "Reader":
        return self

    def __next__(self) -> Draw | End | None:
        return self._drawn.popleft() if self._drawn else None

    def deliver(self) -> None:
        self._delivered += 1
        self._read()

    def _read(self) -> None:
        far = self.ahead_per_executor * self._executors() if self._executors else 0
        # Samplers act as they end, so the last batch waits for torch's moment.
        limit = max(self._delivered + self._torchs_ahead, min(self._delivered + far, self._last))
        while self._keys.position < limit and not self._has_ended:
            try:
                drawn = self._keys.draw() or End(None)
            except Exception as error:
                drawn = End(None, error)
            self._has_ended = isinstance(drawn, End)
            self._drawn.append(drawn)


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
        data.SubsetRandomSampler,
        data.WeightedRandomSampler,
    )
