"""Goes through a file's content from front to back, holding only a little of it."""

import io
import itertools
from collections.abc import Callable, Generator, Iterator

from feedline._records import compression
from feedline._records.damage import Buffer, Damage
from feedline._storage import File, Storage, is_url, shown

Progress = Callable[[int], None]  # Takes a position in the stored file. It may raise to stop.

_CHUNK_BYTES = compression.OUTPUT_BYTES
_FIRST_LOCAL_BYTES = 2048  # Holds a tar member's headers.
_REMOTE_JUMP_BYTES = 2**22  # Reading less than this takes no longer than a new request.


def quoted(file: File) -> str:
    return repr(shown(file.url))


class Tape:
    """Is sliced like bytes, but no slice may start before the one before it."""

    def __init__(self, chunks: Iterator[Buffer], where: str) -> None:
        self.where = where
        self.damage: Damage | None = None  # Why the content ended early.
        self.reached = 0  # The content's size, once a slice has come short.
        self._chunks = chunks
        self._window: Buffer = b""
        self._start = 0

    def __getitem__(self, part: slice) -> Buffer:
        if part.stop > self.reached:
            self._wind(part.start, part.stop)
        return self._window[part.start - self._start : part.stop - self._start]

    def _wind(self, start: int, stop: int) -> None:
        held = [self._window[start - self._start :]] if start < self.reached else []
        while self.reached < stop and (chunk := self._next()) is not None:
            self.reached += len(chunk)
            if self.reached > start:
                held.append(chunk)
        self._window = held[0] if len(held) == 1 else b"".join(held)
        self._start = self.reached - len(self._window)

    def _next(self) -> Buffer | None:
        try:
            return next(self._chunks, None)
        except Damage as damage:
            self.damage = Damage(str(damage))
            return None

    def chunks(self) -> Iterator[Buffer]:
        """All of the content, if only its head has been sliced."""
        yield from compression.pieces([self._window], _CHUNK_BYTES)
        while (chunk := self._next()) is not None:
            self.reached += len(chunk)
            yield chunk


def content(stored: Iterator[Buffer], where: str) -> tuple[str | None, Iterator[Buffer]]:
    """The compression, and the chunks without it."""
    first = next(stored, b"")
    name, chunks = compression.compression_of(first), itertools.chain([first], stored)
    if name is None:
        return None, compression.pieces(chunks, _CHUNK_BYTES)
    return name, compression.decompress(name, chunks, where)


class FileTape(Tape):
    """For indexing. It jumps over what is not sliced, unless the file is compressed."""

    def __init__(self, storage: Storage, file: File, progress: Progress) -> None:
        self._storage, self._file, self._progress = storage, file, progress
        self._jump_bytes = _REMOTE_JUMP_BYTES if is_url(file.url) else 2 * _FIRST_LOCAL_BYTES
        self._stored = self._read_from(0, compression.INPUT_BYTES)
        self.compression, chunks = content(self._stored, quoted(file))
        super().__init__(chunks, quoted(file))

    def close(self) -> None:
        self._stored.close()

    def _wind(self, start: int, stop: int) -> None:
        if self.compression is None and start - self.reached > self._jump_bytes:
            self.close()
            self.reached = min(start, self._file.size)
            self._chunks = self._stored = self._read_from(self.reached, _FIRST_LOCAL_BYTES)
        super()._wind(start, stop)

    def _read_from(self, at: int, size: int) -> Generator[Buffer, None, None]:
        file = self._file
        if not is_url(file.url):
            while at < file.size:
                self._progress(at)
                yield self._storage.read(file, at, min(at + size, file.size))
                at, size = at + size, min(2 * size, _CHUNK_BYTES)
        elif at < file.size:
            with io.BufferedReader(self._storage.open(file, at)) as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    self._progress(at := at + len(chunk))
                    yield chunk
