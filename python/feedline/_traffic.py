"""This process's remote traffic, and its use of cache_dir."""

import os
import threading
from typing import NamedTuple


class Counts(NamedTuple):
    bytes: int
    requests: int
    retries: int
    cache_hits: int
    cache_misses: int


BYTES, REQUESTS, RETRIES, CACHE_HITS, CACHE_MISSES = range(5)
_NONE = Counts(0, 0, 0, 0, 0)
_counts = list(_NONE)
_is_claimed = False
_lock = threading.Lock()


def add(which: int, amount: int = 1) -> None:
    with _lock:
        _counts[which] += amount


def take_counts() -> Counts:
    """Since the last call."""
    with _lock:
        taken = Counts(*_counts)
        _counts[:] = _NONE
    return taken


def claim() -> None:
    """The task at hand has waited for storage."""
    global _is_claimed
    _is_claimed = True


def take_claimed() -> tuple[int, ...] | None:
    """A task's counts, if it has any.

    The trainer lists and indexes files too, which is no cost of a loader that reads none.
    """
    global _is_claimed
    is_claimed, _is_claimed = _is_claimed, False
    return tuple(take_counts()) if is_claimed and any(_counts) else None


def _forget() -> None:
    global _lock, _is_claimed
    _lock, _is_claimed = threading.Lock(), False
    _counts[:] = _NONE


os.register_at_fork(after_in_child=_forget)
