"""The video stream of a file: its packets, its index and its decoder."""

import contextlib
import heapq
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import av
from av.packet import PacketSideData, PktSideDataT
from av.stream import Disposition

from feedline._media import video_avi, video_hevc
from feedline._media.container import format_of, is_cut_mp4, keep_only, opened
from feedline._media.content import Content, Unreadable

Packet: TypeAlias = "av.Packet[Any]"

DAMAGED = "it is damaged in the frames that the clip needs"
MOST_PIXELS = 40_000_000
# In H.264 and HEVC, at most this many frames are stored before a frame and shown after it.
MOST_REORDERED = 16
_LATEST_SECONDS = 4e9
_GAP_SECONDS = 2

# These describe their streams in the header, so nothing has to be decoded to open them.
_DESCRIBED = ("mov", "matroska")
_INDEXED = ("mov", "matroska", "avi")
# Times that FFmpeg would make up are often wrong.
_PROBING = {"fflags": "-genpts"}
_NOT_PROBING = {**_PROBING, "codec_whitelist": "none", "probesize": "32"}
_DECODER_OPTIONS = {
    # It would otherwise guess how far frames are reordered, and drop those that prove it wrong.
    "h264": {"strict": "strict"},
    # It marks no frame as concealed.
    "hevc": {"err_detect": "explode"},
}
# A demuxer gives these once, with a packet that may never be decoded.
_LASTING: tuple[PktSideDataT, ...] = ("new_extradata", "palette")


class Unpredictable(Exception):
    """The packets do not tell which frames the decoder gives."""


@contextlib.contextmanager
def track_of(content: Content) -> Iterator["Track"]:
    """Whatever FFmpeg refuses meanwhile is Unreadable."""
    with contextlib.ExitStack() as stack:
        yield Track(content, stack)


