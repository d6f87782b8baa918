"""What training code finds in an iterator's `_workers`, where torch has processes."""

import time
from collections.abc import Callable
from pathlib import Path

_POLL_SECONDS = 0.005


class WorkerHandle:
    daemon = True
    name = ""

    def __init__(
        self,
        number: int,
        find: Callable[[int, bool], int | None],
        is_open: Callable[[int], bool],
        end: Callable[[int], None],
    ) -> None:
        """Each is given the worker's number. `find` gives its process id, and may wait for it."""
        self._number = number
        self._find = find
        self._is_open = is_open
        self._end = end
        self._pid: int | None = None

    @property
    def pid(self) -> int | None:
        """None on a pool. It changes if the executor is replaced."""
        return self.refresh(wait=True)

    ident = pid

    @property
    def exitcode(self) -> int | None:
        return None if self.is_alive() else 0

    def refresh(self, wait: bool) -> int | None:
        self._pid = self._find(self._number, wait) or self._pid
        return self._pid

    def is_alive(self) -> bool:
        if (pid := self.pid) is None:
            return bool(self._is_open(self._number))
        try:
            status = Path(f"/proc/{pid}/stat").read_bytes()
        except OSError:
            return False
        return not status.rpartition(b") ")[2].startswith(b"Z")

    def join(self, timeout: float | None = None) -> None:
        start = time.monotonic()
        while self.is_alive() and (timeout is None or time.monotonic() < start + timeout):
            time.sleep(_POLL_SECONDS)

    def terminate(self) -> None:
        self.refresh(wait=False)
        self._end(self._number)

    kill = terminate

    def close(self) -> None:
        """It holds nothing."""
