"""Turns decoded frames into a clip's: upright, in RGB, and through one draw of the ops."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from av import VideoFrame
from av.packet import PktSideDataT
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from feedline import _native
from feedline._media.content import Unreadable

Place = Callable[[int, int], NDArray[Any]]

# A region converts as it would in the whole frame if it starts on the grids of chroma, fields and
# dither, and if it has the neighbours from which chroma is interpolated.
_GRID = 16
_MARGIN = 8
_ODD_MATRICES = {8: "YCgCo", 10: "BT.2020 of constant luminance", 14: "ICtCp"}


class Painter:
    """Fills one clip. The first frame that it is given sets the size."""

    def __init__(
        self,
        renderer: _native.ClipRenderer,
        side_data: Mapping[PktSideDataT, bytes],
        seed: int,
        place: Place,
    ) -> None:
        self._renderer, self._seed, self._place = renderer, seed, place
        self._reformatter = VideoReformatter()
        self._borders = struct.unpack_from("<4I", side_data.get("frame_cropping", bytes(16)))
        a, b, _, c, d = struct.unpack_from("=5i", side_data.get("display_matrix", bytes(20)))
        # The stored point (x, y) is shown at (ax + cy, bx + dy).
        self._is_transposed = abs(b) + abs(c) > abs(a) + abs(d)
        along_y, along_x = (c, b) if self._is_transposed else (d, a)
        self._steps = (-1 if along_y < 0 else 1, -1 if along_x < 0 else 1)
        self._size = (0, 0)
        self._rows = self._columns = range(0)  # The plan's window, in the stored frame.
        self._clip: NDArray[Any] = np.empty(0)

    def paint(self, frame: VideoFrame, slots: Sequence[int]) -> None:
        """This may crop `frame`."""
        if self._size == (0, 0):
            self._plan(frame.height, frame.width)
        pixels = self._window(frame)[:: self._steps[0], :: self._steps[1]]
        upright = pixels.swapaxes(0, 1) if self._is_transposed else pixels
        self._renderer.render(upright, self._clip[slots[0]])
        self.repeat(slots[0], slots[1:])

    def repeat(self, painted: int, slots: Sequence[int]) -> None:
        for slot in slots:
            self._clip[slot] = self._clip[painted]

    def _plan(self, height: int, width: int) -> None:
        top, bottom, left, right = self._borders
        rows, columns = range(top, height - bottom), range(left, width - right)
        if not rows or not columns:  # Players ignore such a crop too.
            rows, columns = range(height), range(width)
        down, across = rows[:: self._steps[0]], columns[:: self._steps[1]]
        if self._is_transposed:
            down, across = across, down
        try:
            *size, top, bottom, left, right = self._renderer.plan(
                len(down), len(across), self._seed
            )
        except RuntimeError as error:
            raise Unreadable(str(error)) from None
        down, across = down[top:bottom], across[left:right]
        if self._is_transposed:
            down, across = across, down
        self._rows, self._columns = down[:: self._steps[0]], across[:: self._steps[1]]
        self._size = (height, width)
        self._clip = self._place(*size)

    def _window(self, frame: VideoFrame) -> NDArray[np.uint8]:
        height, width = self._size
        rows, columns = self._rows, self._columns
        if not rows or not columns:
            return np.empty((len(rows), len(columns), 3), np.uint8)
        top = left = 0
        if (frame.height, frame.width) == self._size and _converts_in_parts(frame):
            top, frame.crop_bottom = _borders_around(rows, height)
            left, frame.crop_right = _borders_around(columns, width)
            frame.crop_top, frame.crop_left = top, left
            frame.apply_cropping(unaligned=True)
            height, width = frame.height, frame.width
        if frame.colorspace in _ODD_MATRICES:
            raise Unreadable(
                f"FFmpeg cannot convert its colours, which are {_ODD_MATRICES[frame.colorspace]}; "
                "encode it again as BT.709"
            )
        rgb = self._reformatter.reformat(
            frame, width, height, "rgb24", src_color_range=frame.color_range, threads=1
        )
        pixels: NDArray[Any] = rgb.to_ndarray()
        return pixels[rows.start - top :, columns.start - left :][: len(rows), : len(columns)]


def _converts_in_parts(frame: VideoFrame) -> bool:
    """Not if pixels share a byte, or if a side is odd, even in chroma: FFmpeg then stretches it."""
    layout = frame.format
    across = max(_GRID // layout.chroma_width(_GRID), 2)
    down = max(_GRID // layout.chroma_height(_GRID), 2) * (2 if frame.interlaced_frame else 1)
    return not (layout.is_bit_stream or frame.width % across or frame.height % down)


def _borders_around(wanted: range, side: int) -> tuple[int, int]:
    start = max(wanted.start - _MARGIN, 0) // _GRID * _GRID
    stop = -(-(wanted.stop + _MARGIN) // _GRID) * _GRID
    return start, max(side - stop, 0)
