"""Notices an executor whose memory keeps growing."""

import mmap
import time
from pathlib import Path

_PERIOD_SECONDS = 0.02


class Growth:
    def __init__(self) -> None:
        self._start: int | None = None
        self._next_look = 0.0

    def measure(self) -> int:
        """Private bytes gained since the first call, or 0 if it has only just looked."""
        if (now := time.monotonic()) < self._next_look:
            return 0
        self._next_look = now + _PERIOD_SECONDS
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_bytes().split())
        private = (resident - shared) * mmap.PAGESIZE
        if self._start is None:
            self._start = private
        return private - self._start
