"""Whether the installed Pillow gives the bytes that ours do. What differs is left to it.

Each check runs once in a process, on small images, when it is first needed.
"""

import functools
import hashlib
import io
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from feedline._pillow import cores, operations, plans
from feedline._pillow.cores import Core, Size
from feedline._pillow.plans import Origin, Planned

# Before and after. The last three lie on both sides of the rule for starting along y.
_RESIZES = [((37, 23), (16, 31)), ((30, 41), (21, 22)), ((30, 40), (21, 22)), ((9, 40), (14, 13))]


def once(check: Callable[..., bool]) -> Callable[..., bool]:
    @functools.cache
    def passes(*arguments: Any) -> bool:
        try:
            return check(*arguments)
        except Exception:  # Its private parts are not what they were.
            logging.getLogger("feedline").debug("a check of Pillow has failed", exc_info=True)
            return False

    return passes


def noise(size: Size, mode: str = "RGB") -> Core:
    """It takes nothing from any generator that a dataset could see."""
    levels = hashlib.shake_128(repr((size, mode)).encode()).digest(size[0] * size[1] * 4)
    return cores.make(np.frombuffer(bytearray(levels), np.uint8).reshape(*size[::-1], 4), mode)


def _are_equal(one: Core, other: Core) -> bool:
    if one.mode == other.mode == "L":
        one, other = one.convert("RGB"), other.convert("RGB")
    return one.mode == other.mode and np.array_equal(cores.read(one), cores.read(other))


def _gives(planned: Planned, expected: Core) -> bool:
    return _are_equal(planned.to_core(), expected)


@once
def decodes() -> bool:
    size = 35, 19
    picture = Image.Image()._new(noise(size))
    grey = Image.Image()._new(noise(size).getband(0))
    for image, subsampling in ((picture, 0), (picture, 1), (picture, 2), (grey, 0)):
        image.save(file := io.BytesIO(), "JPEG", subsampling=subsampling)
        expected = plans.decode_with_pillow(file.getvalue(), size, image.mode)
        if not _gives(Planned.of(Origin(file.getvalue(), size, True), image.mode), expected):
            return False
    return True


@once
def resizes(by: int, may_start_along_y: bool) -> bool:
    for before, after in _RESIZES:
        core = noise(before)
        resized = plans.of_core(core).resize(after, plans.FILTERS[by], may_start_along_y)
        if not _gives(resized, core.resize(after, by, (0, 0, *before))):
            return False
    return True


@once
def converts() -> bool:
    pairs = (noise((64, 64), "RGB"), "HSV"), (noise((64, 64), "HSV"), "RGB")
    return all(_are_equal(operations.convert(it, mode), it.convert(mode)) for it, mode in pairs)


@once
def blends(pillows: Callable[..., Core]) -> bool:
    pair = noise((64, 32)), noise((64, 32)).transpose(Image.Transpose.ROTATE_180)
    return all(
        _are_equal(operations.blend(*pair, alpha), pillows(*pair, alpha))
        for alpha in (0.1, 0.6, 1.3, -0.7)
    )


@once
def filters() -> bool:
    core = noise((64, 32))
    kernels = (10, 3, (1, 2, -3, 4, 5, 0, -2, 1, 2)), (13, 0, (1, 1, 1, 1, 5, 1, 1, 1, 1))
    return all(
        _are_equal(operations.filter_3x3(core, (3, 3), *kernel), core.filter((3, 3), *kernel))
        for kernel in kernels
    )


@once
def transforms(method: str) -> bool:
    """`method` is the core's, whose name depends on the release."""
    source, box = noise((23, 17)), (0, 0, 29, 21)
    for by in (operations.BILINEAR, operations.BICUBIC):
        for clears, matrix in enumerate([(0.9, 0.3, -2.1, -0.2, 1.1, 0.7), (1, 0, -2.5, 0, 1, 1)]):
            ours, pillows = noise(box[2:]), noise(box[2:])
            arguments = box, source, operations.AFFINE, matrix, by, clears
            getattr(pillows, method)(*arguments)
            if not _are_equal(operations.transform(ours, *arguments), pillows):
                return False
    return True
