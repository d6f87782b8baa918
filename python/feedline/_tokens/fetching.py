"""Fetches the remote ranges that a batch needs, in rounds whose requests overlap."""

import collections
import os
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from feedline._storage import File, Storage, threads

Range = tuple[int, int, int]  # A file's number, a start and a stop.
Piece = tuple[int, int, bytes]  # A file's number, a start and what lies there.

PAGE_BYTES = 32 << 10
WHOLE_INDEX_BYTES = 256 << 10
KEPT_BYTES = 64 << 20
# cache_dir keeps each range as a file, and slows down where there are many small ones.
CACHED_BYTES = 128 << 10
_MOST_GAP_BYTES = 16 << 10  # Fetching so much takes less time than a request.
_MOST_MERGED_BYTES = 8 << 20


class Stored(NamedTuple):
    storage: Storage
    file: File
    is_index: bool


class _Pages:
    """The pages of indexes that this process has used last."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._pages = collections.OrderedDict[tuple[Storage, File, int], bytes]()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, stored: Stored, start: int) -> bytes | None:
        key = stored.storage, stored.file, start
        with self._lock:
            if (page := self._pages.get(key)) is not None:
                self._pages.move_to_end(key)
            return page

    def keep(self, stored: Stored, start: int, page: bytes) -> None:
        key = stored.storage, stored.file, start
        with self._lock:
            self._bytes += len(page) - len(self._pages.pop(key, b""))
            self._pages[key] = page
            while self._bytes > KEPT_BYTES:
                self._bytes -= len(self._pages.popitem(last=False)[1])


_pages = _Pages()
os.register_at_fork(after_in_child=_pages.forget)


def fetch(files: Sequence[Stored], wanted: Iterable[Range]) -> list[Piece]:
    """Pieces that cover `wanted`. Those of an index are whole pages."""
    pieces: list[Piece] = []
    windows, pages = list[Range](), set[Range]()
    for number, start, stop in wanted:
        storage, file, is_index = files[number]
        if is_index:
            step = file.size if file.size <= WHOLE_INDEX_BYTES else PAGE_BYTES
            starts = range(start - start % step, stop, step)
            pages.update((number, it, min(it + step, file.size)) for it in starts)
        else:
            step = CACHED_BYTES if storage._cache_dir and file.version else 1
            windows.append((number, start - start % step, min(stop + -stop % step, file.size)))
    ranges = _merged(windows)
    for number, start, stop in sorted(pages):
        if (page := _pages.get(files[number], start)) is None:
            ranges.append((number, start, stop))
        else:
            pieces.append((number, start, page))
    # As Storage.read_many(), but each part of a mixture has a Storage of its own.
    calls = [(files[it].storage, files[it].file, start, stop) for it, start, stop in ranges]
    contents = map(bytes, threads.for_ranges.map(Storage.read, calls))
    for (number, start, _), content in zip(ranges, contents, strict=True):
        pieces.append((number, start, content))
        if files[number].is_index:
            _pages.keep(files[number], start, content)
    return pieces


def _merged(ranges: Iterable[Range]) -> list[Range]:
    """They do not overlap."""
    merged: list[Range] = []
    for number, start, stop in sorted(ranges):
        if merged and merged[-1][0] == number:
            _, first, last = merged[-1]
            if stop <= last:
                continue
            if start - last <= _MOST_GAP_BYTES and stop - first <= _MOST_MERGED_BYTES:
                merged[-1] = number, first, stop
                continue
            start = max(start, last)
        merged.append((number, start, stop))
    return merged
