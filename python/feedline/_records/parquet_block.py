"""A block of Parquet rows: a table of pieces, and then the pieces.

A piece is an Arrow record batch of a few rows, which is opened in place, or the cause of damage.
"""

import bisect
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline._records.damage import Buffer, Damage, Record

_ALIGNMENT = 64
_HEAD = struct.Struct("qqq")  # The file's number, and the numbers of pieces and of schema bytes.
_PLACE = struct.Struct("qq?7x")  # A piece's start and stop, and whether it is damage.
_MOST_SCHEMAS = 64

Column = tuple[str, Callable[[Any], Any] | None]  # A name, and what converts its cells.


class Builder:
    def __init__(self, file: int) -> None:
        self.size = 0
        self._file, self._schema = file, b""
        self._rows = [0]
        self._pieces: list[tuple[Buffer, bool]] = []

    def add(self, batch: Any) -> None:
        if not self._schema:
            self._schema = batch.schema.remove_metadata().serialize().to_pybytes()
        self._add(batch.num_rows, memoryview(batch.serialize()).cast("B"), False)

    def add_damage(self, rows: int, cause: str) -> None:
        self._add(rows, cause.encode("utf-8", "backslashreplace"), True)

    def _add(self, rows: int, piece: Buffer, is_damage: bool) -> None:
        self._rows.append(self._rows[-1] + rows)
        self._pieces.append((piece, is_damage))
        self.size += len(piece)

    def parts(self) -> list[Buffer]:
        count = len(self._pieces)
        head = bytearray(_HEAD.pack(self._file, count, len(self._schema)))
        head += struct.pack(f"{count + 1}q", *self._rows)
        at = len(head) + count * _PLACE.size + len(self._schema)
        parts: list[Buffer] = [head]
        for piece, is_damage in self._pieces:
            if padding := -at % _ALIGNMENT:
                parts.append(bytes(padding))
            at += padding + len(piece)
            head += _PLACE.pack(at - len(piece), at, is_damage)
            parts.append(piece)
        head += self._schema
        return parts


def file_of(block: memoryview) -> int:
    return int(_HEAD.unpack_from(block)[0])


class Reader:
    """One process's. Any thread may use it."""

    def __init__(self, pa: Any, gives_arrays: bool) -> None:
        self._pa, self._gives_arrays = pa, gives_arrays
        self._schemas: dict[bytes, tuple[Any, list[Column]]] = {}

    def take(self, block: memoryview, rows: Sequence[int]) -> list[Record]:
        _, count, schema_bytes = _HEAD.unpack_from(block)
        places = _HEAD.size + 8 * (count + 1)
        schema_at = places + count * _PLACE.size
        firsts = block[_HEAD.size : places].cast("q")
        opened: dict[int, list[tuple[Column, Any]]] = {}
        records: list[Record] = []
        for row in rows:
            piece = bisect.bisect_right(firsts, row) - 1
            if not 0 <= piece < count:
                raise IndexError(f"a block of {firsts[count]} rows has no row {row}")
            if piece not in opened:
                start, stop, is_damage = _PLACE.unpack_from(block, places + piece * _PLACE.size)
                if is_damage:
                    records.append(Damage(str(block[start:stop], "utf-8")))
                    continue
                schema, columns = self._schema(bytes(block[schema_at : schema_at + schema_bytes]))
                batch = self._pa.ipc.read_record_batch(
                    self._pa.py_buffer(block[start:stop]), schema
                )
                opened[piece] = list(zip(columns, batch.columns, strict=True))
            records.append(self._record(opened[piece], row - firsts[piece]))
        return records

    def _record(self, columns: list[tuple[Column, Any]], row: int) -> Record:
        record = {}
        try:
            for (name, convert), cells in columns:
                record[name] = cells[row].as_py() if convert is None else convert(cells[row])
        except (self._pa.ArrowException, ValueError, OverflowError, KeyError) as error:
            return Damage(f"its value in column {name!r} cannot be read: {error}")
        return record

    def _schema(self, stored: bytes) -> tuple[Any, list[Column]]:
        if (known := self._schemas.get(stored)) is None:
            schema = self._pa.ipc.read_schema(self._pa.py_buffer(stored))
            known = schema, [(field.name, self._converter(field.type)) for field in schema]
            if len(self._schemas) >= _MOST_SCHEMAS:
                self._schemas = {}
            self._schemas[stored] = known
        return known

    def _converter(self, kind: Any) -> Callable[[Any], Any] | None:
        types, are_fixed = self._pa.types, []
        while types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
            are_fixed.append(types.is_fixed_size_list(kind))
            kind = kind.value_type
        is_number = types.is_integer(kind) or types.is_floating(kind)
        if not (self._gives_arrays and are_fixed and is_number):
            return None
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        dtype = np.dtype(f"{letter}{kind.bit_width // 8}")
        return lambda cell: _array(cell, are_fixed[1:], dtype)


def _array(cell: Any, are_fixed: list[bool], dtype: np.dtype[Any]) -> Any:
    """A list of numbers as an array, unless it is ragged or holds a null."""
    if (values := cell.values) is None:
        return None
    shape = [len(values)]
    for is_fixed in are_fixed:
        if values.null_count or not len(values):
            return cell.as_py()
        if is_fixed:
            shape.append(values.type.list_size)
        else:
            offsets = values.offsets
            lengths = np.diff(_numbers(offsets, np.dtype(f"i{offsets.type.bit_width // 8}")))
            if (lengths != lengths[0]).any():
                return cell.as_py()
            shape.append(int(lengths[0]))
        values = values.flatten()
    if values.null_count:
        return cell.as_py()
    return _numbers(values, dtype).reshape(shape).copy()


def _numbers(values: Any, dtype: np.dtype[Any]) -> Any:
    if not len(values):
        return np.empty(0, dtype)
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)
