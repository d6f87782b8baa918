"""Splits a torchvision transform into the ops that feedline has, and the rest."""

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any

import torch

from feedline import ops
from feedline._recognition import stock

_PACKAGE = "torchvision.transforms"


@dataclasses.dataclass
class Prefix:
    names: list[str] = dataclasses.field(default_factory=list)  # Of the transforms that it has.
    geometry: list[Any] = dataclasses.field(default_factory=list)
    # What the image has become: "pillow", a plain "tensor" or torchvision's "image".
    kind: str = "pillow"
    is_scaled: bool = False  # To float32, from 0 to 1.
    normalize: ops.Normalize | None = None
    rest: list[Any] = dataclasses.field(default_factory=list)

    def native_ops(self) -> list[Any]:
        return [*self.geometry, *[self.normalize or ops.Normalize(0, 1)] * self.is_scaled]


def split(transform: object) -> Prefix:
    prefix = Prefix()
    for step in _steps(transform):
        name = None if prefix.rest else stock.name_of(step, _PACKAGE)
        if name is not None and _absorb(prefix, name, step):
            prefix.names.append(name)
        else:
            prefix.rest.append(step)
    return prefix


def _steps(transform: Any) -> Iterator[Any]:
    if stock.name_of(transform, _PACKAGE) == "Compose":
        for step in transform.transforms:
            yield from _steps(step)
    elif transform is not None:
        yield transform


def _absorb(prefix: Prefix, name: str, step: Any) -> bool:
    """False if the step is none of ours, or has an argument that ours lacks or refuses."""
    is_v2 = ".v2." in type(step).__module__
    try:
        if not prefix.is_scaled and (op := _geometric_op(name, step, is_v2, prefix.kind)):
            prefix.geometry.append(op)
            return True
        # The first transforms give a plain tensor for torchvision's image.
        return (is_v2 or prefix.kind != "image") and _convert(prefix, name, step)
    except (AttributeError, TypeError, ValueError):
        return False


def _convert(prefix: Prefix, name: str, step: Any) -> bool:
    is_pillow = prefix.kind == "pillow"
    if is_pillow and name in ("PILToTensor", "ToImage"):
        prefix.kind = "image" if name == "ToImage" else "tensor"
    elif is_pillow and name == "ToTensor" and torch.get_default_dtype() is torch.float32:
        prefix.kind, prefix.is_scaled = "tensor", True
    elif is_pillow or prefix.normalize is not None:
        return False
    elif name == "Normalize" and prefix.is_scaled:
        prefix.normalize = ops.Normalize([*map(float, step.mean)], [*map(float, step.std)])
    elif name in ("ToDtype", "ConvertImageDtype") and not prefix.is_scaled:
        prefix.is_scaled = step.dtype is torch.float32 and getattr(step, "scale", True) is True
        return prefix.is_scaled or step.dtype is torch.uint8
    else:
        return False
    return True


def _geometric_op(name: str, step: Any, is_v2: bool, kind: str) -> Any:
    if kind == "image" and not is_v2:
        return None
    if name in ("RandomHorizontalFlip", "RandomVerticalFlip"):
        return getattr(ops, name)(step.p)
    if name == "CenterCrop":
        return ops.CenterCrop(step.size)
    if name == "RandomCrop":
        return _random_crop(step, is_v2)
    if name not in ("Resize", "RandomResizedCrop"):
        return None
    # Only so is a tensor resized as Pillow would resize it.
    is_bilinear = getattr(step.interpolation, "value", step.interpolation) == "bilinear"
    if kind != "pillow" and not (is_bilinear and step.antialias is True):
        return None
    if name == "Resize":
        return ops.Resize(step.size, step.interpolation, step.max_size)
    return ops.RandomResizedCrop(step.size, step.scale, step.ratio, step.interpolation)


def _random_crop(step: Any, is_v2: bool) -> ops.RandomCrop | None:
    padding = step.padding
    if not isinstance(step.fill, numbers.Integral | tuple | list):
        return None
    if is_v2 and step.pad_if_needed and step.padding_mode != "constant":
        return None  # It pads once where ours pads twice, which mirrors other pixels.
    if is_v2 and padding is not None:
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    fill: Any = step.fill
    return ops.RandomCrop(step.size, padding, step.pad_if_needed, fill, step.padding_mode)
