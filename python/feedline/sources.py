"""Sources: datasets that feedline reads and decodes itself, a batch at a time."""

import errno as _errno
import functools as _functools
import os as _os
import random as _random
import threading as _threading
import typing as _typing
from collections import abc as _abc

import numpy as _np

from feedline import _arguments, _errors, _native, _source_base
from feedline import ops as _ops
from feedline._batch import host_arrays as _host_arrays

__all__ = ["ImageFolder", "ImageList"]

_INDEXING = "__getitem__", "__len__"
_Path = str | bytes | _os.PathLike[str] | _os.PathLike[bytes]
_Step = _abc.Callable[[_typing.Any], _typing.Any]
_Transform = _abc.Sequence[_ops._Op | _Step] | None


def _encode_path(name: str, path: _Path) -> bytes:
    if not isinstance(path, str | bytes | _os.PathLike):
        raise TypeError(f"{name} must be a path, got {path!r}")
    encoded = _os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"{name} must be a path with no NUL in it, got {path!r}")
    return encoded


def _split(transform: _Transform) -> "tuple[list[_native.OpTuple], list[_Step]]":
    """The native ops, and the callables after them."""
    steps = [] if transform is None else transform
    if not isinstance(steps, _abc.Sequence):
        raise TypeError(f"transform must be a list of feedline.ops, got {transform!r}")
    specs: list[_native.OpTuple] = []
    callables: list[_Step] = []
    for place, step in enumerate(steps):
        if isinstance(step, _ops._Op) and not callables:
            specs += step._specs
        elif isinstance(step, _ops._Op):
            raise ValueError(
                f"transform[{place}], {step!r}, follows a Python callable; put feedline's ops first"
            )
        elif callable(step) and not (isinstance(step, type) and issubclass(step, _ops._Op)):
            callables.append(step)
        else:
            raise TypeError(
                f"transform[{place}] must be made by feedline.ops or be callable, got {step!r}"
            )
    return specs, callables


def _refusal(index: int, message: str, missing_path: str) -> _errors.SampleError:
    error = _errors.SampleError(message, index)
    if missing_path:  # By which the trainer tells a worker that lacks the data.
        error.__cause__ = FileNotFoundError(_errno.ENOENT, "No such file", missing_path)
    return error


class _Loaders(_threading.local):
    """Each thread and process has its own."""

    own: _native.ImageLoader | None = None

    def __reduce__(self) -> tuple[_typing.Any, ...]:
        return type(self), ()


class _ImageSource(_source_base.BatchSource):
    def __init__(
        self,
        list_files: _abc.Callable[[], _native.Listing],
        transform: _Transform,
        layout: str,
        cache_bytes: int,
    ) -> None:
        # Listing can take minutes, so the arguments are checked first.
        specs, self._callables = _split(transform)
        channels_first = _arguments.choice("layout", layout, ("HWC", "CHW")) == "CHW"
        cache_bytes = _arguments.whole("cache_bytes", cache_bytes, range(2**46))
        self._source = _native.Source(list_files(), specs, channels_first, cache_bytes)
        self._loaders = _Loaders()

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
        (sample,) = self._read([number % len(self)], self._seeds(1, None), lambda _: None)
        if isinstance(sample, Exception):
            raise sample
        image, label = sample
        for step in self._callables:
            image = step(image)
        return image, label

    def _read(
        self,
        indices: _abc.Sequence[int],
        seeds: _abc.Sequence[int],
        begin_row: _abc.Callable[[int], None],
    ) -> list[_typing.Any]:
        loader, type_name = self._loader(), self._type_name()
        rows = loader.load(indices, seeds, begin_row)
        _source_base.count(_source_base.FileWork(*loader.take_work()))
        return [
            _refusal(index, *row)
            if isinstance(row, tuple)
            else (_host_arrays.as_numpy(row, type_name), _np.int64(self._source.label(index)))
            for index, row in zip(indices, rows, strict=True)
        ]

    def _is_plain(self) -> bool:
        kind = type(self)
        is_own = all(getattr(kind, name) is vars(_ImageSource)[name] for name in _INDEXING)
        return is_own and not self._callables and not getattr(self, "__getitems__", None)

    def _seeds(self, count: int, places: tuple[int, int, int] | None) -> list[int]:
        if places is not None:
            return _native.sample_seeds(count, *places)
        return [_random.getrandbits(64) for _ in range(count)]

    def _stamp_check(self) -> _source_base.StampCheck:
        return _functools.partial(_native.StampCheck().is_unchanged, self._source)

    def _expect(self, indices: _abc.Sequence[int]) -> None:
        self._loader().expect(indices)

    def _native_source(self) -> _native.Source:
        return self._source

    def _loader(self) -> _native.ImageLoader:
        self._loaders.own = self._loaders.own or _native.ImageLoader(self._source)
        return self._loaders.own

    def _type_name(self) -> str | None:
        """That of the images, if NumPy lacks it."""
        return "bfloat16" if self._source.dtype() == "bfloat16" else None


class ImageList(_ImageSource):
    """JPEG, PNG, WebP or BMP files with an integer label each.

    Images are RGB, uint8 unless `transform` ends with Normalize, and in `layout` "HWC" or "CHW".
    Callables may follow the ops, and the first gets that image as a NumPy array. Each host keeps up
    to `cache_bytes` of the images decoded.
    """

    def __init__(
        self,
        paths: _abc.Iterable[_Path],
        labels: _abc.Iterable[int],
        transform: _Transform = None,
        *,
        layout: str = "HWC",
        cache_bytes: int = 0,
    ) -> None:
        for name, values in (("paths", paths), ("labels", labels)):
            if isinstance(values, str | bytes) or not isinstance(values, _abc.Iterable):
                raise TypeError(f"{name} must be a sequence, one for each sample, got {values!r}")

        def list_files() -> _native.Listing:
            return _native.list_files(
                [_encode_path(f"paths[{i}]", path) for i, path in enumerate(paths)],
                [_arguments.whole(f"labels[{i}]", label) for i, label in enumerate(labels)],
            )

        super().__init__(list_files, transform, layout, cache_bytes)


class ImageFolder(_ImageSource):
    """Like ImageList, for the images under `root`/CLASS/, in torchvision's classes and order."""

    classes: list[str]
    class_to_idx: dict[str, int]

    def __init__(
        self,
        root: _Path,
        transform: _Transform = None,
        *,
        layout: str = "HWC",
        cache_bytes: int = 0,
    ) -> None:
        def list_files() -> _native.Listing:
            self.classes, listing = _native.list_folder(
                _os.path.expanduser(_encode_path("root", root))
            )
            self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
            return listing

        super().__init__(list_files, transform, layout, cache_bytes)
