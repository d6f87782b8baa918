"""A media file's bytes, of which only those that are asked for are read."""

import io
import os
from collections.abc import Callable

from feedline._storage.files import Bytes

FIRST_REQUEST_BYTES = 128 << 10
_MOST_REQUEST_BYTES = 4 << 20
_MOST_KEPT_BYTES = 8 << 20


class Unreadable(Exception):
    """The file is at fault, so on_error applies."""


class Content(io.RawIOBase):
    """One thread uses it at a time. A fault of the store is a StorageError."""

    is_remote = False

    def __init__(self, size: int, read: Callable[[int, int], Bytes]) -> None:
        self.size, self._read, self._position = size, read, 0

    @staticmethod
    def of(stored: bytes) -> "Content":
        return Content(len(stored), lambda start, stop: stored[start:stop])

    def read_at(self, start: int, stop: int) -> bytes:
        """It is shorter only at the end of the file."""
        stop = min(stop, self.size)
        return bytes(self._read(start, stop)) if 0 <= start < stop else b""

    def __getitem__(self, part: slice, /) -> bytes:
        return self.read_at(part.start, part.stop)

    def expect(self, start: int, stop: int) -> None:
        """These bytes are read next, so one request may fetch them."""

    def read(self, size: int | None = -1, /) -> bytes:
        stop = self.size if size is None or size < 0 else self._position + size
        found = self.read_at(self._position, stop)
        self._position += len(found)
        return found

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = (0, self._position, self.size)[whence] + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class RemoteContent(Content):
    """A request costs more than its bytes. So each asks for extra, and more when reads run on."""

    is_remote = True

    def __init__(self, size: int, read: Callable[[int, int], Bytes], head: bytes = b"") -> None:
        super().__init__(size, self._through_pieces)
        self._request = read
        self._pieces: dict[int, Bytes] = {0: head}  # By their start, the last used last.
        self._expected = range(0)

    def expect(self, start: int, stop: int) -> None:
        self._expected = range(start, stop)

    def _through_pieces(self, start: int, stop: int) -> bytes:
        parts = []
        while start < stop:
            held = (at for at, it in self._pieces.items() if at <= start < at + len(it))
            if (at := next(held, None)) is None:
                at = self._fetch(start, stop)
            piece = self._pieces[at] = self._pieces.pop(at)
            parts.append(piece[start - at : stop - at])
            start += len(parts[-1])
        return b"".join(parts)

    def _fetch(self, start: int, stop: int) -> int:
        pieces = self._pieces
        if start in self._expected:
            wanted = self._expected.stop - start + FIRST_REQUEST_BYTES // 2
        else:
            before = max((len(it) for at, it in pieces.items() if at + len(it) == start), default=0)
            wanted = max(2 * before, FIRST_REQUEST_BYTES)
        stop = start + min(max(wanted, stop - start), _MOST_REQUEST_BYTES)
        stop = min(stop, self.size, *(at for at in pieces if at > start))
        while sum(map(len, pieces.values())) + stop - start > _MOST_KEPT_BYTES:
            del pieces[next(iter(pieces))]
        pieces[start] = self._request(start, stop)
        return start
