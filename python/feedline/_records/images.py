"""Decodes the images of samples, straight into their batch where no other code will see them."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline import _native
from feedline._batch import arena, host_arrays
from feedline._batch.arena import Array
from feedline._batch.packing import ValuesToBe
from feedline._source_base import Form

Sizes = list[tuple[int, int]]  # Each view's height and width.


class Row(np.ndarray[Any, Any]):
    """One image of a batch that has its place in the slot already."""

    batch: Array
    type_name: str | None  # If NumPy lacks its type.
    lookup: tuple[int, bytes] | None  # If it has levels in place of values.


def stack(rows: Sequence[Row]) -> ValuesToBe:
    """They have one shape."""
    first = rows[0]
    is_whole = len(first.batch) == len(rows) and all(row.batch is first.batch for row in rows)
    return ValuesToBe(first.batch if is_whole else arena.stack(rows), first.type_name, first.lookup)


class Layout:
    """A batch's images in the slot. The first sample that is decoded sets their sizes."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.sizes: Sizes | None = None
        self.images: list[list[Array]] = []  # By row, each view's.


class _Shared(threading.local):
    part: tuple[Layout, Sequence[int]] | None = None


_shared = _Shared()


@contextlib.contextmanager
def as_rows_of(layout: Layout, places: Sequence[int]) -> Iterator[None]:
    """What a source decodes meanwhile is those rows of a batch that several sources make."""
    _shared.part = layout, places
    try:
        yield
    finally:
        _shared.part = None


class Decoders:
    """One thread's."""

    def __init__(self, outputs: "Sequence[_native.OutputTuple]", name: str, samples: int) -> None:
        self._outputs = outputs
        self._columns = len({column for _, column, *_ in outputs})
        self._store = name, samples * self._columns
        self._plain = _native.ContentDecoder(outputs, False, *self._store)
        self._levelled: _native.ContentDecoder | None = None

    def begin(self, rows: int, form: Form) -> "Batch":
        decoder = self._plain
        # A Python executor's levels stand only for float32.
        if form is Form.LEVELS and {it for it, _ in decoder.formats()} <= {"uint8", "float32"}:
            self._levelled = self._levelled or _native.ContentDecoder(
                self._outputs, True, *self._store
            )
            decoder = self._levelled
        are_channels_first = [output[-1] for output in self._outputs]
        layout, places = _shared.part or (Layout(rows), range(rows))
        return Batch(decoder, are_channels_first, None if form is Form.SAMPLES else layout, places)


class Batch:
    def __init__(
        self,
        decoder: _native.ContentDecoder,
        are_channels_first: list[bool],
        layout: Layout | None,
        places: Sequence[int],
    ) -> None:
        """`places` are its rows in the `layout`. With none, each image is an ordinary array."""
        self._decoder, self._layout, self._places = decoder, layout, places
        self._views = list(zip(decoder.formats(), are_channels_first, strict=True))
        self._row, self._images = 0, list[Array]()

    def decode(
        self, row: int, index: int, contents: list[bytes], stamps: list[int], seed: int
    ) -> list[Array] | tuple[int, str]:
        """Each view's image, or the column that has failed and why.

        A stamp tells one content of a sample's column from another.
        """
        self._row = row
        fault = self._decoder.decode(contents, stamps, index * len(contents), seed, self._place)
        return fault or self._images

    def _place(self, sizes: Sizes) -> list[Array]:
        if (layout := self._layout) is None:
            own = [row for (row,) in self._allocate(sizes, 1, np.empty)]
            self._images = [host_arrays.as_numpy(it.view(np.ndarray), it.type_name) for it in own]
            return list(own)
        if layout.sizes is None:
            # Python is slow between two decodes, which empty the caches, so all are made at once.
            layout.sizes = sizes
            views = self._allocate(sizes, layout.rows, arena.empty)
            layout.images = list(map(list, zip(*views, strict=True)))
        if sizes == layout.sizes:
            self._images = layout.images[self._places[self._row]]
        else:  # The sample that set them may have turned out to be damaged.
            self._images = [row for (row,) in self._allocate(sizes, 1, np.empty)]
        return self._images

    def _allocate(self, sizes: Sizes, rows: int, empty: Callable[..., Array]) -> list[list[Row]]:
        """For each view, its rows."""
        views = []
        for (height, width), ((name, table), is_planar) in zip(sizes, self._views, strict=True):
            shape = (3, height, width) if is_planar else (height, width, 3)
            odd_type = name if name == "bfloat16" else None
            batch = empty((rows, *shape), np.dtype(np.int16 if odd_type else name))
            lookup = None if table is None else (height * width if is_planar else 1, table)
            views.append(list(batch.view(Row)))
            for row in views[-1]:
                row.batch, row.type_name, row.lookup = batch, odd_type, lookup
        return views
