import os
import threading
from collections.abc import Iterator
from typing import Any

from feedline._errors import Error


class LockedIterator(Iterator[Any]):
    """An iterator for one thread at a time, of the process that made it.

    It is no generator, so that it goes on after raising a batch's error.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def __next__(self) -> Any:
        if os.getpid() != self._pid:
            raise Error("this iterator belongs to the parent process; call iter() after the fork")
        with self._lock:
            return self._next()

    def _next(self) -> Any:
        raise NotImplementedError
