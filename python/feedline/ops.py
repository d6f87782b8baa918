"""Native image transforms, for the `transform` of a source.

Their arguments, distributions and pixels are those of torchvision's transforms on Pillow images.
An op only describes a step: executors carry the whole list out in one pass, in C++.
"""

import warnings as _warnings
from collections.abc import Sequence as _Sequence

from feedline import _arguments, _native

__all__ = [
    "CenterCrop",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
]

_Sides = int | _Sequence[int]
_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}


class _Op:
    def __init__(self, name: str, words: dict[str, str] | None = None, **numbers: object) -> None:
        self._description = ", ".join(
            f"{key}={value!r}" for key, value in (numbers | (words or {})).items()
        )
        values = {key: _arguments.numbers(f"{name}: {key}", it) for key, it in numbers.items()}
        self._specs = [(name, values, words or {})]  # Its own, then those of any ops inside it.
        _native.check_ops(self._specs)

    def __repr__(self) -> str:
        return f"{self._specs[0][0]}({self._description})"


def _filter(interpolation: object, antialias: bool | None) -> dict[str, str]:
    """Takes a name, torchvision's InterpolationMode or Pillow's Resampling."""
    if antialias is False:
        _warnings.warn("antialias=False is ignored, as it is for Pillow images", stacklevel=3)
    value = getattr(interpolation, "value", interpolation)
    name = _PILLOW_FILTERS.get(value, value) if isinstance(value, int) else value
    return {"interpolation": str(name)}


class Resize(_Op):
    """Resizes to `(height, width)`, or the shorter side to `size` and the longer in proportion.

    `max_size` limits the longer side. `interpolation` is "bilinear" or "bicubic".
    """

    def __init__(
        self,
        size: _Sides | None,
        interpolation: object = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__("Resize", _filter(interpolation, antialias), size=size, max_size=max_size)


class CenterCrop(_Op):
    """Takes the middle of the image, padding a smaller one with black."""

    def __init__(self, size: _Sides) -> None:
        super().__init__("CenterCrop", size=size)


class RandomCrop(_Op):
    """Pads the image, then takes a crop from anywhere in it.

    `padding` is for all sides, for (left and right, top and bottom), or for (left, top, right,
    bottom). `padding_mode` is "constant", which uses `fill`, "edge", "reflect" or "symmetric".
    """

    def __init__(
        self,
        size: _Sides,
        padding: _Sides | None = None,
        pad_if_needed: bool = False,
        fill: int | _Sequence[int] = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(
            "RandomCrop",
            {"padding_mode": str(padding_mode)},
            size=size,
            padding=padding,
            pad_if_needed=pad_if_needed,
            fill=fill,
        )


class RandomResizedCrop(_Op):
    """Takes a crop whose share of the area is within `scale` and whose width over height is within
    `ratio`, and resizes it to `size`."""

    def __init__(
        self,
        size: _Sides,
        scale: _Sequence[float] = (0.08, 1.0),
        ratio: _Sequence[float] = (3 / 4, 4 / 3),
        interpolation: object = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        words = _filter(interpolation, antialias)
        super().__init__("RandomResizedCrop", words, size=size, scale=scale, ratio=ratio)


class RandomHorizontalFlip(_Op):
    """Swaps left and right with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__("RandomHorizontalFlip", p=p)


class RandomVerticalFlip(_Op):
    """Swaps top and bottom with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__("RandomVerticalFlip", p=p)


class Normalize(_Op):
    """Gives `(value / 255 - mean) / std` as "float32", "float16" or "bfloat16". It comes last.

    `mean` and `std` are one number, or one for each channel. `dtype` may be NumPy's or torch's.
    """

    def __init__(
        self,
        mean: float | _Sequence[float],
        std: float | _Sequence[float],
        dtype: object = "float32",
    ) -> None:
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        super().__init__("Normalize", {"dtype": name}, mean=mean, std=std)
