"""Reads a clip by the times of its packets, and so decodes little else.

The packets predict the frames. Where the decoder shows otherwise, the video is Unpredictable.
"""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from feedline._media import video_in_order, video_times
from feedline._media.content import Unreadable
from feedline._media.video_decoding import Decoding
from feedline._media.video_painting import Painter
from feedline._media.video_times import Extent, Request
from feedline._media.video_track import Packet, Track, Unpredictable, from_first_key

MOST_SCANNED_FRAMES = 3_000_000
_MOST_WAITING_BYTES = 16 << 20
_MOST_WAITING_PACKETS = 4096
_CLOSING_PACKETS = 64  # The frame that is shown last is among these.


def read(track: Track, request: Request, painter: Painter) -> int:
    track.check_index()
    packets = from_first_key(track.timed_packets())
    if (first := next(packets, None)) is None:
        raise Unpredictable
    extent = _measure(track, first, packets, 0 if request.fps else request.frames)
    span = (request.frames - 1) * track.second / request.fps if request.fps else 0
    decoding = Decoding(track, painter, first)
    cursor = _Cursor(track, decoding, extent.opening[0], span)
    length = 0
    for length, time in enumerate(video_times.choose(request, extent, cursor), 1):
        decoding.want(time, length - 1)
        cursor.skip_to_key(time)
    cursor.finish()
    return length


def _shown(packets: Iterable[Packet]) -> Iterator[tuple[int, int]]:
    """Times and durations, without those of frames that an edit list cuts off."""
    return ((it.pts or 0, it.duration or 0) for it in packets if not it.is_discard)


def _measure(track: Track, first: Packet, rest: Iterator[Packet], frames: int) -> Extent:
    """It counts the frames only as far as to tell whether there are more than `frames`."""
    track.expect(first.dts or 0, first.dts or 0)
    shown = _shown(itertools.chain([first], rest))
    opening: list[tuple[int, int]] = []
    missing = max(frames, track.most_reordered) + 1
    for packet in itertools.islice(shown, missing + _CLOSING_PACKETS):
        bisect.insort(opening, packet)
        missing -= packet[0] >= (first.pts or 0)
        if not missing:
            break
    if not opening or (missing and next(shown, None)):
        raise Unpredictable
    start = opening[0][0]
    if missing:
        closing = opening
    elif track.is_indexed:
        track.seek_near_end(_CLOSING_PACKETS)
        closing = _last_two(track, start, _shown(track.timed_packets()))
        if not closing or (len(closing) == 1 and not closing[0][1]):
            track.reopen()
            closing = _last_two(track, start, _shown(track.timed_packets()))
    else:
        closing = _last_two(track, start, itertools.chain(opening, shown))
    if start < (first.pts or 0):
        # These may refer to frames that were cut away, which only the decoder can tell.
        frame = next(video_in_order.frames(track), None)
        if frame is None or frame.pts is None:
            raise Unpredictable
        start = frame.pts
    times = [time for time, _ in opening if time >= start]
    if not times or not closing or closing[-1][0] < times[-1]:
        raise Unpredictable
    return Extent.of(track.second, times, [time for time, _ in closing[-2:]], closing[-1][1])


def _last_two(track: Track, start: int, shown: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    last: list[tuple[int, int]] = []
    for count, frame in enumerate(shown):
        last = sorted([*last, frame])[-2:]
        video_times.check_duration((frame[0] - start) / track.second)
        if count == MOST_SCANNED_FRAMES:
            raise Unreadable(
                f"it has no index and over {MOST_SCANNED_FRAMES} frames, which is the limit for "
                "that; copy it into an MP4"
            )
    return last


class _Cursor:
    """Reads ahead of the decoder, so that it is known of each packet whether it is needed."""

    def __init__(self, track: Track, decoding: Decoding, start: float, span: float) -> None:
        self._track, self._decoding = track, decoding
        self._start = start
        self._span = span  # How far past its first frame the clip runs on.
        self._packets: Iterator[Packet] | None = None
        self._waiting: deque[Packet] = deque()
        self._waiting_bytes = 0
        self._times: list[float] = []  # Of the frames that are read, from the one on screen on.

    def around(self, time: float) -> Sequence[float]:
        track, times = self._track, self._times
        if self._packets is None or track.is_worth_seeking(times[-1], time):
            self.finish()
            self._packets = self._from_key_before(time)
        while True:
            del times[: max(bisect.bisect_right(times, time) - 1, 0)]
            if len(times) > track.most_reordered + 1:
                break
            if (packet := next(self._packets, None)) is None:
                break
            self._decoding.notice(packet)
            self._waiting.append(packet)
            self._waiting_bytes += packet.size
            if not packet.is_discard and (packet.pts or 0) >= self._start:
                bisect.insort(times, packet.pts or 0)
            if packet.is_keyframe:
                self.skip_to_key(time)
            self._make_room()
        if not times or times[0] > time:
            raise Unpredictable
        return times

    def skip_to_key(self, time: float) -> None:
        """Drops what lies between the last wanted packet and the last key frame up to `time`."""
        waiting = list(self._waiting)
        keys = [at for at, it in enumerate(waiting) if it.is_keyframe and (it.pts or 0) <= time]
        if not keys or keys[-1] == 0:
            return
        before, after = waiting[: keys[-1]], waiting[keys[-1] :]
        key_time = after[0].pts or 0
        if any(self._decoding.wants(it) and (it.pts or 0) < key_time for it in after):
            return  # It is shown before the key frame, so it may refer to what is before that.
        if self._decoding.needed(before) < len(before):
            self._decoding.finish(before)
            self._waiting = deque(after)
            self._waiting_bytes = sum(it.size for it in after)

    def finish(self) -> None:
        self._decoding.finish(list(self._waiting))
        self._decoding.check_complete()
        self._waiting.clear()
        self._waiting_bytes = 0
        self._times.clear()

    def _make_room(self) -> None:
        """Decodes the oldest packets, of which it is known by now whether they are wanted."""
        waiting, passed = self._waiting, self._times[0] if self._times else math.inf
        while self._waiting_bytes > _MOST_WAITING_BYTES or len(waiting) > _MOST_WAITING_PACKETS:
            if not waiting[0].is_discard and (waiting[0].pts or 0) >= passed:
                return
            self._waiting_bytes -= waiting[0].size
            self._decoding.send(waiting.popleft())

    def _from_key_before(self, time: float) -> Iterator[Packet]:
        """An index may hold other times than those of presentation, so a seek may land late."""
        track, aim, step = self._track, time, 1
        while track.is_indexed:
            track.expect(aim, time + self._span)
            track.seek(aim)
            track.expect(aim, time + self._span)  # The seek may have listed another fragment.
            packets = track.timed_packets()
            key = next(packets, None)
            if key is not None and key.is_keyframe and (key.pts or 0) <= time:
                return itertools.chain([key], packets)
            if aim < self._start:
                break
            listed = track.key_before(aim)
            aim = (aim if listed is None else listed) - step
            step *= 4
        track.reopen()
        return from_first_key(track.timed_packets())
