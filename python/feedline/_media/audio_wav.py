"""Takes the samples of an ordinary WAV file as they are stored. Any other is left to FFmpeg.

FFmpeg would take longer to open the file than this takes to read a window of it.
"""

import re
import struct
from collections.abc import Sequence

import numpy as np

from feedline._media.audio_track import Blocks, Irregular, Run
from feedline._media.content import Content

_FORMAT = struct.Struct("<HHIIHH")
_EXTENSION = struct.Struct("<HHIH14s")
_EXTENSIBLE = 0xFFFE
_GUID_END = bytes.fromhex("000000001000800000aa00389b71")
# By the format's tag and its bits.
_TYPES = {
    (1, 8): "u1",
    (1, 16): "<i2",
    (1, 24): "<i4",
    (1, 32): "<i4",
    (3, 32): "<f4",
    (3, 64): "<f8",
}
_MOST_CHUNKS = 64
_BLOCK_BYTES = 256 << 10
# Discs hold compressed surround sound as 16-bit stereo. These start S/PDIF's and DTS's frames.
_SYNC_WORDS = list(map(bytes.fromhex, ["72f81f4e", "fe7f0180", "7ffe8001", "ff1f00e8", "1fffe800"]))
_SYNC_SEARCH_BYTES = 64 << 10
_FIRST_FRAME = re.compile(rb"\x0b\x77|\x77\x0b|\xff[\xe0-\xfe]")  # Of AC-3, MP3 or AAC.


class Wav:
    def __init__(self, content: Content) -> None:
        self._content = content
        form, data = _format_and_data(content)
        if len(form) not in (16, 18, 40):
            raise Irregular
        stored = content.read_at(form.start, form.stop)
        tag, self.channels, rate, _, self._step, bits = _FORMAT.unpack_from(stored)
        if len(form) == 40:
            is_extensible = tag == _EXTENSIBLE
            *sizes, _, tag, guid_end = _EXTENSION.unpack_from(stored, _FORMAT.size)
            if not is_extensible or sizes != [22, bits] or guid_end != _GUID_END:
                raise Irregular
        if (tag, bits) not in _TYPES or not 0 < self._step == self.channels * bits // 8:
            raise Irregular
        if bits == 16 and _may_be_compressed(content, data.start, self.channels):
            raise Irregular
        self._type, self._start = np.dtype(_TYPES[tag, bits]), data.start
        self.runs: Sequence[Run] = [Run(rate, len(data) // self._step)]

    def blocks(self, start: int, stop: int) -> Blocks:
        step, width = self._step, self._step // self.channels
        # A sample of 24 bits is read with the byte before it, which is then cleared.
        spare = self._type.itemsize - width
        self._content.expect(self._start + start * step - spare, self._start + stop * step)
        for first in range(start, stop, most := _BLOCK_BYTES // step):
            at, count = self._start + first * step, min(most, stop - first)
            stored = self._content.read_at(at - spare, at + count * step)
            if len(stored) < count * step + spare:
                raise Irregular
            block = np.ndarray((count, self.channels), self._type, stored, 0, (step, width))
            yield first, (block & -256 if spare else block).T


def _may_be_compressed(content: Content, start: int, channels: int) -> bool:
    head = content.read_at(start, start + (_SYNC_SEARCH_BYTES if channels == 2 else 2))
    return bool(_FIRST_FRAME.match(head)) or any(it in head for it in _SYNC_WORDS)


def _format_and_data(content: Content) -> tuple[range, range]:
    """Where those chunks' bytes are. Each must come once, and the chunks must fill the file."""
    found, at = [], 12
    for _ in range(_MOST_CHUNKS):
        header = content.read_at(at, at + 8)
        size = int.from_bytes(header[4:], "little")
        if header[:4] in (b"fmt ", b"data"):
            found.append((header[:4], range(at + 8, at + 8 + size)))
        end = at + 8 + size
        if (at := end + size % 2) >= content.size:
            if end > content.size or [name for name, _ in found] != [b"fmt ", b"data"]:
                break
            return found[0][1], found[1][1]
    raise Irregular
