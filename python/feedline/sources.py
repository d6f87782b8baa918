"""Native sources: lists of image files that executors load with no interpreter."""

import functools as _functools
import os as _os
import random as _random
import typing as _typing
from collections import abc as _abc

from feedline import _arguments, _native
from feedline import ops as _ops
from feedline._batch import host_arrays as _host_arrays

__all__ = ["ImageFolder", "ImageList"]

_Path = str | bytes | _os.PathLike[str] | _os.PathLike[bytes]


def _encode_path(name: str, path: _Path) -> bytes:
    if not isinstance(path, str | bytes | _os.PathLike):
        raise TypeError(f"{name} must be a path, got {path!r}")
    encoded = _os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"{name} must be a path with no NUL in it, got {path!r}")
    return encoded


def _specs(transform: _abc.Sequence[_ops._Op] | None) -> "list[_native.OpTuple]":
    steps = [] if transform is None else transform
    if not isinstance(steps, _abc.Sequence):
        raise TypeError(f"transform must be a list of feedline.ops, got {transform!r}")
    for place, step in enumerate(steps):
        if not isinstance(step, _ops._Op):
            raise TypeError(f"transform[{place}] must be made by feedline.ops, got {step!r}")
    return [step._spec for step in steps]


class _ImageSource:
    def __init__(
        self,
        list_files: _abc.Callable[[], _native.Listing],
        transform: _abc.Sequence[_ops._Op] | None,
        layout: str,
    ) -> None:
        # Listing can take minutes, so the arguments are checked first.
        specs = _specs(transform)
        channels_first = _arguments.choice("layout", layout, ("HWC", "CHW")) == "CHW"
        self._source = _native.Source(list_files(), specs, channels_first)

    @_functools.cached_property
    def samples(self) -> list[tuple[str, int]]:
        """Each (path, label). It is a copy: to load other files, make an ImageList."""
        return self._source.samples()

    @_functools.cached_property
    def targets(self) -> list[int]:
        """Each label. It is a copy, like `samples`."""
        return [label for _, label in self._source.samples()]

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> tuple[_typing.Any, _typing.Any]:
        """Loads one (image, label) in this process. Random ops draw from Python's `random`."""
        number = _arguments.whole("index", index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no sample {number} among {len(self)}")
        images, labels = self._source.load_one(number % len(self), _random.getrandbits(64))
        return _host_arrays.as_numpy(images, self._type_name())[0], labels[0]

    def _type_name(self) -> str | None:
        """That of the images, if NumPy lacks it."""
        return "bfloat16" if self._source.dtype() == "bfloat16" else None


class ImageList(_ImageSource):
    """JPEG, PNG, WebP or BMP files with an integer label each.

    Images are RGB, uint8 unless `transform` ends with Normalize, and in `layout` "HWC" or "CHW".
    """

    def __init__(
        self,
        paths: _abc.Iterable[_Path],
        labels: _abc.Iterable[int],
        transform: _abc.Sequence[_ops._Op] | None = None,
        *,
        layout: str = "HWC",
    ) -> None:
        for name, values in (("paths", paths), ("labels", labels)):
            if isinstance(values, str | bytes) or not isinstance(values, _abc.Iterable):
                raise TypeError(f"{name} must be a sequence, one for each sample, got {values!r}")

        def list_files() -> _native.Listing:
            return _native.list_files(
                [_encode_path(f"paths[{i}]", path) for i, path in enumerate(paths)],
                [_arguments.whole(f"labels[{i}]", label) for i, label in enumerate(labels)],
            )

        super().__init__(list_files, transform, layout)


class ImageFolder(_ImageSource):
    """Like ImageList, for the images under `root`/CLASS/, in torchvision's classes and order."""

    classes: list[str]
    class_to_idx: dict[str, int]

    def __init__(
        self,
        root: _Path,
        transform: _abc.Sequence[_ops._Op] | None = None,
        *,
        layout: str = "HWC",
    ) -> None:
        def list_files() -> _native.Listing:
            self.classes, listing = _native.list_folder(
                _os.path.expanduser(_encode_path("root", root))
            )
            self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
            return listing

        super().__init__(list_files, transform, layout)
