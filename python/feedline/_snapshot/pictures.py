"""The pixels of a Pillow image. With them it travels whole: its file, its frame and its tags."""

import contextlib
import io
from typing import Any

from PIL import Image

PIXELS = type(Image.new("L", (1, 1)).im)


def reduce(pixels: Any) -> Any:
    holder = Image.Image()._new(pixels)
    levels = holder.getpalette(None)
    palette = None if levels is None else (bytes(levels), pixels.getpalettemode())
    return _pixels, (holder.mode, holder.size, holder.tobytes(), palette)


def reduce_font(font: Any) -> Any:
    """Pillow's own pickle would read again a stream that it has read to the end."""
    with contextlib.suppress(OSError):
        if font.get_variation_axes():
            raise TypeError("a variable font does not tell which of its forms it has")
    source = io.BytesIO(font.font_bytes) if hasattr(font, "font_bytes") else font.path
    return type(font), (source, font.size, font.index, font.encoding, font.layout_engine)


def _pixels(mode: str, size: tuple[int, int], data: bytes, palette: Any) -> Any:
    holder = Image.frombytes(mode, size, data)
    if palette is not None:
        holder.putpalette(*palette)
        holder.load()
    return holder.im
