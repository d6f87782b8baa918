"""Decodes runs of packets, each from a key frame, and paints the frames that are wanted."""

import contextlib
import math
from collections.abc import Iterable, Sequence

import av

from feedline._media import video_hevc
from feedline._media.content import Unreadable
from feedline._media.video_painting import Painter
from feedline._media.video_track import (
    DAMAGED,
    Packet,
    Track,
    Unpredictable,
    is_damaged,
    shown_copy,
)

# Their first packet may say what no later one repeats: parameters, or which encoder's bugs to mind.
_PRIMED = ("h264", "hevc", "mpeg4")
_INTERLACED = range(2, 6)  # Of FFmpeg's field orders.


class Decoding:
    def __init__(self, track: Track, painter: Painter, first: Packet) -> None:
        self._track, self._painter, self._first = track, painter, first
        self._slots: dict[float, list[int]] = {}  # By time, for the frames still to come.
        self._key_time: float | None = None  # That of the run's first packet.
        self._is_sound = False  # Whether the decoder has agreed that a run can start there.
        self._hidden: set[int | None] = set()  # The run's times that an edit list cuts off.
        self._shown = -math.inf
        self._noticed = -math.inf
        self._is_reordered = False
        self._painted = (-math.inf, 0)  # The last wanted frame's time and slot.
        self._can_skip = _skips_exactly(track.decoder)
        self._has_fields = track.decoder.field_order in _INTERLACED

    def want(self, time: float, slot: int) -> None:
        if time == self._painted[0]:
            self._painter.repeat(self._painted[1], [slot])
        else:
            self._slots.setdefault(time, []).append(slot)

    def wants(self, packet: Packet) -> bool:
        return packet.pts in self._slots and not packet.is_discard

    def notice(self, packet: Packet) -> None:
        """Is told of each packet as it is read."""
        time = packet.pts or 0
        self._is_reordered |= time < self._noticed
        self._noticed = time

    def needed(self, packets: Sequence[Packet]) -> int:
        """How many of them lead up to wanted frames."""
        return max((at for at, it in enumerate(packets, 1) if self.wants(it)), default=0)

    def send(self, packet: Packet) -> None:
        decoder = self._track.decoder
        if self._key_time is None:
            self._begin(packet)
        elif decoder.name == "hevc" and (packet.pts or 0) < self._key_time != self._first.pts:
            return  # It leads a key frame, so nothing after that may refer to it.
        if packet.is_corrupt:
            raise Unreadable(DAMAGED)
        if self._can_skip:
            skips = not self.wants(packet) and not packet.is_keyframe and self._is_trusted()
            decoder.skip_frame = "NONREF" if skips else "DEFAULT"
        if packet.is_discard:
            # FFmpeg would withhold its frame, and with that any sign of damage.
            self._hidden.add(packet.pts)
            packet = shown_copy(packet, bytes(packet))
        self._decode(packet)

    def finish(self, packets: Sequence[Packet]) -> None:
        """Ends the run with as many of these as it needs."""
        needed = self.needed(packets)
        for packet in packets[:needed]:
            self.send(packet)
        if self._key_time is None:
            return
        if not self._is_trusted():
            # The next may be the frame's second field, or prove to be shown before it.
            for packet in packets[needed : needed + (2 if self._has_fields else 1)]:
                self.send(packet)
        self._decode(None)
        self._track.decoder.flush_buffers()
        if not self._is_sound:
            raise Unpredictable
        self._key_time = None

    def check_complete(self) -> None:
        if self._slots:
            raise Unpredictable

    def _is_trusted(self) -> bool:
        """Some files give reordered frames the times of their stored order."""
        is_in_order = not self._track.decoder.reorder_depth
        return (self._is_reordered or is_in_order) and not self._has_fields

    def _begin(self, key: Packet) -> None:
        decoder = self._track.decoder
        self._key_time, self._is_sound, self._shown = key.pts or 0, False, -math.inf
        self._hidden.clear()
        if not decoder.is_open and decoder.name in _PRIMED and key.pts != self._first.pts:
            decoder.open()
            decoder.skip_frame = "ALL"
            with contextlib.suppress(av.FFmpegError):  # The clip may not need it at all.
                decoder.decode(self._first)
            decoder.flush_buffers()
            decoder.skip_frame = "DEFAULT"

    def _decode(self, packet: "Packet | None") -> None:
        try:
            frames = self._track.decode(packet)
        except av.FFmpegError as error:
            if not self._is_sound:
                raise Unpredictable from None
            raise Unreadable(f"{DAMAGED} (FFmpeg: {error.strerror})") from None
        self._take(frames)

    def _take(self, frames: Iterable[av.VideoFrame]) -> None:
        for frame in frames:
            time = frame.pts
            if time is None or time <= self._shown:
                raise Unpredictable
            self._shown = time
            if time == self._key_time:
                self._is_sound = frame.key_frame or time == self._first.pts
            if not self._is_sound and time < (self._key_time or 0) and time not in self._slots:
                continue  # It may refer to the run before, and nothing later refers to it.
            if not self._is_sound and self._key_time != self._first.pts:
                raise Unpredictable
            if is_damaged(frame):
                raise Unreadable(DAMAGED)
            if time not in self._hidden and (slots := self._slots.pop(time, None)):
                self._painter.paint(frame, slots)
                self._painted = (time, slots[0])


def _skips_exactly(decoder: av.VideoCodecContext) -> bool:
    """Whether the frames that the decoder takes for unreferenced ones really are."""
    if decoder.name == "hevc":
        # A frame is marked so if none of its own temporal layer refers to it. A higher one may.
        return video_hevc.has_one_layer(decoder.extradata or b"")
    return decoder.name in ("h264", "mpeg1video", "mpeg2video")
