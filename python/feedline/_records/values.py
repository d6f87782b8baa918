"""What each decoder of no media makes of a stored value. Each raises ValueError or TypeError."""

import gzip
import io
import json
import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline import _columns
from feedline._records.rows import MOST_FILE_BYTES


def gunzipped(content: bytes) -> bytes:
    pieces, size = [], 0
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while piece := file.read(1 << 16):
                pieces.append(piece)
                if (size := size + len(piece)) > MOST_FILE_BYTES:
                    pieces.clear()  # The error's traceback would keep them.
                    raise ValueError(f"it expands past the limit of {MOST_FILE_BYTES} bytes")
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"it cannot be decompressed: {error}") from None
    return b"".join(pieces)


def _int(value: Any) -> np.int64:
    if type(value) is bytes and len(value) < 19 and value.isdigit():  # As a tar's label is.
        return np.int64(int(value))
    return np.int64(_columns.label("it", _text(value) if type(value) is bytes else value))


def _float(value: Any) -> np.float32:
    number = _text(value) if type(value) is bytes else value
    return np.float32(math.nan if _columns.is_missing(number) else _columns.real("it", number))


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8-sig")
    if not isinstance(value, str):
        raise TypeError(f"it must be text, got {_columns.brief(value)}")
    return str(value)


def _json(value: Any) -> Any:
    if isinstance(value, bytes | str):
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON: {error}") from None
    return value.tolist() if isinstance(value, np.ndarray) else _columns.own_copy(value)


def _array(value: Any) -> Any:
    try:
        if isinstance(value, bytes):
            array = np.lib.format.read_array(io.BytesIO(value), allow_pickle=False)
        else:
            array = np.array(value)
    except Exception as error:  # A damaged header raises whatever its parser does.
        raise ValueError(f"it is not a .npy file or an even list of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        raise TypeError(f"it must hold only numbers, got {_columns.brief(array)}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _bytes(value: Any) -> bytes:
    if isinstance(value, Mapping) and "bytes" in value:  # As Hugging Face stores a file.
        value = value["bytes"]
    if isinstance(value, str):
        return value.encode()
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"it must be bytes, got {_columns.brief(value)}")
    return bytes(value)


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": _int,
    "float": _float,
    "text": _text,
    "json": _json,
    "array": _array,
    "bytes": _bytes,
}
