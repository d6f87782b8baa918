"""Reads the image files that the native decoders do not, in this process or for a native executor.

An executor sends a cell's length as 8 bytes, and the cell: a path, or a NUL and a file's content.
The answer is a width and a height of 4 bytes each, and the RGB. For a refusal the width is 0, and
the height is the length of the text that follows.
"""

import contextlib
import io
import json
import os
import pkgutil
import select
import socket
import struct
import sys
import threading
import warnings
from typing import Any

from feedline._imports import imported

_MAX_PIXELS = 178_956_970
_MAX_SIDE = 2**24
_SOCKET = 3
_LENGTH = struct.Struct("=Q")
_SIDES = struct.Struct("=ii")


def read(cell: bytes) -> tuple[int, int, bytes]:
    """The answer's three parts. A refusal's text completes "Pillow ..."."""
    try:
        return _decode(io.BytesIO(cell[1:]) if cell.startswith(b"\0") else os.fsdecode(cell))
    except Exception as error:
        is_unknown = type(error).__name__ == "UnidentifiedImageError"
        cause = "does not know its format" if is_unknown else f"says: {error or repr(error)}"
        text = cause.encode(errors="backslashreplace")
        return 0, len(text), text


def _decode(file: io.BytesIO | str) -> tuple[int, int, bytes]:
    from PIL import Image

    with Image.open(file) as image:
        if image.format == "EPS":
            raise ValueError("it is PostScript, a program, which feedline does not run")
        width, height = image.size
        if not 0 < width * height <= _MAX_PIXELS or max(width, height) > _MAX_SIDE:
            raise ValueError(
                f"it is {width}x{height} pixels, over the limit of {_MAX_PIXELS} pixels in all "
                f"and {_MAX_SIDE} a side"
            )
        image.info.pop("transparency", None)  # Which Pillow would warn of, and ignore.
        rgb = (_scaled(image) if _is_16_bit_grey(image) else image).convert("RGB")
        return rgb.width, rgb.height, rgb.tobytes()


def _is_16_bit_grey(image: Any) -> bool:
    return bool(
        image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG"))
    )


def _scaled(image: Any) -> Any:
    """Pillow would clip it, and most of such an image would be white."""
    import numpy as np
    from PIL import Image

    bits = image.tag_v2.get(258, (16,))[0] if image.format == "TIFF" else 16
    top = 2**bits - 1
    return Image.fromarray(
        ((np.asarray(image, np.uint32) * 255 + top // 2) // top).astype(np.uint8)
    )


def settings() -> str:
    """What this process has told Pillow: its leniency, its limit, and formats of other packages."""
    found: dict[str, Any] = {}
    if getattr(imported("PIL.ImageFile"), "LOAD_TRUNCATED_IMAGES", False):
        found["loads_truncated"] = True
    if image := imported("PIL.Image"):
        if image.MAX_IMAGE_PIXELS is not None and image.MAX_IMAGE_PIXELS < _MAX_PIXELS // 2:
            found["max_pixels"] = int(image.MAX_IMAGE_PIXELS)
        for name, functions in list(image.OPEN.items()):
            if not _name_of(functions[0]).startswith("PIL."):
                found.setdefault("formats", {})[name] = [it and _name_of(it) for it in functions]
    return json.dumps(found)


def _name_of(function: object) -> str:
    return f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"


def _apply(found: dict[str, Any]) -> None:
    from PIL import Image, ImageFile

    ImageFile.LOAD_TRUNCATED_IMAGES = found.get("loads_truncated", False)
    Image.MAX_IMAGE_PIXELS = found.get("max_pixels", Image.MAX_IMAGE_PIXELS)
    Image.init()
    for name, (opener, test) in found.get("formats", {}).items():
        try:
            accepts = None
            with contextlib.suppress(ValueError):  # A lambda. The opener will tell by itself.
                accepts = test and pkgutil.resolve_name(test)
            Image.register_open(name, pkgutil.resolve_name(opener), accepts)
        except (ImportError, AttributeError, ValueError) as error:
            print(f"feedline: executors cannot read {name} files: {error}", file=sys.stderr)


def serve(trainers_settings: str) -> None:
    threading.Thread(target=_end_with_executor, daemon=True).start()
    warnings.simplefilter("ignore")  # Each executor would repeat them, with no file's name.
    _apply(json.loads(trainers_settings))
    executor = socket.socket(fileno=_SOCKET)
    executor.setblocking(True)
    requests = executor.makefile("rb")
    with contextlib.suppress(ConnectionError):
        while header := requests.read(_LENGTH.size):
            width, height, content = read(requests.read(*_LENGTH.unpack(header)))
            executor.sendall(_SIDES.pack(width, height))
            executor.sendall(content)
    os._exit(0)


def _end_with_executor() -> None:
    """Even in the middle of a file, as when the executor is killed for taking too long over it."""
    watch = select.poll()
    watch.register(_SOCKET, select.POLLRDHUP)
    watch.poll()
    os._exit(0)
