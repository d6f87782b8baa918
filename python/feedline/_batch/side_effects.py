"""Whether anything outside an executor could tell how far it has read its dataset.

It could if the dataset writes, looks at a file for each batch, maps one, or talks to another
process.
"""

import contextlib
import fcntl
import os
import stat
import threading
from collections.abc import Iterator

from feedline._batch.call_watch import CallWatch
from feedline._snapshot.descriptors import open_numbers

_PROOF_BATCHES = 16
_NOT_DATA = b"[", b"/memfd:feedline", b"/usr/lib/"  # The last has locales.
_NOT_FOLLOWED = contextlib.nullcontext()


class SideEffectWatch:
    def __init__(self, *, is_possible: bool, is_strict: bool) -> None:
        """It is strict where a script expects a framework's read-ahead."""
        self.is_proven = False
        self._is_possible = is_possible
        self._is_strict = is_strict
        self._watch = CallWatch() if is_possible and is_strict else None
        self._descriptors = open_numbers() if is_possible else set()
        self._threads = threading.active_count()
        self._batches = self._reads = 0
        self._before: tuple[int, int] | None = None

    def following(self, *, is_batch: bool) -> contextlib.AbstractContextManager[None]:
        """To be around the dataset's code."""
        if self._watch is not None and self._watch.is_over:
            self._is_possible &= self._watch.only_computes
            self._watch = None
        return self._watch.following(is_batch=is_batch) if self._watch else _NOT_FOLLOWED

    @property
    def has_read(self) -> bool:
        return self._reads > 0

    @contextlib.contextmanager
    def counting(self, batches: int) -> Iterator[None]:
        """To be around the making of so many batches. With none, nothing counts."""
        self.is_proven &= self._is_possible
        if not (self._is_possible and batches):
            yield
            return
        self._before = self._count_calls()
        yield
        self._add_calls()
        self._batches, earlier = self._batches + batches, self._batches
        if earlier < _PROOF_BATCHES <= self._batches and self._has_opened_a_channel():
            self._is_possible = False
        self._judge()

    @contextlib.contextmanager
    def excused(self) -> Iterator[None]:
        """Around a source's own reading, whose files are checked by their stamps."""
        if not self._is_possible:
            yield
            return
        with self._watch.paused() if self._watch else _NOT_FOLLOWED:
            is_counting = self._before is not None
            self._add_calls()
            try:
                yield
            finally:
                self._before = self._count_calls() if is_counting else None

    def _add_calls(self) -> None:
        (reads, writes), before = self._count_calls(), self._before
        if before is not None:
            self._reads += reads - before[0] - 1  # Counting is itself a read.
            self._is_possible &= writes == before[1]
        self._before = None

    def _judge(self) -> None:
        is_enough = self._batches >= max(2 * self._reads, _PROOF_BATCHES)
        self.is_proven = self._is_possible and is_enough and self._watch is None

    def _count_calls(self) -> tuple[int, int]:
        try:
            file = os.open("/proc/self/io", os.O_RDONLY)
            try:
                words = os.read(file, 512).split()
            finally:
                os.close(file)
            return int(words[words.index(b"syscr:") + 1]), int(words[words.index(b"syscw:") + 1])
        except (OSError, ValueError):
            self._is_possible = False
            return 0, 0

    def _has_opened_a_channel(self) -> bool:
        if threading.active_count() > self._threads or (self._is_strict and _maps_data()):
            return True
        for number in open_numbers() - self._descriptors:
            with contextlib.suppress(OSError):
                is_slot = os.readlink(f"/proc/self/fd/{number}").startswith("/memfd:")
                is_file = stat.S_ISREG(os.fstat(number).st_mode)
                is_written = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                if not is_slot and (is_written or not is_file):
                    return True
        return False


def _maps_data() -> bool:
    """Whether another process could change what this one reads, with no call to show for it."""
    with open("/proc/self/maps", "rb") as maps:
        rows = [row for line in maps if len(row := line.split(maxsplit=5)) == 6]
    code = {path for _, permissions, *_, path in rows if b"x" in permissions}
    return any(path not in code and not path.startswith(_NOT_DATA) for *_, path in rows)
