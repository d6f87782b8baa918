"""Decodes the images of samples, straight into their batch where no other code will see them."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline._batch import arena, host_arrays
from feedline._batch.arena import Array
from feedline._batch.packing import ValuesToBe
from feedline._source_base import Form

Sizes = list[tuple[int, int]]  # Each view's height and width.
Formats = list[tuple[str, bytes | None]]  # Each view's type, and its table if it has levels.


class Row(np.ndarray[Any, Any]):
    """One image or clip of a batch that has its place in the slot already."""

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
        # By the name of some views, their sizes, and by row each view's array.
        self.laid_out: dict[str | None, tuple[Sizes, list[list[Array]]]] = {}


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


class Batch:
    """The samples that are being read together, and their places in a batch."""

    def __init__(self, rows: int, form: Form) -> None:
        self.form = form
        self.layout, self.places = _shared.part or (Layout(rows), range(rows))


class Views(NamedTuple):
    """Arrays of a sample that one call decodes."""

    name: str | None  # A video's. A sample's images have none.
    formats: Formats
    are_channels_first: list[bool]
    leading: tuple[int, ...] = ()  # The axes before an image's own.

    def allocate(self, sizes: Sizes, rows: int, empty: Callable[..., Array]) -> list[list[Row]]:
        """For each view, its rows."""
        views = []
        each = zip(sizes, self.formats, self.are_channels_first, strict=True)
        for (height, width), (name, table), is_planar in each:
            shape = (3, height, width) if is_planar else (height, width, 3)
            odd_type = name if name == "bfloat16" else None
            batch = empty((rows, *self.leading, *shape), np.dtype(np.int16 if odd_type else name))
            lookup = None if table is None else (height * width if is_planar else 1, table)
            views.append(list(batch.view(Row)))
            for row in views[-1]:
                row.batch, row.type_name, row.lookup = batch, odd_type, lookup
        return views


class Placement:
    """Gives a decoder memory for one row's views, and then has the sample's `arrays`."""

    def __init__(self, batch: Batch, row: int, views: Views) -> None:
        self._batch, self._row, self._views = batch, row, views
        self.arrays: list[Array] = []

    def __call__(self, sizes: Sizes) -> list[Array]:
        views, layout = self._views, self._batch.layout
        if self._batch.form is Form.SAMPLES:
            own = [row for (row,) in views.allocate(sizes, 1, np.empty)]
            self.arrays = [host_arrays.as_numpy(it.view(np.ndarray), it.type_name) for it in own]
            return list(own)
        if views.name not in layout.laid_out:
            # Python is slow between two decodes, which empty the caches, so all are made at once.
            made = views.allocate(sizes, layout.rows, arena.empty)
            layout.laid_out[views.name] = sizes, list(map(list, zip(*made, strict=True)))
        usual, by_row = layout.laid_out[views.name]
        if sizes == usual:
            self.arrays = by_row[self._batch.places[self._row]]
        else:  # The sample that set them may have turned out to be damaged.
            self.arrays = [row for (row,) in views.allocate(sizes, 1, np.empty)]
        return self.arrays


def can_be_levels(formats: Formats) -> bool:
    """A Python executor's levels stand only for float32."""
    return {name for name, _ in formats} <= {"uint8", "float32"}


class Decoders:
    """One thread's."""

    def __init__(self, outputs: "Sequence[_native.OutputTuple]", name: str, samples: int) -> None:
        self._outputs = outputs
        self._store = name, samples * len({column for _, column, *_ in outputs})
        self._plain = self._make(keeps_uint8=False)

    def decode(
        self,
        index: int,
        contents: list[bytes],
        stamps: list[int],
        seed: int,
        batch: Batch,
        row: int,
    ) -> list[Array] | tuple[int, str]:
        """Each view's image, or the column that has failed and why.

        A stamp tells one content of a sample's column from another.
        """
        decoder, views = self._levelled if batch.form is Form.LEVELS else self._plain
        place = Placement(batch, row, views)
        return decoder.decode(contents, stamps, index * len(contents), seed, place) or place.arrays

    @functools.cached_property
    def _levelled(self) -> tuple[_native.ContentDecoder, Views]:
        is_possible = can_be_levels(self._plain[1].formats)
        return self._make(keeps_uint8=True) if is_possible else self._plain

    def _make(self, *, keeps_uint8: bool) -> tuple[_native.ContentDecoder, Views]:
        decoder = _native.ContentDecoder(self._outputs, keeps_uint8, *self._store)
        return decoder, Views(None, decoder.formats(), [it[-1] for it in self._outputs])
