"""Files, and members of tar files, of which a decoder reads only the parts that it needs."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from feedline import _source_base, _storage
from feedline._media.content import Content, RemoteContent
from feedline._storage import local
from feedline._storage.files import Bytes


class Extent(NamedTuple):
    storage: _storage.Storage
    file: _storage.File
    start: int
    size: int
    head: bytes = b""  # Its first bytes, if they have been read.

    def read(self, start: int, stop: int) -> Bytes:
        return self.storage.read(self.file, self.start + start, self.start + stop)

    def content(self, *, is_timed: bool) -> Content:
        """Only the thread that makes samples may time its reads."""
        if len(self.head) == self.size:
            return Content.of(self.head)
        if not _storage.is_url(self.file.url):
            return Content(self.size, self.read)
        return RemoteContent(self.size, reading()(self.read) if is_timed else self.read, self.head)


@contextlib.contextmanager
def local_content(place: str) -> Iterator[Content]:
    with local.opened(_storage.urls.local_path(place)) as (descriptor, size):
        yield Content(size, lambda start, stop: os.pread(descriptor, stop - start, start))


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """The time goes down to storage, and not to the sample."""
    start = time.perf_counter()
    try:
        with _source_base.awaiting_storage():
            yield
    finally:
        _source_base.count(_source_base.FileWork(time.perf_counter() - start))
