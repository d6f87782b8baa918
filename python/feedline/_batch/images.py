"""How a dataset that loads image files natively works with the maker of its batches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

# Seconds spent reading, the cache's hits and misses, and its size.
FileWork = tuple[float, int, int, int]

_work: FileWork | None = None


def announcer(dataset: object) -> Callable[[Sequence[Any]], object] | None:
    """Tells it of a batch's keys, so that it may read their files ahead."""
    method = getattr(type(dataset), "_feedline_expect", None)
    return method and functools.partial(method, dataset)


def count(work: FileWork) -> None:
    global _work
    seconds, hits, misses, _ = _work or (0, 0, 0, 0)
    _work = seconds + work[0], hits + work[1], misses + work[2], work[3]


def take_work() -> FileWork | None:
    """All in this process since the last call."""
    global _work
    work, _work = _work, None
    return work
