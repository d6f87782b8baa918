"""Sources: datasets that feedline reads and decodes itself, a batch at a time."""

import copy as _copy
import errno as _errno
import functools as _functools
import os as _os
import random as _random
import threading as _threading
import typing as _typing
from collections import abc as _abc

from feedline import _arguments, _columns, _errors, _native, _source_base
from feedline import decode as _decode
from feedline._batch import host_arrays as _host_arrays

__all__ = ["ImageFolder", "ImageList", "Table"]

_Path = str | bytes | _os.PathLike[str] | _os.PathLike[bytes]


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


class _Source(_source_base.BatchSource):
    """One whose rows are in a native table."""

    _source: _native.Source
    _loaders: _Loaders

    def __len__(self) -> int:
        return self._size()

    def __getitem__(self, index: int) -> _typing.Any:
        """Loads one sample in this process. Random ops draw from Python's `random`."""
        number = _arguments.whole("index", index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no sample {number} among {len(self)}")
        return self._sample(number % len(self))

    def _size(self) -> int:
        return len(self._source)

    def _sample(self, index: int) -> _typing.Any:
        (sample,) = self._read([index], self._seeds(1, None), lambda _: None)
        if isinstance(sample, Exception):
            raise sample
        return sample

    def _read(
        self,
        indices: _abc.Sequence[int],
        seeds: _abc.Sequence[int],
        begin_row: _abc.Callable[[int], None],
    ) -> list[_typing.Any]:
        loader, names = self._loader(), self._names()
        rows = loader.load(indices, seeds, begin_row)
        _source_base.count(_source_base.FileWork(*loader.take_work()))
        odd_types = [it if it == "bfloat16" else None for it in self._source.dtypes()]

        def assemble(arrays: list[_typing.Any]) -> _typing.Any:
            values = [
                array[0] if array.ndim == 1 else _host_arrays.as_numpy(array, type_name)
                for array, type_name in zip(arrays, odd_types, strict=True)
            ]
            return tuple(values) if names is None else dict(zip(names, values, strict=True))

        return [
            _refusal(index, *row) if isinstance(row, tuple) else assemble(row)
            for index, row in zip(indices, rows, strict=True)
        ]

    def _is_plain(self) -> bool:
        kind = type(self)
        is_own = kind.__getitem__ is _Source.__getitem__ and kind.__len__ is _Source.__len__
        return is_own and not self._runs_python() and not getattr(self, "__getitems__", None)

    def _runs_python(self) -> bool:
        raise NotImplementedError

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


class _ImageSource(_Source):
    _with_sidecars: _native.Source | None = None

    def __init__(
        self,
        list_files: _abc.Callable[[], _abc.Sequence[_native.Listing | None]],
        transform: _decode._Transform,
        layout: str,
        cache_bytes: int,
    ) -> None:
        """`list_files` gives the listing, and any in which the "._" files of macOS count."""
        # Listing can take minutes, so the arguments are checked first.
        image = _decode.Image("", transform, layout=layout)
        cache_bytes = _arguments.whole("cache_bytes", cache_bytes, range(2**46))
        outputs = [image._output(0, ""), _decode.Int("")._output(0, "")]
        self._source, *others = (
            _native.Source([it], outputs, cache_bytes) for it in list_files() if it is not None
        )
        if others:
            (self._with_sidecars,) = others
        self._callables = image._callables
        self._loaders = _Loaders()

    @_functools.cached_property
    def samples(self) -> list[tuple[str, int]]:
        """Each (path, label). It is a copy: to load other files, make an ImageList."""
        return self._source.samples()

    @_functools.cached_property
    def targets(self) -> list[int]:
        """Each label. It is a copy, like `samples`."""
        return [label for _, label in self._source.samples()]

    def _sample(self, index: int) -> tuple[_typing.Any, _typing.Any]:
        image, label = super()._sample(index)
        return _apply(self._callables, image), label

    def _runs_python(self) -> bool:
        return bool(self._callables)

    def _as_counted(self, size: object) -> "_ImageSource":
        if self._with_sidecars is None or size != len(self._with_sidecars):
            return self
        other = _copy.copy(self)
        other._source, other._with_sidecars = self._with_sidecars, self._source
        other._loaders = _Loaders()
        return other


def _apply(steps: _abc.Iterable[_decode._Step], value: _typing.Any) -> _typing.Any:
    for step in steps:
        value = step(value)
    return value


class ImageList(_ImageSource):
    """Image files with an integer label each.

    Images are RGB, uint8 unless `transform` ends with Normalize, and in `layout` "HWC" or "CHW".
    Callables may follow the ops, and the first gets that image as a NumPy array. Each host keeps up
    to `cache_bytes` of the images decoded.
    """

    def __init__(
        self,
        paths: _abc.Iterable[_Path],
        labels: _abc.Iterable[int],
        transform: _decode._Transform = None,
        *,
        layout: str = "HWC",
        cache_bytes: int = 0,
    ) -> None:
        for name, values in (("paths", paths), ("labels", labels)):
            if isinstance(values, str | bytes) or not isinstance(values, _abc.Iterable):
                raise TypeError(f"{name} must be a sequence, one for each sample, got {values!r}")

        def list_files() -> list[_native.Listing]:
            encoded = [_columns.encode_path(f"paths[{i}]", it) for i, it in enumerate(paths)]
            numbers = [_columns.label(f"labels[{i}]", it) for i, it in enumerate(labels)]
            return [_native.list_files(encoded, numbers)]

        super().__init__(list_files, transform, layout, cache_bytes)


class ImageFolder(_ImageSource):
    """Like ImageList, for the images under `root`/CLASS/, in torchvision's classes and order."""

    classes: list[str]
    class_to_idx: dict[str, int]

    def __init__(
        self,
        root: _Path,
        transform: _decode._Transform = None,
        *,
        layout: str = "HWC",
        cache_bytes: int = 0,
    ) -> None:
        def list_files() -> list[_native.Listing | None]:
            self.classes, listing, with_sidecars = _native.list_folder(
                _os.path.expanduser(_columns.encode_path("root", root))
            )
            self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
            return [listing, with_sidecars]

        super().__init__(list_files, transform, layout, cache_bytes)


class Table(_Source):
    """The rows of a dict of sequences, or of a pandas or Arrow table. Each sample is a dict.

    `fields` maps each name in a sample to one of feedline.decode, and only their columns are read.
    With none, a sample is the row as it is stored. `transform` is a function of the sample.
    """

    def __init__(
        self,
        columns: _typing.Any,
        fields: _abc.Mapping[str, _decode._Decoder] | None = None,
        *,
        transform: _decode._Step | None = None,
    ) -> None:
        if isinstance(transform, _abc.Sequence):
            raise TypeError(
                f"transform must be callable, got {transform!r}; ops go in decode.Image(key, ops)"
            )
        self._transform = _arguments.function_or_none("transform", transform)
        self._stored: dict[_abc.Hashable, _typing.Any] | None = None
        self._callables: dict[str, list[_decode._Step]] = {}  # For every field.
        self._loaders = _Loaders()
        if fields is None:
            self._stored = _columns.take(columns, _columns.names_of(columns))
        else:
            self._source = _native_table(columns, _checked(fields))
            self._callables = {name: it._callables for name, it in fields.items()}

    def _size(self) -> int:
        return len(self._source if self._stored is None else next(iter(self._stored.values())))

    def _sample(self, index: int) -> _typing.Any:
        if self._stored is None:
            decoded = super()._sample(index)
            sample = {name: _apply(self._callables[name], it) for name, it in decoded.items()}
        else:
            sample = {
                name: _columns.own_copy(column[index]) for name, column in self._stored.items()
            }
        return sample if self._transform is None else self._transform(sample)

    def _runs_python(self) -> bool:
        has_callables = self._transform is not None or any(self._callables.values())
        return has_callables or self._stored is not None

    def _expect(self, indices: _abc.Sequence[int]) -> None:
        if self._stored is None:
            super()._expect(indices)

    def _names(self) -> tuple[str, ...]:
        return tuple(self._callables)


def _checked(fields: object) -> list[_decode._Decoder]:
    if not isinstance(fields, _abc.Mapping) or not fields:
        raise TypeError(f"fields must be a dict from names to feedline.decode's, got {fields!r}")
    for name, decoder in fields.items():
        if not isinstance(name, str) or not isinstance(decoder, _decode._Decoder):
            raise TypeError(
                "fields must map names to decoders, such as decode.Image('path'), "
                f"got {name!r}: {decoder!r}"
            )
    return list(fields.values())


def _native_table(table: _typing.Any, decoders: list[_decode._Decoder]) -> _native.Source:
    """Decoders of one kind that have one key share a column."""
    every = _columns.names_of(table)
    found = {(it._KIND, it._key): _columns.find(it._key, every) for it in decoders}
    columns = _columns.take(table, dict.fromkeys(name for it in found.values() for name in it))
    listings = [
        _columns.listing(kind, key, [columns[name] for name in names])
        for (kind, key), names in found.items()
    ]
    outputs = [it._output(list(found).index((it._KIND, it._key)), repr(it._key)) for it in decoders]
    return _native.Source(listings, outputs, 0)
