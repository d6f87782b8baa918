"""A file's audio stream as FFmpeg gives it, and the signs that some of it is lost."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from av import AudioStream, Packet
from av.container import InputContainer

from feedline._media.audio_headers import TAGS, missing_bytes
from feedline._media.container import format_of, is_cut_mp4, keep_only, opened
from feedline._media.content import Content, Unreadable

# A damaged frame of these is found by its CRC. Encoders of MP3 have written wrong ones.
_CHECKED = ("flac", "ac3", "eac3", "wavpack", "tta")
# FFmpeg would search seconds of a WAV file for a compressed stream, which shows at once.
_BRIEF_PROBE = {"max_probe_packets": "1", "analyzeduration": "1"}
_LOST_SECONDS = 0.015
_MOST_LOST_SAMPLES = 2**36  # More would overflow the resampler's arithmetic.
_FRAMING_BYTES = 512


@contextlib.contextmanager
def audio_stream(content: Content) -> Iterator[AudioStream]:
    is_wav = content.read_at(8, 12) == b"WAVE"
    with opened(content, _BRIEF_PROBE if is_wav else None) as container:
        stream = container.streams.best("audio")
        if not isinstance(stream, AudioStream):
            if container.streams.audio:
                raise Unreadable("its audio is damaged, or of a kind that FFmpeg cannot decode")
            raise Unreadable("it has no audio stream")
        keep_only(stream)
        decoder = stream.codec_context
        if decoder is None:
            raise Unreadable("its audio is of a kind that FFmpeg cannot decode")
        decoder.thread_count = 1
        if decoder.name in _CHECKED:
            decoder.options = {"err_detect": "crccheck+explode"}
        yield stream


def container_of(stream: AudioStream) -> InputContainer:
    assert isinstance(stream.container, InputContainer)
    return stream.container


def packets(stream: AudioStream) -> Iterator[Packet[Any]]:
    """Those that hold something, from where the container stands."""
    try:
        for packet in container_of(stream).demux(stream):
            if packet.size:
                yield packet
    except IndexError:
        # PyAV raises it at the end, if a stream has appeared since the file was opened.
        return


def full_length(content: Content, stream: AudioStream, length: int) -> int:
    """About how many samples a file had before it was cut short, or else `length`."""
    if is_cut_mp4(content, stream):
        rate = stream.codec_context.sample_rate
        full = max(int((stream.duration or 0) * float(stream.time_base) * rate), length + 1)
    else:
        full = length - (-length * missing_bytes(content) // content.size)
    return min(full, length + _MOST_LOST_SAMPLES)


class Losses:
    """Some demuxers pass over damage in silence. It shows as bytes that are in no packet."""

    def __init__(self, content: Content, stream: AudioStream) -> None:
        self._content, self._format = content, format_of(stream.container)
        # Beside a video, such bytes are the video's, and a gap in time may be the recorder's.
        is_alone = len(stream.container.streams) == 1
        self._has_times = self._format == "flac" or (
            is_alone and self._format in ("ogg", "matroska")
        )
        self._gap = _LOST_SECONDS / float(stream.time_base)
        self._at = self._end = self._longest = 0
        self._time: int | None = None
        self._has_unused = False

    def precede(self, packet: Packet[Any]) -> bool:
        """Each packet must be shown, in order."""
        if not self._has_times and self._format != "aac":
            return False
        at, time, before = packet.pos or self._at, packet.pts, self._time
        is_first = not self._end
        unused = at - self._end if at != self._at and not is_first else 0
        # The packets of a page share its position, and any of them may show the gap in time.
        if at != self._at:
            self._has_unused = unused > _FRAMING_BYTES
        self._end = (self._end if at == self._at else at) + packet.size
        self._at, self._time = at, time
        self._longest = max(self._longest, packet.duration or 0)
        if self._format == "aac":
            return unused > 0 and not self._content.read_at(at - unused, at).startswith(TAGS)
        if time is None or before is None:
            return self._format == "flac" and not is_first
        has_gap = time - before > self._longest + self._gap
        return has_gap and (self._format == "flac" or self._has_unused)
