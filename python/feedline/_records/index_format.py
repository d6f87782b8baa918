"""What is known about a file once it has been read through, and the bytes that store it."""

import json
import struct
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedline._records.damage import Buffer
from feedline._storage import File

VERSION = 1
_MAGIC = b"FEEDLIDX"
_START = struct.Struct("<8sII")  # The magic, the version, and the size of the JSON that follows.
_CHECKSUM_BYTES = 8


class Index(NamedTuple):
    format: str
    records: int  # With the one that stands for damage.
    content_bytes: int  # Decompressed.
    compression: str | None
    damage: str | None  # Why the last record cannot be read.
    notes: dict[str, Any]  # The format's own.
    # In a plain tar or JSON Lines file, the low 32 bits of where each sound record ends, and for
    # each multiple of 4 GiB the first record that ends at it or beyond.
    carries: list[int]
    ends: NDArray[np.uint32]


def no_ends() -> NDArray[np.uint32]:
    return np.empty(0, np.uint32)


def encode(index: Index, file: File) -> list[Buffer]:
    """The parts of an index file. It does not hold the URL, which may carry a credential."""
    facts = {"size": file.size, "version": file.version, **index._asdict()}
    del facts["ends"]
    text = json.dumps(facts, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    head, ends = _START.pack(_MAGIC, VERSION, len(text)) + text, index.ends.view(np.uint8).data
    checksum = xxhash.xxh3_64(head)
    checksum.update(ends)
    return [head, ends, checksum.digest()]


def decode(stored: Buffer, file: File) -> Index | None:
    """None if it is damaged, of another version, or made from other content."""
    body, checksum = memoryview(stored)[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    try:
        magic, version, size = _START.unpack_from(body)
        if (magic, version) != (_MAGIC, VERSION) or xxhash.xxh3_64_digest(body) != checksum:
            return None
        facts = json.loads(bytes(body[_START.size : _START.size + size]))
        if (facts.pop("size"), facts.pop("version")) != (file.size, file.version):
            return None
        index = Index(**facts, ends=np.frombuffer(body, np.uint32, offset=_START.size + size))
        has_ends = index.format != "parquet" and index.compression is None
        expected = index.records - (index.damage is not None) if has_ends else 0
        return index if len(index.ends) == expected else None
    except (struct.error, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def most_bytes(file: File) -> int:
    """No index of the file is larger: a record takes two bytes or more, and its end takes four."""
    return 2 * file.size + 2**20
