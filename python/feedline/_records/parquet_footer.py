"""Reads a Parquet file's footer."""

import base64
import contextlib
import importlib
from typing import Any

from feedline._errors import JobError
from feedline._records.damage import Damage
from feedline._records.signatures import wrong_format
from feedline._records.tape import quoted
from feedline._storage import File, Storage

MOST_FOOTER_BYTES = 2**28
GUESSED_BYTES = 2**16
_MAGIC = b"PAR1"
_SCHEMA_KEY, _HIDDEN_SCHEMA_KEY = b"ARROW:schema", b"ARROW:schem_"
_EXTENSION_KEY, _HIDDEN_EXTENSION_KEY = b"ARROW:extension:name", b"ARROW:extension:nam_"


def arrow() -> Any:
    """pyarrow, with its Parquet reader."""
    try:
        importlib.import_module("pyarrow.parquet")
    except ImportError as error:
        raise JobError('Parquet files need `pip install "feedline[parquet]"`') from error
    return importlib.import_module("pyarrow")


def read(storage: Storage, file: File, guess: int = GUESSED_BYTES) -> tuple[Any, int]:
    """Its metadata and its size. It takes one request if that is no more than `guess`."""
    pa = arrow()
    tail = bytes(storage.read(file, max(file.size - guess, 0), file.size))
    if tail.endswith(b"PARE"):
        raise JobError(f"{quoted(file)} is encrypted; save it without encryption")
    if len(tail) < 12 or not tail.endswith(_MAGIC):
        head = bytes(storage.read(file, 0, min(512, file.size)))
        if _MAGIC.startswith(head[:4]):
            raise Damage("the file is truncated: it has no footer, so all of its rows are lost")
        raise wrong_format(quoted(file), "a Parquet file", head)
    size = int.from_bytes(tail[-8:-4], "little") + 8
    if size > file.size - len(_MAGIC):
        raise Damage("the file's footer is corrupt, so all of its rows are lost")
    if size > MOST_FOOTER_BYTES:
        raise JobError(
            f"the footer of {quoted(file)} takes {size:,} bytes, and the limit is "
            f"{MOST_FOOTER_BYTES:,}; save it with larger row groups, or as several files"
        )
    if size > len(tail):
        tail = bytes(storage.read(file, file.size - size, file.size - len(tail))) + tail
    try:
        return _parse(pa, tail[-size:]), size
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Damage(
            f"the file's footer is corrupt, so all of its rows are lost ({str(error).strip()})"
        ) from None


def _parse(pa: Any, footer: bytes) -> Any:
    """Extension types are read as the types that store them.

    Opening a file runs the code that a library has registered for such a type, on the file's own
    bytes, and some of that code unpickles. So pyarrow sees the stored Arrow schema only once the
    names of extensions have been hidden in it.
    """

    def parse(content: bytes) -> Any:
        return pa.parquet.read_metadata(pa.BufferReader(_MAGIC + content))

    metadata = parse(footer.replace(_SCHEMA_KEY, _HIDDEN_SCHEMA_KEY))
    stored = (metadata.metadata or {}).get(_HIDDEN_SCHEMA_KEY)
    if stored and footer.count(_SCHEMA_KEY) == 1 and _HIDDEN_SCHEMA_KEY not in footer:
        with contextlib.suppress(ValueError):
            schema = base64.b64decode(stored, validate=True)
            safe = base64.b64encode(schema.replace(_EXTENSION_KEY, _HIDDEN_EXTENSION_KEY))
            if len(safe) == len(stored):
                return parse(footer.replace(stored, safe))
    return metadata
