"""Decodes a file from its start: slow, and right for any file. Memory stays flat."""

from collections.abc import Iterator, Sequence
from typing import Any

import av
from av import AudioFrame, AudioStream
from numpy.typing import NDArray

from feedline._media import limits
from feedline._media.audio_headers import TAGS, id3_size
from feedline._media.audio_stream import Losses, audio_stream, full_length, packets
from feedline._media.audio_track import CUT_SHORT, Blocks, Run, block_of, check, numbered
from feedline._media.container import format_of
from feedline._media.content import Content, Unreadable

# Recordings of these often start or end within a frame, or have junk at an end.
_RAGGED = ("mp3", "aac", "ac3", "eac3", "mpegts", "mpeg", "avi", "flv", "wav")
_BLOCK_SAMPLES = 1 << 16
_KEPT_BYTES = 16 << 20
_MOST_RUNS = 1024
_FALSE_FRAME_BYTES = 4096
_HARMED_SAMPLES = 4096


class _Decoding:
    """One pass over the stream. What it has learnt so far is in its attributes."""

    def __init__(self, content: Content, stream: AudioStream, mono: bool) -> None:
        self._content, self._stream, self._mono = content, stream, mono
        self.runs: list[Run] = []
        self.length = 0
        self.layout: av.AudioLayout | None = None
        self.damage: list[int] = []  # The samples before which something is lost.

    def blocks(self) -> Iterator[NDArray[Any]]:
        held: list[AudioFrame] = []
        kind, count = None, 0
        for frame in self._frames():
            own = frame.sample_rate, frame.format.name, frame.layout.nb_channels
            if held and (own != kind or count >= _BLOCK_SAMPLES):
                yield self._block(held, count)
                held, count = [], 0
            held.append(frame)
            kind = own
            count += frame.samples
            self.length += frame.samples
        if held:
            yield self._block(held, count)

    def _block(self, frames: list[AudioFrame], count: int) -> NDArray[Any]:
        rate, layout = frames[0].sample_rate, frames[0].layout
        check(rate, layout.nb_channels)
        if self.runs and self.runs[-1].rate == rate:
            count += self.runs.pop().length
        self.runs.append(Run(rate, count))
        if len(self.runs) > _MOST_RUNS:
            raise Unreadable(f"its sample rate changes more than {_MOST_RUNS:,} times")
        self.layout = self.layout or layout
        if not self._mono and layout.nb_channels != self.layout.nb_channels:
            mixer = av.AudioResampler("fltp", self.layout, threads=1)
            frames = [it for frame in [*frames, None] for it in mixer.resample(frame)]
        return block_of(frames)

    def _frames(self) -> Iterator[AudioFrame]:
        decoder, losses = self._stream.codec_context, Losses(self._content, self._stream)
        format, tag_end = format_of(self._stream.container), 0
        for packet in packets(self._stream):
            if losses.precede(packet):
                self._mark()
            # Files that were joined have tags between them, in which FFmpeg finds false frames.
            if format == "mp3" and (head := bytes(packet)).startswith(TAGS):
                at = max(head.find(b"ID3"), 0)
                tag_end = (packet.pos or 0) + at + id3_size(head[at:]) + _FALSE_FRAME_BYTES
            try:
                frames = decoder.decode(packet)
            except av.error.MemoryError:
                raise
            except av.FFmpegError:
                if (packet.pos or 0) >= tag_end:
                    self._mark()
                continue
            if packet.is_corrupt and format == "mpegts":
                self._mark()
            yield from frames
        yield from decoder.decode(None)

    def _mark(self) -> None:
        if self.damage[-1:] != [self.length]:
            self.damage.append(self.length)


class InOrder:
    """One pass finds the length. A second is needed if the samples were too many to keep."""

    def __init__(self, content: Content, stream: AudioStream, is_whole: bool, mono: bool) -> None:
        self._content, self._mono = content, mono
        decoding = _Decoding(content, stream, mono)
        kept, size = [], 0
        for block in decoding.blocks():
            size += block.nbytes
            kept.append(block)
            if size > _KEPT_BYTES:
                kept.clear()
            if is_whole and decoding.length * (1 if mono else len(block)) > limits.MOST_SAMPLES:
                raise Unreadable(
                    f"it has more than {limits.MOST_SAMPLES:,} samples, the limit for one read; "
                    "ask for a window with seconds="
                )
        self._kept, self._length = kept, decoding.length
        self.channels = decoding.layout.nb_channels if decoding.layout else 0
        self._damage = decoding.damage
        if not self._length and self._damage:
            raise Unreadable("it is damaged: none of its sound can be decoded")
        if format_of(stream.container) in _RAGGED:
            self._damage = [it for it in self._damage if 0 < it < self._length]
        runs = decoding.runs
        if runs and (lost := full_length(content, stream, self._length) - self._length):
            runs[-1] = Run(runs[-1].rate, runs[-1].length + lost)
        self.runs: Sequence[Run] = runs

    def blocks(self, start: int, stop: int) -> Blocks:
        if stop > self._length:
            raise Unreadable(CUT_SHORT)
        # A frame leans on those before it, so the harm lasts a while.
        if harmed := [it for it in self._damage if start - _HARMED_SAMPLES <= it <= stop]:
            raise Unreadable(f"it is damaged near sample {harmed[0]:,}")
        if self._kept:
            yield from numbered(0, self._kept)
            return
        with audio_stream(self._content) as stream:
            yield from numbered(0, _Decoding(self._content, stream, self._mono).blocks())
