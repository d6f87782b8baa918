"""What the sources of images, tables and records have in common."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import Any

from feedline import _native, _source_base
from feedline._records.decoding import Decoding
from feedline._records.readers import Collation, NativeReader, Reader, RecordReader, _Loaders
from feedline._source_base import Form


class Source(_source_base.BatchSource):
    """Its rows are in a native table, unless Python has to read them."""

    # Stored pickles have these two.
    _source: _native.Source | Decoding
    _loaders: _Loaders

    def __len__(self) -> int:
        return self._size()

    def __getitem__(self, index: int) -> Any:
        """Loads one sample in this process. Random ops draw from Python's `random`."""
        return self._sample(_source_base.checked_index(index, len(self)))

    def _source_reader(self) -> Reader:
        if isinstance(self._source, Decoding):
            return RecordReader(self._source)
        return NativeReader(self._source, self._loaders)

    def _size(self) -> int:
        return len(self._source_reader())

    def _sample(self, index: int) -> Any:
        (sample,) = self._read([index], self._seeds([index], None), lambda _: None)
        if isinstance(sample, BaseException):
            raise sample
        return sample

    def _read(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: Form = Form.SAMPLES,
    ) -> list[Any]:
        return self._source_reader().read(indices, seeds, begin_row, form, self._names())

    def _is_plain(self) -> bool:
        return _source_base.indexes_as(self, Source) and not self._adds_to_read()

    def _adds_to_read(self) -> bool:
        """Whether indexing does more than _read()."""
        return self._has_callables()

    def _seeds(self, indices: Sequence[int], places: tuple[int, int, int] | None) -> list[int]:
        if places is not None:
            return _native.sample_seeds(len(indices), *places)
        return [random.getrandbits(64) for _ in indices]

    def _stamp_check(self) -> _source_base.StampCheck | None:
        if (source := self._native_source()) is None:
            return None
        return functools.partial(_native.StampCheck().is_unchanged, source)

    def _expect(self, indices: Sequence[int], plan: Any = None) -> None:
        if len(self) == self._size():  # Or else a subclass has indices of its own.
            self._source_reader().expect(indices, plan)

    def _collation(self) -> Collation | None:
        is_as_decoded = self._is_plain() and not self._has_callables()
        return self._source_reader().collation(is_as_decoded=is_as_decoded)

    def _image_views(self) -> object:
        source = getattr(self, "_source", None)  # A table with no fields has none.
        if not isinstance(source, Decoding) or self._has_callables():
            return None
        return self._names(), source.views

    def _native_source(self) -> _native.Source | None:
        return self._source_reader().native_source()
