"""Reads a clip of any video, slowly: once through to learn its frames, and again to take them."""

import bisect
import itertools
from array import array
from collections.abc import Iterator, Sequence

import av

from feedline._media import video_times
from feedline._media.content import Unreadable
from feedline._media.video_painting import Painter
from feedline._media.video_times import Extent, Request
from feedline._media.video_track import DAMAGED, MOST_REORDERED, Track, from_first_key, is_damaged

MOST_FRAMES = 200_000


def read(track: Track, request: Request, painter: Painter) -> int:
    track.reopen()
    if next(itertools.islice(track.packets(), MOST_FRAMES, None), None) is not None:
        raise Unreadable(
            f"it can only be decoded in order, and has over {MOST_FRAMES} frames, which is the "
            "limit for that; encode it again as MP4"
        )
    survey = _Survey(track)
    times = survey.times
    if not times:
        raise Unreadable("none of its frames can be decoded")
    extent = Extent.of(track.second, times, times, survey.last_duration)
    slots: dict[int, list[int]] = {}
    for slot, time in enumerate(video_times.choose(request, extent, survey)):
        slots.setdefault(bisect.bisect_left(times, time), []).append(slot)
    if any(survey.spoiled[number] for number in slots):
        raise Unreadable(DAMAGED)
    for number, frame in enumerate(itertools.islice(filter(None, frames(track)), max(slots) + 1)):
        if number in slots:
            painter.paint(frame, slots[number])
    return sum(map(len, slots.values()))


def frames(track: Track) -> Iterator[av.VideoFrame | None]:
    """All from the first key frame on, with None for each packet that the decoder refuses."""
    track.reopen()
    track.decoder.open()
    for packet in itertools.chain(from_first_key(track.packets()), [None]):
        try:
            decoded = track.decode(packet)
        except av.FFmpegError:
            yield None
        else:
            yield from decoded


class _Survey:
    """Each frame's time, and whether damage may have reached it."""

    def __init__(self, track: Track) -> None:
        self.times = array("d")
        self.spoiled = bytearray()
        self.last_duration = 0.0
        self._shift = 0.0
        self._second = track.second
        is_spoiled, mends_from = False, 0
        for frame in frames(track):
            number = len(self.times)
            if frame is None or is_damaged(frame):
                # Frames that refer to a damaged one may be shown before it.
                earlier = min(number, track.most_reordered if frame else 1)
                self.spoiled[number - earlier :] = b"\1" * earlier
                is_spoiled = True
                mends_from = number + (1 if frame else track.decoder.reorder_depth + 1)
            elif frame.key_frame and number >= mends_from:
                is_spoiled = False
            if frame is not None:
                self._add(frame)
                self.spoiled.append(is_spoiled)

    def around(self, time: float) -> Sequence[float]:
        return self.times

    def _add(self, frame: av.VideoFrame) -> None:
        """A frame with no time, or with one that has passed, follows the frame before."""
        times = self.times
        stated = frame.dts if frame.pts is None else frame.pts
        time = None if stated is None else stated + self._shift
        recent = times[-MOST_REORDERED:]
        if not times:
            times.append(time or 0)
        elif time is not None and time > recent[0] and time not in recent:
            bisect.insort(times, time)  # Some files have the right times on the wrong frames.
        else:
            times.append(times[-1] + video_times.duration(recent, self.last_duration, self._second))
            if stated is not None:
                self._shift = times[-1] - stated
        self.last_duration = frame.duration
