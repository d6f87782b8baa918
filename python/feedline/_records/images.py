"""Decodes the images of samples, straight into their batch where no other code will see them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from feedline import _native
from feedline._batch import arena, host_arrays
from feedline._batch.arena import Array
from feedline._batch.packing import ValuesToBe
from feedline._source_base import Form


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
        return Batch(decoder, are_channels_first, 0 if form is Form.SAMPLES else rows)


class Batch:
    def __init__(
        self, decoder: _native.ContentDecoder, are_channels_first: list[bool], rows: int
    ) -> None:
        """With no `rows`, each image is an ordinary array."""
        self._decoder, self._rows = decoder, rows
        self._views = list(zip(decoder.formats(), are_channels_first, strict=True))
        self._arrays: dict[int, Array] = {}

    def decode(
        self, row: int, index: int, contents: list[bytes], seed: int
    ) -> list[Array] | tuple[int, str]:
        """Each view's image, or the column that has failed and why."""
        images: list[Array] = []

        def place(sizes: list[tuple[int, int]]) -> list[Array]:
            images[:] = [self._place(view, row, *size) for view, size in enumerate(sizes)]
            return [image.view(np.uint8) for image in images]

        hashes = list(map(xxhash.xxh3_64_intdigest, contents))
        return self._decoder.decode(contents, hashes, index * len(contents), seed, place) or images

    def _place(self, view: int, row: int, height: int, width: int) -> Array:
        (type_name, table), is_channels_first = self._views[view]
        shape = (3, height, width) if is_channels_first else (height, width, 3)
        odd_type = type_name if type_name == "bfloat16" else None
        dtype = np.dtype(np.int16 if odd_type else type_name)
        if not self._rows:
            image: Array = host_arrays.as_numpy(np.empty(shape, dtype), odd_type)
            return image
        if view not in self._arrays:
            self._arrays[view] = arena.empty((self._rows, *shape), dtype)
        # The first sample sets the size, but it may yet turn out to be damaged.
        if (batch := self._arrays[view]).shape[1:] != shape:
            batch, row = np.empty((1, *shape), dtype), 0
        own: Row = batch[row].view(Row)
        own.batch, own.type_name = batch, odd_type
        own.lookup = None if table is None else (height * width if is_channels_first else 1, table)
        return own
