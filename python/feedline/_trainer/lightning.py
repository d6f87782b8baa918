"""Lets Lightning tell a loader which epoch comes first.

It takes one iterator only to see that it can, and it loads no loader's state from a checkpoint of
an epoch's end. So a loader that only counted its passes would skip an epoch, and repeat all of them
on resuming. Lightning does name the epoch, but to a batch sampler's sampler, and perhaps only
after it has taken the iterator.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from feedline._imports import imported


def is_in_use() -> bool:
    return any(imported(name) for name in ("lightning", "pytorch_lightning"))


class FirstEpoch:
    """Stands in for both samplers, until a batch is taken or the user chooses a place."""

    def __init__(self, start_pass: Callable[[int | None], Iterator[Any]]) -> None:
        """That is a loader's method, which it does not keep alive. It is given the epoch."""
        self.is_open = True
        self._start_pass = weakref.WeakMethod(start_pass)
        self._epoch: int | None = None
        self._newest: Callable[[], _Pass | None] = lambda: None

    @property
    def sampler(self) -> Self:
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch, start_pass = epoch, self._start_pass()
        if self.is_open and start_pass is not None and (waiting := self._newest()) is not None:
            waiting.batches = iter(())  # Its executors are not to work beside the new ones.
            waiting.batches = start_pass(epoch)

    def start(self, start_pass: Callable[[int | None], Iterator[Any]]) -> Iterator[Any]:
        if not (self.is_open and is_in_use()):
            return start_pass(None)
        self._newest = weakref.ref(batches := _Pass(start_pass(self._epoch), self))
        return batches


class _Pass(Iterator[Any]):
    def __init__(self, batches: Iterator[Any], first: FirstEpoch) -> None:
        self.batches, self._first = batches, first

    def __next__(self) -> Any:
        self._first.is_open = False
        return next(self.batches)
