"""Native forms of a core's methods. Each gives None for a call that it leaves to Pillow."""

from typing import Any

import numpy as np

from feedline import _pixels
from feedline._pillow import cores
from feedline._pillow.cores import Core

AFFINE = 0
BILINEAR, BICUBIC = 2, 3
_CONVERSIONS = {("RGB", "HSV"): _pixels.rgb_to_hsv, ("HSV", "RGB"): _pixels.hsv_to_rgb}


def convert(core: Core, mode: object, dither: object = 0) -> Core | None:
    if type(mode) is not str or not isinstance(dither, int) or not cores.fits(core.size):
        return None
    if (change := _CONVERSIONS.get((core.mode, mode))) is None:
        return None
    change(pixels := cores.read(core))
    return cores.make(pixels, mode)


def blend(one: Core, other: Core, alpha: Any) -> Core | None:
    if not (cores.is_rgb(one) and cores.is_rgb(other) and one.size == other.size):
        return None
    if not _are_modest([alpha], 1) or alpha in (0, 1):
        return None
    _pixels.blend(pixels := cores.read(one), cores.read(other), alpha)
    return cores.make(pixels)


def filter_3x3(core: Core, size: object, divisor: Any, offset: Any, weights: Any) -> Core | None:
    if not (cores.is_rgb(core) and size == (3, 3) and _are_modest(weights, 9)):
        return None
    if not _are_modest([divisor, offset], 2) or abs(divisor) < 1:
        return None
    pixels, shares = cores.read(core), np.array(weights, np.float32) / np.float32(divisor)
    _pixels.filter_3x3(pixels, shares.tolist(), offset, out := pixels.copy())
    return cores.make(out)


def transform(
    core: Core, box: object, source: Core, method: object, matrix: Any, by: object, clears: object
) -> Core | None:
    """It draws on `core`, and gives that."""
    if not (cores.is_rgb(core) and cores.is_rgb(source) and box == (0, 0, *core.size)):
        return None
    if len(source) > 4 * len(core):  # Copying it out would cost more than is saved.
        return None
    if not all(isinstance(each, int) for each in (method, by, clears)):
        return None
    if method != AFFINE or by not in (BILINEAR, BICUBIC) or not _are_modest(matrix, 6):
        return None
    _pixels.warp(cores.read(source), matrix, by == BICUBIC, bool(clears), out := cores.read(core))
    core.paste(cores.view(out, "RGB"), box)
    return core


def _are_modest(numbers: Any, count: int) -> bool:
    """Whether they are plain numbers with which no sum overflows."""
    if type(numbers) not in (tuple, list) or len(numbers) != count:
        return False
    return all(isinstance(it, int | float) and -1e5 < it < 1e5 for it in numbers)
