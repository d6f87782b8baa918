"""The two ways to read a source's rows: from a native table, or as records in Python."""

import errno
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from feedline import _native, _source_base
from feedline._batch import host_arrays
from feedline._errors import SampleError
from feedline._records import tables
from feedline._records.decoding import Decoding
from feedline._source_base import Form

Collation = Callable[[list[Any]], Any]


class Reader(Protocol):
    """It has no state of its own, so a source makes one for each use and never pickles it."""

    def __len__(self) -> int: ...

    def read(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: Form,
        names: tuple[str, ...] | None,
    ) -> list[Any]:
        """Each row's sample, or its exception. With no `names`, a sample is a tuple."""

    def expect(self, indices: Sequence[int], plan: Any) -> None: ...

    def collation(self, *, is_as_decoded: bool) -> Collation | None: ...

    def native_source(self) -> _native.Source | None: ...

    def paths_and_labels(self) -> list[tuple[str, int]]:
        """Only for an ImageList or an ImageFolder."""


class _Loaders(threading.local):
    """Each thread and process has its own."""

    __module__ = "feedline.sources"  # Stored pickles name it there.

    own: _native.ImageLoader | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class NativeReader:
    def __init__(self, source: _native.Source, loaders: _Loaders) -> None:
        self._source, self._loaders = source, loaders

    def __len__(self) -> int:
        return len(self._source)

    def read(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: Form,
        names: tuple[str, ...] | None,
    ) -> list[Any]:
        loader = self._loader()
        rows = loader.load(indices, seeds, begin_row)
        _source_base.count(_source_base.FileWork(*loader.take_work()))
        odd_types = [it if it == "bfloat16" else None for it in self._source.dtypes()]

        def assemble(arrays: list[Any]) -> Any:
            values = [
                array[0] if array.ndim == 1 else host_arrays.as_numpy(array, type_name)
                for array, type_name in zip(arrays, odd_types, strict=True)
            ]
            return tuple(values) if names is None else dict(zip(names, values, strict=True))

        return [
            _refusal(index, *row) if isinstance(row, tuple) else assemble(row)
            for index, row in zip(indices, rows, strict=True)
        ]

    def expect(self, indices: Sequence[int], plan: Any) -> None:
        self._loader().expect(indices)

    def collation(self, *, is_as_decoded: bool) -> Collation | None:
        return None

    def native_source(self) -> _native.Source | None:
        return self._source

    def paths_and_labels(self) -> list[tuple[str, int]]:
        return self._source.samples()

    def _loader(self) -> _native.ImageLoader:
        self._loaders.own = self._loaders.own or _native.ImageLoader(self._source)
        return self._loaders.own


class RecordReader:
    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding

    def __len__(self) -> int:
        return len(self._decoding.rows)

    def read(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: Form,
        names: tuple[str, ...] | None,
    ) -> list[Any]:
        samples = self._decoding.samples(indices, seeds, begin_row, form)
        return [it if names or not isinstance(it, dict) else (*it.values(),) for it in samples]

    def expect(self, indices: Sequence[int], plan: Any) -> None:
        self._decoding.expect(indices, plan)

    def collation(self, *, is_as_decoded: bool) -> Collation | None:
        return functools.partial(self._decoding.collate, is_as_decoded=is_as_decoded)

    def native_source(self) -> _native.Source | None:
        return None

    def paths_and_labels(self) -> list[tuple[str, int]]:
        return tables.samples_of(self._decoding)


def _refusal(index: int, message: str, missing_path: str) -> SampleError:
    error = SampleError(message, index)
    if missing_path:  # By which the trainer tells a worker that lacks the data.
        error.__cause__ = FileNotFoundError(errno.ENOENT, "No such file", missing_path)
    return error
