"""Decodes only the packets round a window, in containers where each one's place can be known.

A place is a count of samples before any are trimmed. What FFmpeg trims is learnt by decoding both
ends. Times are used only where they count samples: Matroska's milliseconds do not.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import av
from av import AudioFrame, AudioStream, Packet

from feedline._media.audio_stream import (
    Losses,
    audio_stream,
    full_length,
    packets,
)
from feedline._media.audio_track import CUT_SHORT, Blocks, Irregular, Run, block_of, check
from feedline._media.content import Content, Unreadable

Placed: TypeAlias = "tuple[int, Packet[Any]]"

# How long a decoder that starts anywhere takes to agree with one that has heard everything.
SETTLING_SECONDS = {"aac": 0.05, "mp2": 0.05, "mp3float": 0.5, "opus": 1.0, "vorbis": 0.2}
_OPUS_LAG = 128  # FFmpeg's resampler for speech frames holds back fewer samples.
END_PACKETS = 8
_BLOCK_SAMPLES = 1 << 15


class Packets:
    def __init__(self, content: Content, stream: AudioStream) -> None:
        self._content, self._stream = content, stream
        decoder = stream.codec_context
        self._codec, self._rate, self.channels = decoder.name, decoder.sample_rate, decoder.channels
        check(self._rate, self.channels)
        self._settling = 0
        if self._codec in SETTLING_SECONDS:
            self._settling = max(int(SETTLING_SECONDS[self._codec] * self._rate), 4096)
        self._frame_samples = decoder.frame_size
        self._head = self._read_head(packets(stream))
        if len(self._head) <= END_PACKETS:
            raise Irregular
        head = list(self._placed_head())
        # The place of the first sample that is kept.
        self._origin = head[-1][0] - self._drained(it for _, it in head[:-1])
        if self._origin >= head[-1][0]:
            raise Irregular
        self._head_end = head[-1][0]
        tail = self._tail()
        if len(tail) < 2:
            raise Irregular
        first = tail[self._codec == "vorbis"][0]
        self._length = first + self._drained(it for _, it in tail) - self._origin
        self.runs: Sequence[Run] = [Run(self._rate, full_length(content, stream, self._length))]

    def _read_head(self, stored: Iterator[Packet[Any]]) -> list[Packet[Any]]:
        """The first few packets. The place of the last must be sure."""
        return list(itertools.islice(stored, END_PACKETS + 1))

    def _placed_head(self) -> Iterable[Placed]:
        raise NotImplementedError

    def _tail(self) -> Sequence[Placed]:
        """The last few packets."""
        raise NotImplementedError

    def _from(self, place: int) -> Generator[Placed, None, None]:
        """The packets from one that starts at this place or before it."""
        raise NotImplementedError

    def _decode(self, packet: Packet[Any] | None, stream: AudioStream) -> list[AudioFrame]:
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError:
            raise Irregular from None
        for frame in frames:
            if frame.sample_rate != self._rate or frame.layout.nb_channels != self.channels:
                raise Irregular
        return frames

    def _drained(self, some: Iterable[Packet[Any]]) -> int:
        frames = [it for packet in [*some, None] for it in self._decode(packet, self._stream)]
        self._stream.codec_context.flush_buffers()
        return sum(it.samples for it in frames)

    def blocks(self, start: int, stop: int) -> Blocks:
        if stop > self._length:
            raise Unreadable(CUT_SHORT)
        place = self._origin + start - self._settling
        if place <= self._head_end:
            with audio_stream(self._content) as stream:
                yield from self._decoded(((None, it) for it in packets(stream)), 0, stop, stream)
            return
        with contextlib.closing(self._from(place)) as placed:
            yield from self._near(placed, place, stop)

    def _near(self, placed: Iterator[Placed], place: int, stop: int) -> Blocks:
        near: list[Placed] = []
        for it in placed:
            near = [*near[-1:], it]
            if it[0] > place:
                break
        if not near or near[0][0] > place:
            raise Irregular
        # Vorbis's first packet gives no samples.
        first = near[-1 if self._codec == "vorbis" else 0][0] - self._origin
        yield from self._decoded(itertools.chain(near, placed), first, stop, self._stream)

    def _decoded(
        self,
        placed: Iterable[tuple[int | None, Packet[Any]]],
        first: int,
        stop: int,
        stream: AudioStream,
    ) -> Blocks:
        held: list[AudioFrame] = []
        done, losses = first, Losses(self._content, stream)
        lag = _OPUS_LAG if self._codec == "opus" else 0
        for number, (place, packet) in enumerate(placed):
            is_astray = number and place is not None and abs(place - self._origin - done) > lag
            if is_astray or losses.precede(packet):
                raise Irregular
            frames = self._decode(packet, stream)
            held += frames
            done += sum(it.samples for it in frames)
            if done >= stop:
                break
            if done - first >= _BLOCK_SAMPLES:
                yield first, block_of(held)
                held, first = [], done
        else:
            held += self._decode(None, stream)
        if held:
            yield first, block_of(held)
