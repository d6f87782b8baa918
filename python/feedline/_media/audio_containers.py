"""How the place of a packet is known, for each kind of container."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import av
from av import AudioStream, Packet

from feedline._media.audio_packets import END_PACKETS, SETTLING_SECONDS, Packets, Placed
from feedline._media.audio_stream import Losses, audio_stream, container_of, packets
from feedline._media.audio_track import Blocks, Irregular
from feedline._media.container import format_of

_LOSSLESS = ("flac", "alac")
_PLAIN_FORMATS = ("wav", "w64", "aiff", "au", "caf", "nistsphere")
_BLOCK_CODECS = ("adpcm_ima_wav", "adpcm_ms")
_COUNTED_CODECS = ("aac", "mp2", "mp3float", "opus")
# AAC may replace bands with noise, which repeats only if decoding starts at the beginning.
_SHORT_AAC_SECONDS = 30
_GUESSED_PAGES = 2
_LAST_PAGES_BYTES = 256 << 10
_FIRST_PAGE = b"OggS\0\2"  # Of a stream.
_OPUS_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4


def ways_for(stream: AudioStream, seconds: float) -> list[type[Packets]]:
    """The quickest first. None is needed for a file that is little longer than the window."""
    decoder, format = stream.codec_context, format_of(stream.container)
    codec, duration = decoder.name, container_of(stream).duration
    if not decoder.sample_rate or not decoder.channels:
        return []
    if format in _PLAIN_FORMATS and (codec.startswith("pcm_") or codec in _BLOCK_CODECS):
        return [_Blocks]
    short = max(1.5 * seconds + 2, _SHORT_AAC_SECONDS if codec == "aac" else 0)
    # The other profiles of AAC have state that never settles.
    if (duration and duration < short * av.time_base) or (
        codec == "aac" and decoder.profile != "LC"
    ):
        return []
    ways: list[type[Packets]] = []
    if format in ("mov", "ogg") and (codec in SETTLING_SECONDS or codec in _LOSSLESS):
        ways.append(_Indexed if format == "mov" else _Paged)
    return [*ways, _Counted] if codec in _COUNTED_CODECS else ways


class _Timed(Packets):
    """The packets' times count samples."""

    def _place(self, packet: Packet[Any]) -> int:
        if packet.pts is None or self._stream.time_base.denominator != self._rate:
            raise Irregular
        return packet.pts

    def _time(self, place: int) -> int:
        return place

    def _placed_head(self) -> Iterable[Placed]:
        return [(self._place(it), it) for it in self._head]

    def _sought(self, place: int) -> Generator[Placed, None, None]:
        try:
            container_of(self._stream).seek(self._time(place), stream=self._stream)
            for packet in packets(self._stream):
                yield self._place(packet), packet
        except av.FFmpegError:
            raise Irregular from None


class _Paged(_Timed):
    """Ogg's pages say how many samples precede them."""

    def _read_head(self, stored: Iterator[Packet[Any]]) -> list[Packet[Any]]:
        """The first page's times are guesses, which are wrong in a file that was cut by copying."""
        head, pages = [], set()
        for packet in stored:
            head.append(packet)
            pages.add(packet.pos)
            if len(pages) > _GUESSED_PAGES and len(head) > END_PACKETS:
                return head
        raise Irregular

    def _from(self, place: int) -> Generator[Placed, None, None]:
        # A seek may land a packet late, and the first times after it are guesses.
        return self._sought(max(place - self._rate, 0))

    def _tail(self) -> Sequence[Placed]:
        stream, content = self._stream, self._content
        end = (stream.start_time or 0) + (stream.duration or 0)
        tail = collections.deque(self._sought(end - 2 * self._rate), END_PACKETS)
        # Files that were joined each count from 0, and after a seek FFmpeg stops at a joint.
        if not tail or (at := tail[-1][1].pos) is None or content.size - at > _LAST_PAGES_BYTES:
            raise Irregular
        first, rest = self._head[0].pos or 0, content.read_at(at, content.size)
        if rest[14:18] != content.read_at(first + 14, first + 18) or _FIRST_PAGE in rest:
            raise Irregular
        return tail


