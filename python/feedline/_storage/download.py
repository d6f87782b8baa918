"""Reads one version of a remote file forwards, through any number of connections."""

import functools
import logging

import numpy as np

from feedline._storage import patience
from feedline._storage.files import File, Missing, Refused, changed, gone
from feedline._storage.forward_reader import ForwardReader
from feedline._storage.store import Body, Source, Store
from feedline._storage.urls import origin_of, shown

_log = logging.getLogger("feedline")


def blank(size: int) -> memoryview:
    """A bytearray would be filled with zeros first, holding the GIL."""
    return np.empty(size, np.uint8).data


def is_same(version: str, other: str) -> bool:
    """Caches on the way weaken a tag, and listings may leave its quotes off."""
    return version.removeprefix("W/").strip('"') == other.removeprefix("W/").strip('"')


def compare(file: File, size: int | None, version: str) -> None:
    is_other = version and file.version and not is_same(version, file.version)
    if is_other or size not in (None, file.size):
        raise changed(file, size)


class Download(ForwardReader):
    def __init__(
        self, store: Store, file: File, start: int, stop: int, source: Source | None = None
    ) -> None:
        super().__init__(start, stop)
        self._store, self._file, self._source = store, file, source

    def _read_into(self, view: memoryview) -> int:
        if not view:
            return 0
        return patience.persist(self._file.url, functools.partial(self._attempt, view))

    def fill(self, view: memoryview) -> None:
        while view:
            view = view[self.readinto(view) :]

    def close(self) -> None:
        self._drop()
        super().close()

    def _drop(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            source.close()

    def _attempt(self, view: memoryview, timeout: float) -> int:
        file = self._file
        try:
            if self._source is not None:
                if count := self._source.readinto(view):
                    return count
                self._drop()  # A server may give less of a range than was asked.
            body = self._store.get(file.url, file, self._position, self._stop, timeout)
            self._source = body.source
            compare(file, body.size, body.version)
            self._skip(body)
            return self._receive(body, view)
        except Missing:
            self._drop()
            raise gone(file.url) from None
        except BaseException:
            self._drop()
            raise

    def _skip(self, body: Body) -> None:
        left = self._position - body.start
        if left < 0:
            raise Refused(f"the server of {shown(self._file.url)!r} sends the wrong range")
        if left:
            _warn_of_ranges(shown(origin_of(self._file.url)))
            scratch = blank(1 << 18)
            while left:
                left -= self._receive(body, scratch[:left])

    def _receive(self, body: Body, view: memoryview) -> int:
        if count := body.source.readinto(view):
            return count
        raise patience.Setback(shown(origin_of(self._file.url)), "the file ended early")


_warned: dict[str, object] = {}


def _warn_of_ranges(origin: str) -> None:
    if _warned.setdefault(origin, mine := object()) is mine:
        _log.warning(
            "%r ignores Range, so each read starts from the file's first byte, which is slow; "
            "copy the files to a local disk, or to a server that serves ranges",
            origin,
        )
