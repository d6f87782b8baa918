"""Reads a torch loader's index sampler ahead of the trainer, at moments that timing does not move.

A sampler may draw from a generator that the trainer or the next epoch uses too. Its order is then
torch's only if it is read exactly when torch reads it.
"""

import collections
import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data

from feedline._trainer.python_jobs.keyed_batches import (
    AHEAD_PER_EXECUTOR,
    FAR_AHEAD_PER_EXECUTOR,
    Draw,
    End,
)

_UNSET_PREFETCH_FACTOR = 2  # torch turns None into it.


class Reader:
    """Gives each Draw and then the End, and None while the next must wait for a delivery."""

    def __init__(
        self,
        loader: Any,
        keys: Iterator[Any],
        position: int,
        capture: Callable[[int], Any],
        executors: Callable[[], int] | None,
    ) -> None:
        """`capture` gives the place before a position. With `executors` it may read past torch."""
        self._keys = keys
        self._is_batched = loader.batch_sampler is not None
        self._capture = capture
        self._executors = executors
        self._delivered = self._position = position
        self._drawn: collections.deque[Draw | End] = collections.deque()
        self._has_ended = False
        self._torchs_ahead = max((loader.prefetch_factor or 0) * loader.num_workers, 1)
        self._last = float("inf")
        with contextlib.suppress(Exception):
            self._last = len(loader._index_sampler) - 1

        self.ahead_per_executor = 0
        self._draw()  # Most samplers take their seed here, and nothing afterwards.
        before = _shared_randomness(loader)
        self._read()
        is_unset = loader.prefetch_factor == _UNSET_PREFETCH_FACTOR
        if executors is not None and is_unset and before == _shared_randomness(loader):
            self.ahead_per_executor = _safe_distance(loader._index_sampler)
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
        while self._position < limit and not self._has_ended:
            self._draw()

    def _draw(self) -> None:
        place = self._capture(self._position)
        try:
            keys = next(self._keys)
            if not self._is_batched:
                keys = [keys]
            elif isinstance(keys, list) or not hasattr(keys, "__getitem__"):
                keys = list(keys)  # A sampler may reuse its list.
        except Exception as error:
            self._drawn.append(End(place, None if isinstance(error, StopIteration) else error))
            self._has_ended = True
        else:
            self._drawn.append(Draw(self._position, keys, place))
            self._position += 1


def _safe_distance(sampler: Any) -> int:
    if type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
    if type(sampler) is data.RandomSampler and sampler.generator is not None:
        is_lazy = sampler.replacement or sampler.num_samples > len(sampler.data_source)
        return 0 if is_lazy else FAR_AHEAD_PER_EXECUTOR
    inert = (
        data.DistributedSampler,
        data.RandomSampler,
        data.SequentialSampler,
        data.SubsetRandomSampler,
        data.WeightedRandomSampler,
    )
    return FAR_AHEAD_PER_EXECUTOR if type(sampler) in inert else AHEAD_PER_EXECUTOR


def _shared_randomness(loader: Any) -> list[object]:
    generators = [torch.default_generator, *filter(None, [loader.generator])]
    numpy_state: Any = np.random.get_state()
    return [
        random.getstate(),
        numpy_state[1].tobytes(),
        numpy_state[2:],
        *(generator.get_state().numpy().tobytes() for generator in generators),
    ]
