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
_lock = threading.Lock()


def add(which: int, amount: int = 1) -> None:
    with _lock:
        _counts[which] += amount


def take_counts() -> Counts:
    """Since the last call."""
    if not any(_counts):
        return _NONE
    with _lock:
        taken = Counts(*_counts)
        _counts[:] = _NONE
    return taken


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _counts[:] = _NONE


os.register_at_fork(after_in_child=_forget)
