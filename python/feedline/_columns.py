"""Takes the columns out of users' tables, and turns their cells into what a listing holds."""

import contextlib
import copy
import decimal
import math
import os
import re
import struct
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import _arguments
from feedline._imports import imported

_PATH_MAX = 4096
_FILE_NAME = re.compile(rb"[^\0-\x1f]{1,4000}\.\w{3,4}")  # No file's content looks like this.
_MISSING = b"missing"  # In place of a number's empty text.
FILE_KINDS = {"image": "an image", "audio": "an audio", "video": "a video"}


def names_of(table: Any) -> list[Hashable]:
    if isinstance(table, Mapping):
        return list(table)
    names = getattr(
        table, "column_names" if hasattr(type(table), "column_names") else "columns", None
    )
    if names is None:
        raise TypeError(
            "columns must be a dict of sequences, or a pandas or Arrow table, "
            f"got a {type(table).__name__}"
        )
    return list(names)


def take(table: Any, names: Iterable[Hashable]) -> dict[Hashable, Any]:
    """Equally long sequences that go by position, whatever a data frame's index is."""
    every, columns = names_of(table), {}
    for name in names:
        if every.count(name) > 1:
            raise ValueError(f"the table has several columns named {name!r}; rename them")
        column = _by_position(table[name])
        is_sequence = hasattr(column, "__len__") and hasattr(column, "__getitem__")
        if not is_sequence or isinstance(column, str | bytes | Mapping):
            raise TypeError(
                f"column {name!r} must be a sequence, one for each row, got {brief(column)}"
            )
        columns[name] = column
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) != 1 or not any(lengths.values()):
        raise ValueError(f"the columns must be equally long and not empty, got lengths {lengths}")
    return columns


def _by_position(column: Any) -> Any:
    """Numbers keep their type, unless some are missing."""
    if hasattr(column, "to_pylist"):
        types = sys.modules["pyarrow"].types
        item = getattr(column.type, "value_type", column.type)
        is_numeric = types.is_integer(item) or types.is_floating(item)
        if is_numeric and not column.null_count:
            return column.to_numpy(zero_copy_only=False)
        return column.to_pylist()
    if hasattr(column, "to_list"):
        dtype = getattr(column, "dtype", None)
        is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        return column.to_numpy() if is_numeric else column.to_list()
    return column


def own_copy(cell: Any) -> Any:
    """A transform may change it in place."""
    if isinstance(cell, np.ndarray):
        return np.array(cell)
    return cell.clone() if hasattr(cell, "clone") else copy.deepcopy(cell)


def find(key: Hashable, names: Sequence[Hashable]) -> list[Hashable]:
    """The columns that a decoder's key stands for."""
    wanted = key.split(";") if isinstance(key, str) and key not in names else [key]
    if found := [name for name in wanted if name in names]:
        return found
    raise ValueError(f"the table has no column {key!r}; its columns are {brief(list(names))}")


def choose(kind: str, alternatives: Sequence[Any]) -> list[Any]:
    """Each row has the value of the first column in which it is not missing, or else None."""
    if kind == "array":  # Its rows keep their type.
        plain, lacks = alternatives, _is_null
    else:
        plain = [it.tolist() if hasattr(it, "tolist") else it for it in alternatives]
        lacks = is_missing if kind in NATIVE_KINDS or kind in FILE_KINDS else _is_null
    chosen = []
    for values in zip(*plain, strict=True):
        for value in values:
            if not lacks(value):
                break
        else:
            value = None
        chosen.append(own_copy(value) if kind in ("array", "json") else value)
    return chosen


def cells(kind: str, key: Hashable, values: Sequence[Any]) -> tuple[list[bytes], list[int]]:
    """The texts and the numbers of a listing."""
    convert, texts, numbers = _CONVERTERS[kind], [], []
    for row, value in enumerate(values):
        text, number = convert(f"row {row} of column {key!r}", value)
        texts.append(text)
        numbers.append(number)
    return texts, numbers


def encode_path(name: str, path: Any) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a path, got {brief(path)}")
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"{name} must be a path with no NUL in it, got {brief(path)}")
    return encoded


def label(name: str, value: Any) -> int:
    """pandas gives floats for a column that once had a gap, and text for one read as such."""
    if type(value) is int:
        return _arguments.whole(name, value)
    number = value
    with contextlib.suppress(ValueError, ArithmeticError):
        if isinstance(value, str | bytes):
            number = decimal.Decimal(os.fsdecode(value))
        is_real = isinstance(number, bool | float | np.bool_ | np.floating | decimal.Decimal)
        if is_real and abs(number) <= 2**64 and number == int(number):
            number = int(number)
    if isinstance(value, str) and not isinstance(number, int):
        raise TypeError(
            f"{name} must be an integer, got {brief(value)}; to number the classes, "
            "map their names, as with labels.map({'cat': 0, 'dog': 1})"
        )
    return _arguments.whole(name, number)


def unwrap_file(value: Any) -> Any:
    """Hugging Face stores a file as its bytes and its path, of which either may be null."""
    if type(value) is not bytes and isinstance(value, Mapping) and "bytes" in value:
        return value["bytes"] or value.get("path")
    return value


def is_decoded_audio(value: Any) -> bool:
    """As Hugging Face gives it, and as some datasets store it."""
    return isinstance(value, Mapping) and "array" in value and "sampling_rate" in value


def file_cell(kind: str, name: str, value: Any) -> bytes:
    """A path, or a NUL and then the content. It is empty if there is no value."""
    value = unwrap_file(value)
    if value is None:
        return b""
    if isinstance(value, bytes) and _FILE_NAME.fullmatch(value):
        return bytes(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return b"\0" + bytes(value)
    if not isinstance(value, str | os.PathLike):
        is_decoded = type(value).__module__.startswith(("PIL.", "datasets.", "torchcodec."))
        remedy = f"; in Hugging Face's datasets, cast the column to {kind.title()}(decode=False)"
        raise TypeError(
            f"{name} must be a path or {FILE_KINDS[kind]} file's bytes, got {brief(value)}"
            + remedy * is_decoded
        )
    if len(path := encode_path(name, value)) >= _PATH_MAX:
        raise ValueError(f"{name} must be a path under {_PATH_MAX} bytes, got {brief(value)}")
    return path


def _int_cell(name: str, value: Any) -> tuple[bytes, int]:
    return (_MISSING, 0) if value is None else (b"", label(name, value))


def real(name: str, value: Any) -> float:
    """It fits in a float32."""
    try:
        struct.pack("<f", number := float(value))
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number, got {brief(value)}") from None
    except OverflowError:
        raise ValueError(f"{name} must fit in a float32, got {brief(value)}") from None
    return number


def _float_cell(name: str, value: Any) -> tuple[bytes, int]:
    """The number is the bits of a float32."""
    packed = struct.pack("<f", math.nan if value is None else real(name, value))
    return b"", int.from_bytes(packed, "little")


_CONVERTERS: dict[str, Callable[[str, Any], tuple[bytes, int]]] = {
    "image": lambda name, value: (file_cell("image", name, value), 0),
    "int": _int_cell,
    "float": _float_cell,
}
NATIVE_KINDS = _CONVERTERS.keys()


def is_missing(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else _is_null(value)


def _is_null(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or value is getattr(imported("pandas"), "NA", None)


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 200 else f"{text[:200]}..."
