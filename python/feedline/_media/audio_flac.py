"""Finds a FLAC file's samples by the numbers in its frames' headers.

miniaudio's decoder then takes that run of frames, and checks each by its CRC. It is a fifth quicker
than FFmpeg's, whose demuxer adds half as much again.
"""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from miniaudio import ffi, lib
from numpy.typing import NDArray

from feedline._media.audio_headers import before_last_tags
from feedline._media.audio_track import CUT_SHORT, Blocks, Irregular, Run
from feedline._media.content import Content, Unreadable

_HEADER_BYTES = 16
_SEARCH_BYTES = 8 << 10
_TAIL_BYTES = 64 << 10
_MOST_FRAME_BYTES = 4 << 20
_MOST_BLOCKS = 1024
_MOST_PROBES = 64
# Short runs reuse their memory. Pages that are new cost a fifth as much as decoding.
_RUN_SAMPLES = 3 << 15  # Of all channels.
_RUN_BYTES = 128 << 10
_MOST_RUN_SAMPLES = 1 << 25
_LENGTH_BITS = 2**36 - 1
_SEEK_TABLE = 3
_SEEK_POINT = np.dtype([("sample", ">u8"), ("at", ">u8"), ("length", ">u2")])
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << n for n in range(8)))


def _crc_of(byte: int) -> int:
    for _ in range(8):
        byte = byte << 1 ^ (0x107 if byte & 128 else 0)
    return byte


_CRC = [_crc_of(byte) for byte in range(256)]


class _Frame(NamedTuple):
    sample: int
    at: int
    length: int


