"""Native forms of torchvision's steps from a Pillow image to a normalised tensor.

Each is given the function that it stands for, and gives None for a call that it leaves to that.
"""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch._C import _get_mkldnn_enabled, _has_storage

from feedline import _pixels
from feedline._pillow import checks, cores, hooks

Function = Callable[..., Any]

# torch chooses how to convolve by the shapes, so each needs a check, which costs one call.
_MOST_CONVOLUTIONS = 16
_convolves: dict[object, bool] = {}


def to_tensor(original: Function, pic: Any = None, *more: Any, **named: Any) -> torch.Tensor | None:
    if more or named or not isinstance(pic, Image.Image) or pic.mode != "RGB" or 1 in pic.size:
        return None
    is_usual = torch.get_default_dtype() is torch.float32 and type(pic).__module__[:4] == "PIL."
    return _to_tensor(pic) if is_usual and _converts(original) else None


def _to_tensor(image: Image.Image) -> torch.Tensor | None:
    if (packed := hooks.packed_if_deferred(image)) is None:
        image.load()
        if not cores.is_rgb(image.im) or image.im.size != image.size:
            return None
        packed = cores.read_packed(image.im)
    width, height = image.size
    planes = torch.empty(3, height, width, dtype=torch.float32, device="cpu")
    _pixels.to_planes(packed, width, height, planes.data_ptr())
    return planes


@checks.once
def _converts(original: Function) -> bool:
    image = Image.Image()._new(checks.noise((40, 30)))
    return _are_equal(_to_tensor(image), original(image))


def normalize(
    original: Function,
    image: Any = None,
    mean: Any = None,
    std: Any = None,
    inplace: object = False,
    *more: Any,
    **named: Any,
) -> torch.Tensor | None:
    if more or named or inplace or not _is_plain(image) or image.ndim != 3:
        return None
    means, deviations = _three_numbers(mean), _three_numbers(std)
    if means is None or deviations is None or min(map(abs, deviations)) < 1e-30:
        return None
    return _normalize(image, means, deviations) if _normalizes(original) else None


def _normalize(image: Any, means: list[float], deviations: list[float]) -> torch.Tensor | None:
    (channels, height, width), strides = image.shape, image.stride()
    is_planar = strides == (height * width, width, 1)
    if channels != 3 or min(height, width) < 2 or not (is_planar or strides == (1, 3 * width, 3)):
        return None
    out = torch.empty_like(image)
    _pixels.normalize(
        image.data_ptr(), height * width, is_planar, means, deviations, out.data_ptr()
    )
    return out


@checks.once
def _normalizes(original: Function) -> bool:
    numbers = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    images = _noise(30, 40), _noise(30, 40).contiguous()
    return all(_are_equal(_normalize(it, *numbers), original(it, *numbers)) for it in images)


def convolve(original: Function, *arguments: Any, **named: Any) -> torch.Tensor | None:
    """For a blur: one image, and the same weights for each of its three channels."""
    if len(arguments) != 2 or named != {"groups": 3} or not all(map(_is_plain, arguments)):
        return None
    image, weights = arguments
    if image.shape[:-2] != (1, 3) or weights.shape[:-2] != (3, 1) or weights.stride(0):
        return None
    if not image.is_contiguous() or not weights[0].is_contiguous() or not weights.numel():
        return None
    if torch.is_autocast_enabled("cpu"):
        return None
    case = image.shape, weights.shape, torch.get_num_threads(), _get_mkldnn_enabled()
    if case not in _convolves and len(_convolves) < _MOST_CONVOLUTIONS:
        noise = _noise(*image.shape[2:]).contiguous()[None]
        taps = _noise(*weights.shape[2:])[0].contiguous().expand(weights.shape)
        ours = _convolve(noise, taps)
        _convolves[case] = ours is not None and _are_equal(ours, original(noise, taps, groups=3))
    return _convolve(image, weights) if _convolves.get(case) else None


def _convolve(image: torch.Tensor, weights: torch.Tensor) -> torch.Tensor | None:
    taps = weights.shape[2:]
    shape = [side - tap + 1 for side, tap in zip(image.shape[2:], taps, strict=True)]
    if any(side < least for side, least in zip(shape, _pixels.LEAST_CONVOLVED, strict=True)):
        return None
    out = image.new_empty((1, 3, *shape))
    for plane, made in zip(image[0], out[0], strict=True):
        _pixels.convolve(plane.data_ptr(), weights.data_ptr(), taps, made.data_ptr(), shape)
    return out


def _noise(height: int, width: int) -> torch.Tensor:
    """With each pixel's channels together."""
    packed = cores.read(checks.noise((width, height)))[..., :3].copy()
    return torch.from_numpy(packed).permute(2, 0, 1).float() / 255


def _is_plain(tensor: Any) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and not (tensor.requires_grad or tensor.is_neg() or tensor.is_nested)
        and tensor.layout is torch.strided
        and _has_storage(tensor)
    )


def _three_numbers(given: Any) -> list[float] | None:
    if type(given) not in (list, tuple):
        given = given.tolist() if _is_plain(given) and given.shape == (3,) else []
    are_plain = len(given) == 3 and {float, int}.issuperset(map(type, given))
    return list(given) if are_plain and sum(map(abs, given)) < 1 << 24 else None


def _are_equal(ours: torch.Tensor | None, theirs: torch.Tensor) -> bool:
    return ours is not None and ours.stride() == theirs.stride() and torch.equal(ours, theirs)
