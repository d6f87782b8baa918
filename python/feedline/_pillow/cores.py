"""Copies pixels into and out of a core, the C object that holds those of a Pillow image.

Its memory is laid out differently in each release, so only Pillow's own code touches it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedline import _pixels

Core = Any
Pixels = NDArray[np.uint8]  # Rows of four bytes a pixel.
Size = tuple[int, int]

IMAGING: Any = vars(Image)["core"]  # Pillow's C module.
CORE = type(IMAGING.new("L", (1, 1)))
MOST_SIDE = 12_000  # Within it, no step passes the renderer's limits.


def fits(size: Any) -> bool:
    match size:
        case (width, height) if type(width) is type(height) is int:
            return 0 < width <= MOST_SIDE and 0 < height <= MOST_SIDE
    return False


def is_rgb(core: Core) -> bool:
    return type(core) is CORE and core.mode == "RGB" and fits(core.size)


def empty(size: Size) -> Pixels:
    return np.empty((size[1], size[0], 4), np.uint8)


def size_of(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def read(core: Core) -> Pixels:
    pixels = empty(core.size)
    view(pixels, core.mode).paste(core, (0, 0, *core.size))
    return pixels


def read_packed(core: Core) -> bytes:
    """Three bytes a pixel."""
    return _pixels.pack(read(core))


def make(pixels: Pixels, mode: str = "RGB") -> Core:
    return view(pixels, mode).copy()


def view(pixels: Pixels, mode: str) -> Core:
    """It lacks some of an ordinary core's abilities, so no image may keep it."""
    return IMAGING.map_buffer(pixels, size_of(pixels), "raw", 0, (mode, 0, 1))
