"""Lets Lightning tell a loader which epoch comes first.

It takes one iterator only to see that it can, and it loads no loader's state from a checkpoint of
an epoch's end. So a loader that only counted its passes would skip an epoch, and repeat all of them
on resuming. Lightning does name the epoch, but to a batch sampler's sampler, and only after it has
taken the iterator.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from feedline._imports import imported


def is_in_use() -> bool:
    return any(imported(name) for name in ("lightning", "pytorch_lightning"))


class FirstEpoch:
    """Stands in for both samplers, until a batch is taken or the user chooses a place."""

    def __init__(
        self, set_epoch: Callable[[int], None], start_pass: Callable[[], Iterator[Any]]
    ) -> None:
        """Those are a loader's methods, which it does not keep alive."""
        self.is_open = True
        self._set_epoch = weakref.WeakMethod(set_epoch)
        self._start_pass = weakref.WeakMethod(start_pass)
        self._newest: Callable[[], _Pass | None] = lambda: None

    @property
    def sampler(self) -> Self:
        return self

    def set_epoch(self, epoch: int) -> None:
        set_epoch, start_pass = self._set_epoch(), self._start_pass()
        if self.is_open and set_epoch is not None and start_pass is not None:
            set_epoch(epoch)
            if (waiting := self._newest()) is not None:
                waiting.batches = iter(())  # Its executors are not to work beside the new ones.
                waiting.batches = start_pass()

    def follow(self, batches: Iterator[Any]) -> Iterator[Any]:
        if self.is_open and is_in_use():
            batches = _Pass(batches, self)
            self._newest = weakref.ref(batches)
        return batches


class _Pass(Iterator[Any]):
    def __init__(self, batches: Iterator[Any], first: FirstEpoch) -> None:
        self.batches, self._first = batches, first

    def __next__(self) -> Any:
        self._first.is_open = False
        return next(self.batches)