class _Indexed(_Timed):
    """MP4 lists its packets. Their times serve if each is that of its number in the list."""

    def _place(self, packet: Packet[Any]) -> int:
        place = super()._place(packet)
        if (place - (self._head[0].pts or 0)) % (self._head[1].duration or 1):
            raise Irregular
        return place

    def _tail(self) -> Sequence[Placed]:
        entries, step = self._stream.index_entries, self._head[1].duration or 0
        # A file in fragments states no count, and FFmpeg may have listed only some.
        if not self._stream.frames or len(entries) <= END_PACKETS:
            raise Irregular
        if entries[-1].timestamp - entries[0].timestamp != (len(entries) - 1) * step:
            raise Irregular
        return list(self._sought(entries[-END_PACKETS].timestamp))

    def _from(self, place: int) -> Generator[Placed, None, None]:
        entries, step = self._stream.index_entries, self._head[1].duration or 0
        number = entries.search_timestamp(place)
        if number < 0 or entries[number].timestamp - entries[0].timestamp != number * step:
            raise Irregular
        return self._sought(place)


class _Blocks(_Timed):
    """In WAV and its kin, equal blocks of bytes hold equal numbers of samples."""

    def _placed_head(self) -> Iterable[Placed]:
        first = self._head[0]
        self._start, self._bytes = first.pos or 0, first.size
        self._samples = self._drained([first])
        if not self._samples:
            raise Irregular
        return super()._placed_head()

    def _place(self, packet: Packet[Any]) -> int:
        place, rest = divmod(((packet.pos or 0) - self._start) * self._samples, self._bytes)
        if rest:
            raise Irregular
        return place

    def _time(self, place: int) -> int:
        # FFmpeg seeks by the header's rate of bytes, which is rounded or wrong for ADPCM.
        bits = (place * self._bytes // self._samples) * 8
        return bits * self._rate // max(self._stream.codec_context.bit_rate or 0, 1)

    def _tail(self) -> Sequence[Placed]:
        end = (self._content.size - self._start) * self._samples // self._bytes
        end = min(end, self._stream.duration or end)
        return collections.deque(self._sought(max(end - 3 * self._samples, 0)), 2)

    def _from(self, place: int) -> Generator[Placed, None, None]:
        return self._sought(max(place - self._samples, 0))

    def blocks(self, start: int, stop: int) -> Blocks:
        low, high = (self._start + it * self._bytes // self._samples for it in (start, stop))
        self._content.expect(low - 3 * self._bytes, high)
        return super().blocks(start, stop)


class _Counted(Packets):
    """Every packet is read, and its first bytes say how many samples it holds."""

    def _placed_head(self) -> Iterable[Placed]:
        self._kind = self._kind_of(self._head[0])
        return self._counted(self._head)

    def _kind_of(self, packet: Packet[Any]) -> object:
        """What must not change: a header's version, rate and channels."""
        head = bytes(memoryview(packet)[:4]).ljust(4)
        if self._codec != "aac":
            return head[0], head[1] & 0xFE, head[2] & 12, head[3] >= 0xC0
        is_adts = head[0] == 255 and head[1] & 0xF6 == 0xF0
        return (head[2] & 0xFD, head[3] >> 6) if is_adts else None

    def _counted(self, some: Iterable[Packet[Any]]) -> Iterator[Placed]:
        place = 0
        for packet in some:
            yield place, packet
            if self._codec == "opus":
                head = memoryview(packet)
                count = (1, 2, 2, head[1] & 63 if len(head) > 1 else 0)[head[0] & 3]
                place += count * _OPUS_SAMPLES[head[0] >> 3]
            elif self._kind_of(packet) == self._kind:
                place += self._frame_samples
            else:
                raise Irregular

    def _tail(self) -> Sequence[Placed]:
        self._content.expect(0, self._content.size)
        losses = Losses(self._content, self._stream)
        tail: collections.deque[Placed] = collections.deque(maxlen=END_PACKETS)
        trimmed = None  # The place of the first packet past the head that is not kept whole.
        for place, packet in self._counted(itertools.chain(self._head, packets(self._stream))):
            if losses.precede(packet) or packet.is_corrupt or packet.has_sidedata("new_extradata"):
                raise Irregular
            is_trimmed = packet.is_discard or packet.has_sidedata("skip_samples")
            if is_trimmed and trimmed is None and place >= self._head_end:
                trimmed = place
            tail.append((place, packet))
        if trimmed is not None and trimmed < tail[0][0]:
            raise Irregular
        return tail

    def _from(self, place: int) -> Generator[Placed, None, None]:
        with audio_stream(self._content) as stream:
            yield from self._counted(packets(stream))
