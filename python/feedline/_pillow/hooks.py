"""The few places at which Pillow is changed."""

import functools
import inspect
import sys
from typing import Any

import PIL
from PIL import Image

from feedline import _pixels
from feedline._pillow import checks, cores, operations
from feedline._pillow.cores import Core
from feedline._pillow.deferred import Deferred, StandIn
from feedline._pillow.plans import Origin, Planned

# Methods of Pillow's that only call their core's methods, and never hand it to C. The first have
# quicker forms for any core, and the others only for one that is deferred.
_QUICKER = frozenset({"Image.convert", "Image.resize", "Image.__transformer"})
_DEFERRING = _QUICKER | {"Image.copy", "Image.crop", "Image.load", "Image.transpose"}
_PILLOWS = vars(Image)
_SLOT = "_im" if hasattr(Image.Image, "im") else "im"  # It is a property from Pillow 11.
# A file is read in steps, since it may go on long after its image, as with a phone's video.
_BYTES_READ = 1 << 18, 1 << 20, 1 << 22, 1 << 24, 1 << 26


def packed_if_deferred(image: Image.Image) -> bytes | None:
    held = vars(image).get(_SLOT)
    return held.packed() if type(held) is Deferred and held.size == image.size else None


def hook_images(_: object) -> None:
    original = inspect.getattr_static(Image.Image, "im", None)
    read = original.fget if original else _read_attribute
    write = original.fset if original else _write_attribute

    def read_for_caller(image: Image.Image) -> Any:
        core, caller = read(image), sys._getframe(1)
        name = caller.f_code.co_qualname if caller.f_globals is _PILLOWS else ""
        if type(core) is Deferred:
            if name in _DEFERRING and not core.is_made:
                return core
            write(image, core := core.core)
        return StandIn(core) if name in _QUICKER and type(core) is cores.CORE else core

    Image.Image.im = property(read_for_caller, write)  # type: ignore[assignment]
    if int(PIL.__version__.partition(".")[0]) < 13:  # From then on its own is as quick.
        cores.IMAGING.blend = functools.partial(_blend, cores.IMAGING.blend)


def _read_attribute(image: Image.Image) -> Any:
    try:
        return vars(image)["im"]
    except KeyError:
        raise AttributeError("im") from None


def _write_attribute(image: Image.Image, core: Any) -> None:
    vars(image)["im"] = core


def _blend(pillows: Any, *arguments: Any) -> Core:
    made = len(arguments) == 3 and checks.blends(pillows) and operations.blend(*arguments)
    return made or pillows(*arguments)


def hook_filters(module: Any) -> None:
    original = module.BuiltinFilter.filter

    @functools.wraps(original)
    def apply(kernel: Any, image: Core) -> Core:
        return original(kernel, StandIn(image) if cores.is_rgb(image) else image)

    if original.__globals__ is vars(module):
        module.BuiltinFilter.filter = apply


def hook_jpegs(module: Any) -> None:
    kind = module.JpegImageFile

    def load(image: Any) -> Any:
        is_usual = image.tile and type(image) is kind and _is_as_opened(image)
        if is_usual and _loads_as_released(image) and checks.decodes():
            _defer(image)
        return super(kind, image).load()

    if "load" not in vars(kind):
        kind.load = load


def _loads_as_released(image: Any) -> bool:
    """A patch of any step that deferring would skip must keep its effect."""
    kind = type(image)
    steps = super(kind, kind).load, kind.load_prepare, kind.load_read, kind.load_end
    return (
        _are_pillows(*steps)
        and vars(image).keys().isdisjoint(("load_prepare", "load_read", "load_end"))
        and not hasattr(image, "load_seek")
        and "jpeg" not in Image.DECODERS
    )


@functools.lru_cache(1)
def _are_pillows(*steps: object) -> bool:
    homes = (getattr(step, "__globals__", {}).get("__name__") for step in steps)
    return all(home in ("PIL.ImageFile", "PIL.JpegImagePlugin") for home in homes)


def _is_as_opened(image: Any) -> bool:
    """It is not after draft(), for one."""
    whole = (0, 0, *image.size), None  # The second is how Pillow says it from 13.1.
    return (
        image.mode in ("RGB", "L")
        and any(image.tile == [("jpeg", part, 0, (image.mode, ""))] for part in whole)
        and not (image.decoderconfig or image.info.get("progressive"))
        and image.fp is not None
        and not getattr(image.fp, "closed", False)
        and vars(image).get(_SLOT) is None
        and cores.fits(image.size)
    )


def _defer(image: Any) -> None:
    """Unless the file is in doubt, it leaves the image and its file as Pillow's load() would."""
    file, (width, height), content = image.fp, image.size, b""
    file.seek(0)
    for most in _BYTES_READ:
        content += file.read(most - len(content))
        if length := _pixels.plain_jpeg_length(content, width, height, len(image.mode)):
            break
        if len(content) < most:
            return
    else:
        return
    if image._exclusive_fp and image._close_exclusive_fp_after_loading:
        file.close()
    elif (whole_blocks := length + -length % image.decodermaxblock) < len(content):
        file.seek(whole_blocks)
    image.im = Deferred(Planned.of(Origin(content[:length], image.size, True), image.mode))
    image.tile, image.readonly, image.map, image.fp = [], 0, None, None
