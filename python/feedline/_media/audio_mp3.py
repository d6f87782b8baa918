"""Finds an MP3 file's samples. Its frames have no numbers, so they are computed or counted."""

import bisect
from collections.abc import Sequence

import av
import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline._media.audio_track import CUT_SHORT, Blocks, Irregular, Run, block_of
from feedline._media.content import Content, Unreadable

Borders = NDArray[np.int64]  # Where some frames start, and where the last of them ends.

_DECODER_DELAY = 529
_OVERLAP_FRAMES = 2  # The transform and the filter bank each remember a granule.
_RESERVOIR_FRAMES = 256  # So many of the smallest frames hold a full bit reservoir.
_PACKET_FRAMES = 32
_SCAN_BYTES = 256 << 10
_SAMPLE_BYTES = 32 << 10
_MOST_FRAME_BYTES = 1441
_MOST_JUNK_BYTES = 4 << 20
_KBPS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
)


def is_frame(head: bytes) -> bool:
    return len(_borders(head, 0, int.from_bytes(head[:4]))) > 1


def _borders(stored: bytes, start: int, like: int) -> Borders:
    return np.frombuffer(_native.mp3_borders(stored, start, like), np.int64) + start


def _first_chain(stored: bytes, like: int | None = None) -> Borders | None:
    """Three or more frames in a row, with headers like that one, or else of any kind."""
    at = -1
    while (at := stored.find(b"\xff", at + 1)) >= 0:
        if len(found := _borders(stored, at, like or int.from_bytes(stored[at : at + 4]))) > 3:
            return found
    return None