class Flac:
    def __init__(self, content: Content, start: int) -> None:
        self._content = content
        info = content.read_at(start + 8, start + 42)
        at = self._read_blocks(start + 4)
        self._like = content.read_at(at, at + _HEADER_BYTES)
        if len(info) < 34 or self._like[:2] not in (b"\xff\xf8", b"\xff\xf9"):
            raise Irregular
        packed = int.from_bytes(info[10:18])
        rate, self.channels, stated = packed >> 44, (packed >> 41 & 7) + 1, packed & _LENGTH_BITS
        self._span = 0  # About how many bytes the window takes.
        self._block_size = int.from_bytes(info[2:4])
        first = self._frame(self._like, at)
        if not first or first.sample:
            raise Irregular
        self._bits = (packed >> 36 & 31) + 1
        if self._bits > 24:
            raise Irregular
        # With it a run of frames is a file, of a length that is not stated.
        self._header = b"fLaC\x80\0\0\x22" + info[:10] + (packed & ~_LENGTH_BITS).to_bytes(8)
        self._header += bytes(16)

        content.expect(content.size - _TAIL_BYTES, content.size)
        content.read_at(content.size - _TAIL_BYTES, content.size - _TAIL_BYTES + 1)
        end = before_last_tags(content)
        last = self._last_before(end, first)
        length = last.sample + last.length
        # The frames that are known, in order. The last stands for the end of the sound.
        self._known = [first, *([last] if last != first else []), _Frame(length, end, 0)]
        if length != stated:
            try:
                self._decode(last, self._known[-1])
            except Irregular:
                if length > stated:
                    raise
                self._known[-2:] = [last._replace(length=0)]
                length = stated
            else:
                # An editor that copies frames leaves the old length, as does joining files.
                if stated:
                    raise Irregular
        self.runs: Sequence[Run] = [Run(rate, length)]

    def blocks(self, start: int, stop: int) -> Blocks:
        end = self._known[-1]
        if stop > end.sample:
            raise Unreadable(CUT_SHORT)
        self._span = (stop - start) * (end.at - self._known[0].at) // end.sample
        low = self._around(start)[0]
        last = self._around(stop - 1)[1]
        self._content.expect(low.at, last.at)
        step = 1 + (last.at - low.at) * _RUN_SAMPLES // self.channels // (last.sample - low.sample)
        while low != last:
            high = next(self._frames(low.at + min(step, _RUN_BYTES), last.at), last)
            yield low.sample, self._decode(low, high)
            low = high

    def _read_blocks(self, at: int) -> int:
        self._table = np.zeros(0, _SEEK_POINT)
        for _ in range(_MOST_BLOCKS):
            header = self._content.read_at(at, at + 4).ljust(4, b"\xff")
            size = int.from_bytes(header[1:])
            if header[0] & 127 == _SEEK_TABLE:
                stored = self._content.read_at(at + 4, at + 4 + size)
                self._table = np.frombuffer(stored, _SEEK_POINT, len(stored) // 18)
            at += 4 + size
            if header[0] & 128:
                return at
        raise Irregular

    def _frame(self, header: bytes, at: int) -> _Frame | None:
        """Chance bytes pass for a header about once in 10 GB, and then fail to decode."""
        header, like = header.ljust(_HEADER_BYTES, b"\0"), self._like.ljust(4, b"\0")
        size_code, rate_code, layout = header[2] >> 4, header[2] & 15, header[3] >> 4
        if rate_code != like[2] & 15 or (header[3] ^ like[3]) & 15 or not size_code:
            return None
        ones = 8 - (header[4] ^ 255).bit_length()
        if layout > 10 or (2 if layout > 7 else layout + 1) != self.channels or ones in (1, 8):
            return None
        number, end = header[4] & 127 >> ones, 4 + max(ones, 1)
        for byte in header[5:end]:
            if byte >> 6 != 2:
                return None
            number = number << 6 | byte & 63
        length = _BLOCK_SIZES[size_code]
        if not length:
            length = int.from_bytes(header[end : end + size_code - 5]) + 1
            end += size_code - 5
        crc = 0
        for byte in header[: end + 1 + {12: 1, 13: 2, 14: 2}.get(rate_code, 0)]:
            crc = _CRC[crc ^ byte]
        sample = number if header[1] & 1 else number * self._block_size
        return None if crc else _Frame(sample, at, length)

    def _frames(self, start: int, stop: int) -> Iterator[_Frame]:
        """Those that start in this range of bytes."""
        for base in range(start, stop, _SEARCH_BYTES):
            size = min(_SEARCH_BYTES, stop - base)
            stored, at = self._content.read_at(base, base + size + _HEADER_BYTES), -1
            while (at := stored.find(self._like[:2], at + 1, size + 1)) >= 0:
                if frame := self._frame(stored[at : at + _HEADER_BYTES], base + at):
                    yield frame

    def _last_before(self, end: int, first: _Frame) -> _Frame:
        for stop in range(end, max(first.at, end - _MOST_FRAME_BYTES), -_SEARCH_BYTES):
            if found := list(self._frames(max(stop - _SEARCH_BYTES, first.at), stop)):
                if found[-1] != first and found[-1].sample < first.length:
                    break
                return found[-1]
        raise Irregular

    def _around(self, sample: int) -> tuple[_Frame, _Frame]:
        """The frame that holds the sample, and the next."""
        for probe in range(_MOST_PROBES):
            place = bisect.bisect(self._known, sample, key=lambda it: it.sample)
            low, high = self._known[place - 1 : place + 1]
            if low.sample + low.length == high.sample:
                return low, high
            guess = self._guess(sample, low, high, probe)
            slack = self._span // 4 + _TAIL_BYTES
            self._content.expect(guess - slack, guess + self._span + slack)
            if self._content.is_remote and not probe:
                early = max(guess - slack, low.at)
                self._content.read_at(early, early + 1)
            stop = min(high.at, guess + _MOST_FRAME_BYTES)
            found = next(self._frames(guess, stop), None) or self._last_before(guess, low)
            if not low.sample + low.length <= found.sample <= high.sample - found.length:
                break
            self._known.insert(place, found)
        raise Irregular

    def _guess(self, sample: int, low: _Frame, high: _Frame, probe: int) -> int:
        """A byte a little before the frame that is wanted. It only ever decides the cost."""
        if sample < low.sample + low.length:
            return low.at + 1
        if probe > 6 and probe % 2:
            return (low.at + high.at + 1) // 2
        sample = sample - low.length
        left, right = low[:2], high[:2]
        if not probe and len(self._table):
            place = int(np.searchsorted(self._table["sample"], sample, "right"))
            for own, at, _ in self._table[max(place - 1, 0) : place + 1].tolist():
                if left[0] < own <= sample:
                    left = own, self._known[0].at + at
                elif sample < own < right[0]:
                    right = own, self._known[0].at + at
        guess = left[1] + (right[1] - left[1]) * (sample - left[0]) // (right[0] - left[0])
        return min(max(guess, low.at + 1), high.at - 1)

    def _decode(self, low: _Frame, high: _Frame) -> NDArray[Any]:
        """The decoder passes over a damaged frame, so the count shows it."""
        length = high.sample - low.sample
        if not 0 < high.at - low.at <= 4 * _MOST_FRAME_BYTES:
            raise Irregular
        if not 0 < length * self.channels <= _MOST_RUN_SAMPLES:
            raise Irregular
        stored = self._header + self._content.read_at(low.at, high.at)
        is_wide = self._bits > 16
        samples = np.empty((length + 1, self.channels), np.int32 if is_wide else np.int16)
        read = lib.ma_dr_flac_read_pcm_frames_s32 if is_wide else lib.ma_dr_flac_read_pcm_frames_s16
        target = ffi.from_buffer("ma_dr_flac_int32[]" if is_wide else "ma_dr_flac_int16[]", samples)
        if not (decoder := lib.ma_dr_flac_open_memory(stored, len(stored), ffi.NULL)):
            raise Irregular
        try:
            if read(decoder, length + 1, target) != length:
                raise Irregular
        finally:
            lib.ma_dr_flac_close(decoder)
        return samples[:length].T
