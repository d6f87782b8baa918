"""The pixels of a Pillow image. With them it travels whole: its file, its frame and its tags."""

from typing import Any

from PIL import Image

PIXELS = type(Image.new("L", (1, 1)).im)


def reduce(pixels: Any) -> Any:
    holder = Image.Image()._new(pixels)
    try:
        colours = pixels.getpalettemode()
        palette = pixels.getpalette(colours, colours), colours
    except ValueError:
        palette = None
    return _pixels, (holder.mode, holder.size, holder.tobytes(), palette)


def _pixels(mode: str, size: tuple[int, int], data: bytes, palette: Any) -> Any:
    holder = Image.frombytes(mode, size, data)
    if palette is not None:
        holder.putpalette(*palette)
        holder.load()
    return holder.im