class _Mp3:
    runs: Sequence[Run]

    def __init__(self, content: Content, start: int) -> None:
        self._content = content
        head = content.read_at(start, start + _MOST_FRAME_BYTES)
        self._like = int.from_bytes(head[:4])
        version = head[1] >> 3 & 3
        self._is_mpeg1 = version == 3
        self._rate = (44100, 48000, 32000)[head[2] >> 2 & 3] >> (2, 0, 1, 0)[version]
        self._frame_samples = 1152 if self._is_mpeg1 else 576
        self.channels = 1 if head[3] >> 6 == 3 else 2
        self._side_bytes = ((9, 17), (17, 32))[self._is_mpeg1][self.channels - 1]
        self._stated = self._skipped = self._padding = 0
        self._start = start
        if self._read_summary(head, content.size - start):
            self._start += int(_borders(head, 0, self._like)[1])
        self._head = content.read_at(self._start, self._start + _SAMPLE_BYTES)
        # A Xing frame may differ from the rest, and one header alone may be chance.
        if len(_borders(self._head, 0, self._like)) < 4:
            raise Irregular

    def _read_summary(self, head: bytes, size: int) -> bool:
        """Takes from a Xing or VBRI frame what FFmpeg does, and says whether this is one."""
        tag = head[4 + self._side_bytes :].ljust(160, b"\0")
        if head[36:42] == b"VBRI\0\1":
            return True
        if not tag.startswith((b"Xing", b"Info")):
            return False
        fields, at = [], 8
        for bit, width in enumerate((4, 4, 100, 4)):
            width *= tag[7] >> bit & 1
            fields.append(int.from_bytes(tag[at : at + width]))
            at += width
        self._stated, stated_bytes = fields[:2]
        # FFmpeg takes a file that is a sixteenth longer than stated for several, and trims less.
        if not self._stated or 0 < stated_bytes * 33 < size * 32:
            raise Irregular
        if tag[at : at + 4] in (b"LAME", b"Lavf", b"Lavc"):
            delay, padding = divmod(int.from_bytes(tag[at + 21 : at + 24]), 4096)
            self._skipped, self._padding = delay + _DECODER_DELAY, max(padding - _DECODER_DELAY, 0)
        return True

    def _ends(self, count: int, end: int) -> None:
        """There are `count` frames, and the last ends at the byte `end`."""
        self._count = count
        if count > self._stated > 0:
            raise Irregular
        # An editor cuts between frames, and a broken download anywhere.
        rest = self._content.read_at(end, end + 3)
        if count < self._stated and end != self._content.size and rest not in (b"TAG", b"APE"):
            self._count, count = count - 1, self._stated
        length = count * self._frame_samples
        if self._stated:
            length = min(length, self._stated * self._frame_samples - self._padding)
        self.runs = [Run(self._rate, length - self._skipped)]

    def _frames(self, first: int, last: int) -> Borders:
        raise NotImplementedError

    def blocks(self, start: int, stop: int) -> Blocks:
        first = (start + self._skipped) // self._frame_samples
        last = -(-(stop + self._skipped) // self._frame_samples)
        if last > self._count:
            raise Unreadable(CUT_SHORT)
        first = max(first - _OVERLAP_FRAMES, 0)
        earliest = max(first - _RESERVOIR_FRAMES, 0)
        borders = self._frames(earliest, last)
        held = np.cumsum(np.diff(borders[: first - earliest + 1])[::-1] - 6 - self._side_bytes)
        reservoir = 511 if self._is_mpeg1 else 255
        first = max(first - 1 - int(np.searchsorted(held, reservoir)), earliest)

        decoder = av.CodecContext.create("mp3float", "r")
        decoder.thread_count = 1
        for frame in range(first, last, _PACKET_FRAMES):
            own = borders[frame - earliest :][: _PACKET_FRAMES + 1]
            try:
                frames = decoder.decode(av.Packet(self._content.read_at(int(own[0]), int(own[-1]))))
            except av.FFmpegError:
                raise Irregular from None
            if len(frames) != len(own) - 1:
                raise Irregular
            yield frame * self._frame_samples - self._skipped, block_of(frames)  # type: ignore[arg-type]


class Constant(_Mp3):
    """All frames that are met, at both ends and in the window, lie where one bit rate puts them."""

    def __init__(self, content: Content, start: int) -> None:
        super().__init__(content, start)
        code = self._head[2] >> 4
        # Silence at a variable rate is all frames of the lowest.
        if code == 1 and not self._stated:
            raise Irregular
        self._frame_bytes = _KBPS[self._is_mpeg1][code] * 125 * self._frame_samples / self._rate
        self._numbered(self._head, self._start)
        tail = max(content.size - _SAMPLE_BYTES, self._start)
        number, borders = self._numbered(content.read_at(tail, content.size), tail)
        if _first_chain(content.read_at(int(borders[-1]), content.size), self._like) is not None:
            raise Irregular
        count = number + len(borders) - 1
        if self._stated not in (0, count):
            raise Irregular
        self._ends(count, int(borders[-1]))

    def _numbered(self, stored: bytes, base: int) -> tuple[int, Borders]:
        """The first chain of frames in these bytes, and the number of its first."""
        if (borders := _first_chain(stored, self._like)) is None:
            raise Irregular
        places = borders + (base - self._start)
        number = round(int(places[0]) / self._frame_bytes)
        if np.abs(places - (number + np.arange(len(places))) * self._frame_bytes).max() > 1.5:
            raise Irregular
        return number, borders + base

    def _frames(self, first: int, last: int) -> Borders:
        start = self._start + max(int((first - 3) * self._frame_bytes) - 2, 0)
        stop = self._start + int((last + 3) * self._frame_bytes) + 2
        self._content.expect(start, stop)
        number, borders = self._numbered(self._content.read_at(start, stop), start)
        if number > first or number + len(borders) <= last:
            raise Irregular
        return borders[first - number : last - number + 1]


class Scanned(_Mp3):
    """Every header is read. Only one place is kept for each piece of the file."""

    def __init__(self, content: Content, start: int) -> None:
        super().__init__(content, start)
        self._marks: list[tuple[int, int]] = []  # A frame's number and its first byte.
        count, at = 0, self._start
        content.expect(at, content.size)
        while len(borders := self._piece(at)) > 1:
            self._marks.append((count, at))
            count, at = count + len(borders) - 1, int(borders[-1])
        if content.size - at > _MOST_JUNK_BYTES:
            raise Irregular
        # Sound of any kind that goes on after the break means damage, or files that were joined.
        if _first_chain(content.read_at(at, content.size)) is not None:
            raise Irregular
        self._ends(count, at)

    def _piece(self, at: int) -> Borders:
        return _borders(self._content.read_at(at, at + _SCAN_BYTES), 0, self._like) + at

    def _frames(self, first: int, last: int) -> Borders:
        low = bisect.bisect(self._marks, first, key=lambda it: it[0]) - 1
        marks = self._marks[low : bisect.bisect_left(self._marks, (last, 0))]
        self._content.expect(marks[0][1], marks[-1][1] + _SCAN_BYTES)
        pieces = [self._piece(at)[1:] for _, at in marks]
        borders = np.concatenate([np.array([marks[0][1]]), *pieces])
        return borders[first - marks[0][0] : last - marks[0][0] + 1]
