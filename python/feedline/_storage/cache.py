"""Keeps what was fetched, and serves any range from the pieces that it has.

A piece is named by its range, in a folder for one region of one version of a file. A file that was
fetched whole is one entry, named by its URL. Each ends with a checksum for every 64 KiB, seeded by
what it should hold, so nothing is synced and a torn or outdated entry is merely a miss.
"""

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import xxhash

from feedline import _traffic
from feedline._storage.cache_folder import CacheFolder
from feedline._storage.download import Download, blank
from feedline._storage.files import Bytes, File
from feedline._storage.forward_reader import ForwardReader

REGION = 1 << 22  # Bounds the pieces that one look-up lists.
_CHUNK = 1 << 16
_MOST_GAPS = 8  # Beyond that, one request for them all is quicker.
_NAMES = re.compile(r"([0-9a-f]+)-([0-9a-f]+)")

Downloader = Callable[[File, int, int], Download]


class _Piece(NamedTuple):
    path: str
    start: int
    stop: int


class _Stretch(NamedTuple):
    start: int
    stop: int
    piece: _Piece | None  # None for a gap.


class Cache:
    def __init__(self, cache_dir: str, most_bytes: int | None) -> None:
        self.folder = CacheFolder(cache_dir, most_bytes)

    def read(self, file: File, start: int, stop: int, download: Downloader) -> Bytes:
        content = blank(stop - start)
        gaps: list[tuple[int, int]] = []
        for first, last, piece in self.plan(file, start, stop):
            if piece and (kept := self.load(file, piece, first, last)) is not None:
                if len(kept) == len(content):
                    content = kept
                else:
                    content[first - start : last - start] = kept
            elif gaps and gaps[-1][1] == first:
                gaps[-1] = gaps[-1][0], last
            else:
                gaps.append((first, last))
        _traffic.add(_traffic.CACHE_MISSES if gaps else _traffic.CACHE_HITS)
        for first, last in gaps if len(gaps) <= _MOST_GAPS else [(gaps[0][0], gaps[-1][1])]:
            with download(file, first, last) as source:
                source.fill(content[first - start : last - start])
        for first, last in gaps:
            self.keep(file, first, content[first - start : last - start])
        return content

    def open(self, file: File, start: int, download: Downloader) -> io.RawIOBase:
        return _Reader(self, file, start, download)

    def may_hold_whole(self, url: str) -> bool:
        if not (is_there := os.path.exists(self._path(url))):
            _traffic.add(_traffic.CACHE_MISSES)
        return is_there

    def read_whole(self, file: File) -> bytes | None:
        kept = self.load(file, _Piece(self._path(file.url), 0, file.size), 0, file.size)
        _traffic.add(_traffic.CACHE_MISSES if kept is None else _traffic.CACHE_HITS)
        return None if kept is None else bytes(kept)

    def keep_whole(self, file: File, content: memoryview) -> None:
        self.folder.keep(self._path(file.url), [content, _sums(file, 0, content)])

    def plan(self, file: File, start: int, stop: int) -> Iterator[_Stretch]:
        """No stretch crosses the end of a region."""
        while start < stop:
            folder, end = self._region(file, start), min((start // REGION + 1) * REGION, stop)
            try:
                names = os.listdir(folder)
            except OSError:
                names = []
            ranges = [(int(it[1], 16), int(it[2], 16)) for it in map(_NAMES.fullmatch, names) if it]
            for first, last in sorted(it for it in ranges if it[0] < end and it[1] > start):
                if first > start:
                    yield _Stretch(start, first, None)
                    start = first
                if min(last, end) > start:
                    piece = _Piece(f"{folder}/{first:x}-{last:x}", first, last)
                    yield _Stretch(start, min(last, end), piece)
                    start = min(last, end)
            if start < end:
                yield _Stretch(start, end, None)
            start = end

    def load(self, file: File, piece: _Piece, start: int, stop: int) -> memoryview | None:
        size = piece.stop - piece.start
        first = (start - piece.start) // _CHUNK * _CHUNK
        last = min(-((piece.start - stop) // _CHUNK) * _CHUNK, size)
        with contextlib.suppress(OSError):
            descriptor = os.open(piece.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                content = blank(last - first)
                if os.preadv(descriptor, [content], first) == len(content):
                    sums = _sums(file, piece.start + first, content)
                    if os.pread(descriptor, len(sums), size + first // _CHUNK * 8) == sums:
                        self.folder.touch(descriptor)
                        return content[start - piece.start - first : stop - piece.start - first]
                self.folder.discard(piece.path, descriptor)
            finally:
                os.close(descriptor)
        return None

    def keep(self, file: File, start: int, content: memoryview) -> None:
        while content:
            part = content[: REGION - start % REGION]
            path = f"{self._region(file, start)}/{start:x}-{start + len(part):x}"
            self.folder.keep(path, [part, _sums(file, start, part)])
            start, content = start + len(part), content[len(part) :]

    def _region(self, file: File, position: int) -> str:
        number = position // REGION
        return f"{self._path(f'{_identity(file)} {number}')}.{number:x}"

    def _path(self, text: str) -> str:
        digest = xxhash.xxh3_128_hexdigest(text.encode(errors="surrogatepass"))
        return f"{self.folder.root}/{digest[:2]}/{digest[2:]}"


def _identity(file: File) -> str:
    return ascii(tuple(file))


def _sums(file: File, start: int, content: memoryview) -> bytes:
    seed = xxhash.xxh3_64_intdigest(_identity(file).encode())
    places = range(0, len(content), _CHUNK)
    return b"".join(
        xxhash.xxh3_64_digest(content[it : it + _CHUNK], seed ^ (start + it)) for it in places
    )


class _Reader(ForwardReader):
    """Holds one stretch at a time. One download serves all the gaps that follow one another."""

    def __init__(self, cache: Cache, file: File, start: int, download: Downloader) -> None:
        super().__init__(start, file.size)
        self._cache, self._file, self._download = cache, file, download
        self._source: Download | None = None
        self._source_stop = 0
        self._stretch = blank(0)
        self._stretch_start, self._taken = start, 0
        self._is_gap = False

    def _read_into(self, view: memoryview) -> int:
        if not view:
            return 0
        if self._taken == len(self._stretch):
            self._begin_stretch()
        part = self._stretch[self._taken : self._taken + len(view)]
        if self._is_gap and self._source is not None:
            part = part[: self._source.readinto(part)]
        view[: len(part)] = part
        self._taken += len(part)
        if self._taken == len(self._stretch):
            self._keep()
        return len(part)

    def close(self) -> None:
        self._keep()
        self._drop()
        super().close()

    def _begin_stretch(self) -> None:
        plan = self._cache.plan(self._file, self._position, self._file.size)
        start, stop, piece = next(plan)
        kept = self._cache.load(self._file, piece, start, stop) if piece else None
        _traffic.add(_traffic.CACHE_MISSES if kept is None else _traffic.CACHE_HITS)
        if kept is not None or stop > self._source_stop:
            self._drop()
        if kept is None and self._source is None:
            ends = (it.start for it in plan if it.piece or it.start > start + 256 * REGION)
            self._source_stop = next(ends, self._file.size)
            self._source = self._download(self._file, start, self._source_stop)
        self._stretch = blank(stop - start) if kept is None else kept
        self._stretch_start, self._taken, self._is_gap = start, 0, kept is None

    def _keep(self) -> None:
        if self._is_gap:
            self._is_gap = False
            self._cache.keep(self._file, self._stretch_start, self._stretch[: self._taken])

    def _drop(self) -> None:
        if self._source is not None:
            self._source.close()
            self._source = None
