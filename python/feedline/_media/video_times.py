"""Which frames a clip has. Times are in the ticks of the video's time base."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from feedline._media.content import Unreadable

MOST_HOURS = 24
# Matroska rounds times to 1 ms and QuickTime to 1/600 s, and a stream copy keeps the error.
_ROUNDING_SECONDS = 0.002
_UNSTATED_FRAME_SECONDS = 0.04


@dataclass(frozen=True)
class Request:
    frames: int
    fps: float | None
    position: float


@dataclass(frozen=True)
class Extent:
    """When a video's frames are shown."""

    second: float  # In ticks.
    opening: Sequence[float]  # The first frames' times. For a spread clip, all or more than it has.
    last: float
    last_duration: float

    @staticmethod
    def of(
        second: float, opening: Sequence[float], closing: Sequence[float], stated: float | None
    ) -> "Extent":
        """`closing` has the last frames' times, and `stated` is the very last one's duration."""
        check_duration((closing[-1] - opening[0]) / second)
        return Extent(second, opening, closing[-1], duration(closing, stated, second))

    def slack(self, gap: float) -> float:
        """How early a frame may count as shown, if it comes `gap` after the one before."""
        return min(_ROUNDING_SECONDS * self.second, gap / 4)


class Timeline(Protocol):
    def around(self, time: float) -> Sequence[float]:
        """Frames' times in order, with the two on either side of `time`, which never goes back."""


def duration(times: Sequence[float], stated: float | None, second: float) -> float:
    """That of the last of these frames."""
    gap = times[-1] - times[-2] if len(times) > 1 else _UNSTATED_FRAME_SECONDS * second
    return stated if stated and stated > 0 else gap


def check_duration(seconds: float) -> None:
    if seconds > MOST_HOURS * 3600:
        raise Unreadable(f"it lasts over {MOST_HOURS} hours, which is the limit; cut it into parts")


def choose(request: Request, extent: Extent, timeline: Timeline) -> Iterator[float]:
    """The times of the clip's frames. Each is looked for only when it is asked for."""

    def on_screen(time: float, allows_rounding: bool = True) -> float:
        times = timeline.around(time)
        after = max(bisect.bisect_right(times, time), 1)
        shown = times[after - 1]
        if allows_rounding and after < len(times):
            following = times[after]
            if following - time <= extent.slack(following - shown):
                return following
        return shown

    first = extent.opening[0]
    end = extent.last + extent.last_duration
    moments: Iterable[float]
    if request.fps is not None:
        step = extent.second / request.fps
        end -= extent.slack(extent.last_duration)
        room = max(end - first - (request.frames - 1) * step, 0)
        start = on_screen(first + request.position * room, allows_rounding=False)
        yield start
        moments = (start + k * step for k in range(1, request.frames))
        moments = (it for it in moments if room or it < end)
    elif len(extent.opening) <= request.frames:
        moments = extent.opening
    else:
        part = (end - first) / request.frames
        moments = (first + (k + request.position) * part for k in range(request.frames))
    yield from map(on_screen, moments)
