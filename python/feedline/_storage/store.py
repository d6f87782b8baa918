"""What each kind of store provides. A method makes one attempt, and a Setback asks for another."""

import contextlib
from typing import NamedTuple, Protocol

from feedline._storage.files import File, StorageError


class Source(Protocol):
    def readinto(self, view: memoryview) -> int:
        """0 only at the end."""

    def close(self) -> None: ...


class Body(NamedTuple):
    source: Source
    start: int  # 0 if the store has ignored the range.
    size: int | None  # Of the whole file.
    version: str


class Page(NamedTuple):
    files: list[tuple[str, File]]  # Each with its path from the folder.
    following: str | None


class Store:
    can_list = True

    def get(
        self, url: str, file: File | None, start: int, stop: int | None, timeout: float
    ) -> Body:
        """Of the version `file`, if that is given. With no `stop`, all of it."""
        raise NotImplementedError

    def list(self, folder: str, prefix: str, is_deep: bool, page: str, timeout: float) -> Page:
        """At least the files whose paths begin with `prefix`. `folder` ends with a slash."""
        raise NotImplementedError

    def put(self, url: str, content: bytes, timeout: float) -> None:
        raise StorageError("files cannot be written to this kind of store")

    def stat(self, url: str, timeout: float) -> File:
        """By a GET of one byte: servers and signed URLs refuse HEAD, and it explains no error."""
        body = self.get(url, None, 0, 1, timeout)
        if body.size is not None:
            with contextlib.closing(body.source):
                body.source.readinto(memoryview(bytearray(1)))  # The connection serves again.
            return File(url, body.size, body.version)
        body.source.close()
        body = self.get(url, None, 0, None, timeout)
        with contextlib.closing(body.source):
            size, scratch = body.size or 0, memoryview(bytearray(1 << 18))
            while body.size is None and (count := body.source.readinto(scratch)):
                size += count
        return File(url, size, body.version)

    def stat_again(self, file: File, timeout: float) -> File:
        """As it is now, to compare with `file`."""
        return self.stat(file.url, timeout)
