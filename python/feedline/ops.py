"""Native image transforms, for the `transform` of a source.

Their arguments, distributions and pixels are those of torchvision's transforms on Pillow images.
An op only describes a step: executors carry the whole list out in one pass, in C++.
"""

import warnings as _warnings
from collections.abc import Iterable as _Iterable
from collections.abc import Sequence as _Sequence

from feedline import _arguments, _native

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "GaussianBlur",
    "Normalize",
    "RandAugment",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "TrivialAugmentWide",
]

_Sides = int | _Sequence[int]
_Reals = float | _Sequence[float]
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class _Op:
    def __init__(
        self,
        name: str,
        words: dict[str, str] | None = None,
        inner: "_Sequence[_native.OpTuple]" = (),
        **numbers: object,
    ) -> None:
        self._description = ", ".join(
            f"{key}={value!r}" for key, value in (numbers | (words or {})).items()
        )
        values = {key: _arguments.numbers(f"{name}: {key}", it) for key, it in numbers.items()}
        # Its own, then those of any ops inside it.
        self._specs: list[_native.OpTuple] = [(name, values, words or {}), *inner]
        # These allow the most after Normalize. Where they really stand is checked with the list.
        may_follow = all(spec[0] in ("RandomApply", "RandomErasing") for spec in self._specs)
        _native.check_ops(Normalize(0, 1)._specs + self._specs if may_follow else self._specs)

    def __repr__(self) -> str:
        return f"{self._specs[0][0]}({self._description})"


def _filter(interpolation: object, antialias: bool | None = True) -> dict[str, str]:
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
    """Gives `(value / 255 - mean) / std` as "float32", "float16" or "bfloat16".

    It comes last, except that RandomErasing may follow it.
    `mean` and `std` are one number, or one for each channel. `dtype` may be NumPy's or torch's.
    """

    def __init__(
        self,
        mean: float | _Sequence[float],
        std: float | _Sequence[float],
        dtype: object = "float32",
        *,
        inplace: bool = False,
    ) -> None:
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        super().__init__("Normalize", {"dtype": name}, mean=mean, std=std)


class ColorJitter(_Op):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is `(low, high)` or one number: how far a factor may be from 1, or the hue's shift from 0.
    The shift is a share of the colour circle, up to 0.5 either way.
    """

    def __init__(
        self,
        brightness: _Reals | None = 0,
        contrast: _Reals | None = 0,
        saturation: _Reals | None = 0,
        hue: _Reals | None = 0,
    ) -> None:
        super().__init__(
            "ColorJitter", brightness=brightness, contrast=contrast, saturation=saturation, hue=hue
        )


class RandomGrayscale(_Op):
    """Makes the image grey with probability `p`. It keeps its three channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__("RandomGrayscale", p=p)


class GaussianBlur(_Op):
    """Blurs with a standard deviation of `sigma`, or with one drawn from `(low, high)`.

    `kernel_size` is odd: one side, or `(width, height)`.
    """

    def __init__(self, kernel_size: _Sides, sigma: _Reals = (0.1, 2.0)) -> None:
        super().__init__("GaussianBlur", kernel_size=kernel_size, sigma=sigma)


class RandomSolarize(_Op):
    """With probability `p`, inverts the levels from `threshold` up. Levels run from 0 to 255."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__("RandomSolarize", threshold=threshold, p=p)


class RandAugment(_Op):
    """Does `num_ops` of 14 operations, chosen at random, at a strength of `magnitude`.

    `magnitude` is below `num_magnitude_bins`. Shears and turns use `interpolation`, which is
    "nearest", "bilinear" or "bicubic", and what they or a shift uncover gets `fill`, or black.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: object = "nearest",
        fill: _Reals | None = None,
    ) -> None:
        super().__init__(
            "RandAugment",
            _filter(interpolation),
            num_ops=num_ops,
            magnitude=magnitude,
            num_magnitude_bins=num_magnitude_bins,
            fill=0 if fill is None else fill,
        )


class TrivialAugmentWide(_Op):
    """Does one of RandAugment's operations, at a random strength from a wider range."""

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: object = "nearest",
        fill: _Reals | None = None,
    ) -> None:
        super().__init__(
            "TrivialAugmentWide",
            _filter(interpolation),
            num_magnitude_bins=num_magnitude_bins,
            fill=0 if fill is None else fill,
        )


class RandomApply(_Op):
    """Does all of `transforms` with probability `p`, and otherwise none.

    They are any of these ops but Normalize.
    """

    def __init__(self, transforms: _Iterable[_Op], p: float = 0.5) -> None:
        if not isinstance(transforms, _Iterable):
            raise TypeError(
                f"RandomApply: transforms must be a list of feedline.ops, got {transforms!r}"
            )
        held = list(transforms)
        for place, op in enumerate(held):
            if not isinstance(op, _Op):
                raise TypeError(
                    f"RandomApply: transforms[{place}] must be made by feedline.ops, got {op!r}; "
                    "a Python callable goes after the ops, and makes its own random choice"
                )
        inner = [spec for op in held for spec in op._specs]
        super().__init__("RandomApply", None, inner, count=len(inner), p=p)
        self._description = f"{held!r}, p={p!r}"


class RandomErasing(_Op):
    """With probability `p`, overwrites a rectangle whose share of the area is within `scale` and
    whose height over width is within `ratio`.

    `value` is one number, one for each channel, or "random" for standard normal noise. After
    Normalize it is in normalised units, and before it a level from 0 to 255. `inplace` has no
    effect.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: _Sequence[float] = (0.02, 0.33),
        ratio: _Sequence[float] = (0.3, 3.3),
        value: _Reals | str = 0,
        inplace: bool = False,
    ) -> None:
        if isinstance(value, str):
            super().__init__("RandomErasing", {"value": value}, p=p, scale=scale, ratio=ratio)
        else:
            super().__init__("RandomErasing", p=p, scale=scale, ratio=ratio, value=value)
