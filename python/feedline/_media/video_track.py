"""The video stream of a file: its packets, its index and its decoder."""

import contextlib
import heapq
import itertools
import operator
from collections.abc import Iterator
from typing import Any, TypeAlias

import av
from av.packet import PacketSideData, PktSideDataT
from av.stream import Discard, Disposition

from feedline._media import video_avi
from feedline._media.container import opened
from feedline._media.content import Content, Unreadable

Packet: TypeAlias = "av.Packet[Any]"

MOST_PIXELS = 40_000_000
# In H.264 and HEVC, at most this many frames are stored before a frame and shown after it.
MOST_REORDERED = 16
_LATEST = 1 << 60

# These describe their streams in the header, so nothing has to be decoded to open them.
_DESCRIBED = ("mov", "matroska")
_INDEXED = ("mov", "matroska", "avi")
# Times that FFmpeg would make up are often wrong.
_PROBING = {"fflags": "-genpts", "max_pixels": str(MOST_PIXELS)}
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


class Track(contextlib.ExitStack):
    """While it is entered, whatever FFmpeg refuses is Unreadable."""

    def __init__(self, content: Content) -> None:
        super().__init__()
        self._content = content
        self._options = _NOT_PROBING

    def __enter__(self) -> "Track":
        try:
            self.reopen()
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise
        return self

    def reopen(self) -> None:
        """Goes back to the first packet, with a new decoder."""
        self.close()
        container = self._container = self.enter_context(opened(self._content, self._options))
        self._format = container.format.name.partition(",")[0]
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
        for other in container.streams:
            if other is not stream:
                other.discard = Discard.all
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
        self._lacks_times = (self._format, decoder.name) == (
            "avi",
            "mpeg4",
        ) and decoder.has_b_frames

    def timed_packets(self) -> Iterator[Packet]:
        """Those of packets(), while their times differ and are no more reordered than may be."""
        packets = self.packets()
        latest: list[int] = []
        for packet in video_avi.timed(self._stream, packets) if self._lacks_times else packets:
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

    def check_one_edit(self) -> None:
        """Where an MP4's edit list joins stretches, times overlap and its index is out of order."""
        times = (it.timestamp for it in self._stream.index_entries)
        if self._format == "mov" and any(itertools.starmap(operator.gt, itertools.pairwise(times))):
            raise Unpredictable

    def seek_near_end(self, packets: int) -> None:
        """To the last key frame, or to that many packets before the end if that is nearer."""
        self.seek(_LATEST // max(1, round(1e9 / self.second)))
        index = self._stream.index_entries
        if not len(index):
            return
        if index[-1].pos + index[-1].size > self._content.size and self._format == "mov":
            raise Unreadable("it is truncated")
        shown = next((at for at in reversed(range(len(index))) if not index[at].is_discard), 0)
        tail = index[max(shown - packets, 0) : shown + 1]
        if not self._lacks_times and not any(it.is_keyframe for it in tail):
            self.seek(tail[0].timestamp, any_frame=True)
        elif shown < len(index) - 1:  # An edit list has cut the end off.
            self.seek(tail[0].timestamp)

    def key_before(self, time: float) -> int | None:
        """Roughly when the last key frame up to `time` is, if the index knows."""
        index = self._stream.index_entries
        found = index.search_timestamp(int(time)) if self.is_indexed else -1
        return index[found].timestamp if found >= 0 else None

    def expect(self, start: float, stop: float) -> None:
        """The packets from the key frame before `start` to a little past `stop` are read next."""
        index = self._stream.index_entries
        if not self._content.is_remote or not len(index):
            return
        first = index[max(index.search_timestamp(int(start)), 0)]
        after = index.search_timestamp(int(stop), backward=False, any_frame=True)
        if after >= 0 and index[after].size:  # It lists every packet.
            after = min(after + 2 * self.most_reordered, len(index) - 1)
        end = index[after].pos + index[after].size if after >= 0 else self._content.size
        self._content.expect(first.pos, end)


def is_damaged(frame: av.VideoFrame) -> bool:
    return frame.is_corrupt or bool(frame.decode_error_flags)