class Track:
    def __init__(self, content: Content, stack: contextlib.ExitStack) -> None:
        self._content, self._stack = content, stack
        self._options = _NOT_PROBING
        self.reopen()

    def reopen(self) -> None:
        """Goes back to the first packet, with a new decoder."""
        self._stack.close()
        options = {**self._options, "max_pixels": str(MOST_PIXELS)}
        container = self._container = self._stack.enter_context(opened(self._content, options))
        self._format = format_of(container)
        videos = [
            it for it in container.streams.video if not it.disposition & Disposition.attached_pic
        ]
        if self._options is _NOT_PROBING and (self._format not in _DESCRIBED or len(videos) > 1):
            self._options = _PROBING
            self.reopen()
            return
        if not videos:
            raise Unreadable("it has no video stream")
        best = container.streams.best("video")
        stream = self._stream = next((it for it in videos if it is best), videos[0])
        keep_only(stream)
        self._set_up(stream)
        self._lasting: dict[PktSideDataT, PacketSideData] = {}

    def _set_up(self, stream: av.VideoStream) -> None:
        decoder = self.decoder = stream.codec_context
        if not decoder:
            raise Unreadable("FFmpeg has no decoder for its video; encode it again")
        if decoder.width * decoder.height > MOST_PIXELS:
            raise Unreadable(
                f"its frames have {decoder.width}x{decoder.height} pixels, "
                f"over the limit of {MOST_PIXELS}; scale it down"
            )
        decoder.thread_count = 1
        decoder.options = {"max_pixels": str(MOST_PIXELS), **_DECODER_OPTIONS.get(decoder.name, {})}
        self.second = stream.time_base.denominator / stream.time_base.numerator
        self.side_data = decoder.coded_side_data
        self.most_reordered = MOST_REORDERED if decoder.codec.reorder else 0
        self.is_indexed = self._format in _INDEXED
        is_avi = self._format == "avi"
        self._is_in_stored_order = is_avi and not decoder.has_b_frames
        self._lacks_times = is_avi and decoder.has_b_frames and decoder.name == "mpeg4"

    def decode(self, packet: "Packet | None") -> list[av.VideoFrame]:
        try:
            return self.decoder.decode(packet)
        except av.InvalidDataError:
            if packet is None or packet.is_discard or self.decoder.name != "hevc":
                raise
            # The strictness that shows damage also refuses the malformed notes of some cameras.
            content = bytes(packet)
            stripped = video_hevc.without_notes(content, self.decoder.extradata or b"")
            if not 0 < len(stripped) < len(content) - 1:  # A start code may have a spare byte.
                raise
            return self.decoder.decode(shown_copy(packet, stripped))

    def timed_packets(self) -> Iterator[Packet]:
        """Those of packets(), while their times differ and are no more reordered than may be."""
        if self._format == "apng":  # Its key frames are painted on what came before.
            raise Unpredictable
        packets = self.packets()
        latest: list[int] = []
        for packet in video_avi.timed(self._stream, packets) if self._lacks_times else packets:
            if packet.pts is None and self._is_in_stored_order:
                packet.pts = packet.dts
            time = packet.pts
            if time is None:
                raise Unpredictable
            if not packet.is_discard:
                is_full = len(latest) > self.most_reordered
                if time in latest or (is_full and time < latest[0]):
                    raise Unpredictable
                (heapq.heapreplace if is_full else heapq.heappush)(latest, time)
            yield packet

    def packets(self) -> Iterator[Packet]:
        """From the current place on, in stored order."""
        for packet in self._container.demux(self._stream):
            if not packet.size:
                continue
            for kind in _LASTING:
                if packet.has_sidedata(kind):
                    self._lasting[kind] = packet.get_sidedata(kind)
                elif kind in self._lasting and packet.is_keyframe:
                    packet.set_sidedata(self._lasting[kind])
            yield packet

    def seek(self, time: float, any_frame: bool = False) -> None:
        """It may land anywhere. It leaves the decoder without frames."""
        try:
            self._container.seek(int(time), stream=self._stream, any_frame=any_frame)
        except av.FFmpegError:
            self.reopen()

    def check_index(self) -> None:
        """An MP4's index lists every packet, as far as its fragments have been read."""
        if self._format != "mov":
            return
        if is_cut_mp4(self._content, self._stream):
            raise Unreadable("it is truncated")
        pairs = itertools.pairwise(it.timestamp for it in self._stream.index_entries)
        if any(itertools.starmap(operator.gt, pairs)):  # An edit list joins stretches that overlap.
            raise Unpredictable

    def seek_near_end(self, packets: int) -> None:
        """To the last key frame, or to that many packets before the end if that is nearer."""
        listed = len(self._stream.index_entries)
        self.seek(_LATEST_SECONDS * self.second)
        index = self._stream.index_entries
        if len(index) != listed:
            self.check_index()
        if not len(index):
            return
        shown = next((at for at in reversed(range(len(index))) if not index[at].is_discard), 0)
        tail = index[max(shown - packets, 0) : shown + 1]
        if not self._lacks_times and not any(it.is_keyframe for it in tail):
            self._content.expect(tail[0].pos, index[-1].pos + index[-1].size)
            self.seek(tail[0].timestamp, any_frame=True)
        elif shown < len(index) - 1:  # An edit list has cut the end off.
            self.seek(tail[0].timestamp)
        else:
            self.expect(tail[-1].timestamp, tail[-1].timestamp + 1)

    def key_before(self, time: float) -> int | None:
        """Roughly when the last key frame up to `time` is, if the index knows."""
        index = self._stream.index_entries
        found = index.search_timestamp(int(time)) if self.is_indexed else -1
        return index[found].timestamp if found >= 0 else None

    def is_worth_seeking(self, read: float, time: float) -> bool:
        """Whether there is a key frame between the two, or may be in a fragment not yet listed."""
        key = self.key_before(time)
        if key is None or time <= read:
            return False
        index = self._stream.index_entries
        listed = index[index.search_timestamp(int(time), any_frame=True)].timestamp
        return key > read or (self._format == "mov" and time - listed > _GAP_SECONDS * self.second)

    def expect(self, start: float, stop: float) -> None:
        """The packets from the key frame before `start` to a little past `stop` are read next."""
        index = self._stream.index_entries
        if not self._content.is_remote or not len(index):
            return
        first = index[max(index.search_timestamp(int(start)), 0)]
        after = index.search_timestamp(int(stop), backward=False, any_frame=True)
        if after >= 0 and index[after].size:  # It lists every packet of the fragments it has read.
            near = index.search_timestamp(int(stop + _GAP_SECONDS * self.second), any_frame=True)
            after = min(after + 2 * self.most_reordered, max(near, 0))
        end = index[after].pos + index[after].size if after >= 0 else self._content.size
        self._content.expect(first.pos, end)


def from_first_key(packets: Iterable[Packet]) -> Iterator[Packet]:
    return itertools.dropwhile(lambda it: not it.is_keyframe, packets)


def shown_copy(packet: Packet, content: bytes) -> Packet:
    """It is never marked as discarded."""
    copy: Packet = av.Packet(content)
    copy.pts, copy.dts, copy.duration = packet.pts, packet.dts, packet.duration
    copy.is_keyframe = packet.is_keyframe
    for side_data in packet.iter_sidedata():
        copy.set_sidedata(side_data)
    return copy


def is_damaged(frame: av.VideoFrame) -> bool:
    return frame.is_corrupt or bool(frame.decode_error_flags)
