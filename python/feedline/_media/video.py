"""Reads clips of video files."""

from feedline import _native
from feedline._media import video_in_order, video_seeking
from feedline._media.content import Content
from feedline._media.video_painting import Painter, Place
from feedline._media.video_times import Request
from feedline._media.video_track import Unpredictable, track_of


class Clips:
    """One thread's, for one field."""

    def __init__(
        self, output: "_native.OutputTuple", keeps_uint8: bool, frames: int, fps: float | None
    ) -> None:
        self._renderer = _native.ClipRenderer(output, keeps_uint8)
        self._frames, self._fps = frames, fps

    def formats(self) -> list[tuple[str, bytes | None]]:
        """The type that is written, and the table of values if those are levels."""
        return [self._renderer.format()]

    def decode(self, content: Content, position: float, seed: int, place: Place) -> int:
        """Fills what place(height, width) gives. The result is how many frames are the video's."""
        request = Request(self._frames, self._fps, position)
        with track_of(content) as track:
            painter = Painter(self._renderer, track.side_data, seed, place)
            try:
                length = video_seeking.read(track, request, painter)
            except Unpredictable:
                length = video_in_order.read(track, request, painter)
        painter.repeat(length - 1, range(length, self._frames))
        return length
