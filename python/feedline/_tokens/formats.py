"""Tells where a file's tokens lie and what type they have, from a few small reads."""

import io
import math
import re
import struct
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from feedline._errors import JobError
from feedline._records import compression, signatures
from feedline._storage import File, Storage, shown

DType = np.dtype[Any]

_HEAD_BYTES = 4096
_FILES_AT_ONCE = 4096  # Bounds the heads that are in memory.
_MEGATRON = struct.Struct("<9sQBQQ")
_MEGATRON_MAGIC = b"MMIDIDX\0\0"
_MEGATRON_TYPES = dict(enumerate(("u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2"), 1))
_LLMC_BYTES = 1024
_LLMC_KINDS = {20240520: (1, "<u2"), 20240801: (7, "<u4")}
# Shorter signatures than these are also common pairs of tokens.
_FOREIGN = rb"PAR1|PK\x03\x04|ARROW1|\x04\x22\x4d\x18|version https://git-lfs|.{257}ustar[\0 ]"
_WEB_PAGE = rb"(?i)\s*<(!doctype|html|\?xml)"
_AGAIN = "copy or write it again"


class FormatError(JobError, ValueError):
    """A file does not hold tokens, or not as the arguments say."""


class Index(NamedTuple):
    file: File
    sequences: int
    boundaries: int


class Shard(NamedTuple):
    file: File
    start: int  # In bytes.
    tokens: int
    dtype: str  # As numpy.dtype.str.
    idx: Index | None = None


def checked_dtype(dtype: Any) -> DType | None:
    if dtype is None:
        return None
    # torch's types are not NumPy's, but have the same names.
    name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    try:
        found: DType = np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f'dtype must be a type such as "uint16", got {dtype!r}') from None
    if found.kind not in "iu":
        raise ValueError(f'dtype must be an integer type such as "uint16", got {found}')
    return found


def describe(
    storage: Storage, files: Sequence[tuple[File, File | None]], dtype: DType | None
) -> list[Shard]:
    """Each of `files` comes with its .idx, if it has one."""
    shards = []
    for first in range(0, len(files), _FILES_AT_ONCE):
        some = files[first : first + _FILES_AT_ONCE]
        headed = [idx or file for file, idx in some]
        heads = storage.read_many([(it, 0, min(it.size, _HEAD_BYTES)) for it in headed])
        described = [
            _pair(file, idx, bytes(head)) if idx else _single(file, bytes(head), dtype)
            for (file, idx), head in zip(some, heads, strict=True)
        ]
        ends = iter(storage.read_many([it for shard in described for it in _ends(shard)]))
        for shard in described:
            if shard.idx is not None:
                _check_ends(shard, shard.idx, b"".join(next(ends) for _ in _ends(shard)))
            _check_dtype(shard, dtype)
        shards += described
    return shards


def _fault(file: File, what: str) -> FormatError:
    return FormatError(f"{shown(file.url)!r} {what}")


def _single(file: File, head: bytes, dtype: DType | None) -> Shard:
    if head.startswith(npy.MAGIC_PREFIX):
        return _array(file, head)
    if int.from_bytes(head[:4], "little") in _LLMC_KINDS:
        return _llmc(file, head)
    if head.startswith(_MEGATRON_MAGIC):
        raise _fault(file, "is a Megatron index, not tokens; name the pair NAME.bin and NAME.idx")
    _refuse_foreign(file, head, may_be_text=dtype is not None and dtype.itemsize == 1)
    if dtype is None:
        if not head:
            return Shard(file, 0, 0, "|u1")
        raise _fault(
            file,
            "does not say what type its tokens have: it has no llm.c or .npy header, and no .idx "
            'beside it. Give dtype, such as dtype="uint16", or put its .idx there',
        )
    if file.size % dtype.itemsize:
        raise _fault(
            file,
            f"has {file.size} bytes, which is no whole number of {dtype.name} tokens; give the "
            f"dtype that it was written with, or if it was cut short, {_AGAIN}",
        )
    return Shard(file, 0, file.size // dtype.itemsize, dtype.str)


def _refuse_foreign(file: File, head: bytes, *, may_be_text: bool = False) -> None:
    if name := compression.compression_of(head):
        raise _fault(file, f"is compressed with {name}, so no window can be found; decompress it")
    if re.match(_FOREIGN, head, re.DOTALL) or (not may_be_text and re.match(_WEB_PAGE, head)):
        kind = signatures.known_kind(head) or ""
        if "sources." in kind:
            kind = f"{kind.partition(';')[0]}; write its tokens to a .npy file"
        raise _fault(file, f"is not a token file: it is {kind}")


def _array(file: File, head: bytes) -> Shard:
    version = tuple(head[len(npy.MAGIC_PREFIX) : npy.MAGIC_LEN])
    if len(version) == 2 and version not in ((1, 0), (2, 0), (3, 0)):
        raise _fault(file, f"has the unknown .npy version {version}; write it with numpy.save")
    stream = io.BytesIO(head)
    stream.seek(npy.MAGIC_LEN)
    # Version 3 differs from 2 only in how the names of fields are encoded.
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = read_header(stream)
    except Exception as error:  # NumPy passes on whatever Python's parser raises.
        raise _fault(file, f"has a damaged .npy header; {_AGAIN}") from error
    if any(it < 0 for it in shape):
        raise _fault(file, f"has a damaged .npy header, with the shape {shape}; {_AGAIN}")
    if dtype.kind not in "iu":
        raise _fault(file, f"holds {dtype} values; save the tokens as one array of integers")
    if is_fortran and sum(it > 1 for it in shape) > 1:
        raise _fault(file, "is in Fortran order; save numpy.ascontiguousarray() of it")
    return _sized(Shard(file, stream.tell(), math.prod(shape), dtype.str))


def _llmc(file: File, head: bytes) -> Shard:
    if len(head) < _LLMC_BYTES:
        raise _fault(file, f"is cut short within its llm.c header; {_AGAIN}")
    magic, version, count = struct.unpack_from("<iiI", head)
    expected, dtype = _LLMC_KINDS[magic]
    if version != expected:
        raise _fault(
            file, f"has the unknown llm.c version {version}; write it in version {expected}"
        )
    return _sized(Shard(file, _LLMC_BYTES, count, dtype))


def _sized(shard: Shard) -> Shard:
    size, expected = shard.file.size, shard.start + shard.tokens * np.dtype(shard.dtype).itemsize
    if size != expected:
        raise _fault(
            shard.file,
            f"is {'cut short' if size < expected else 'too long'}: it has {size} bytes, and the "
            f"{shard.tokens} tokens that its header counts make {expected}; {_AGAIN}",
        )
    return shard


def _pair(file: File, idx: File, head: bytes) -> Shard:
    if head.startswith(b"TNTIDX"):
        raise _fault(idx, "is in Megatron's lazy or cached format; write it with the mmap format")
    if not _MEGATRON_MAGIC.startswith(head[: len(_MEGATRON_MAGIC)]):
        _refuse_foreign(idx, head)
        raise _fault(
            idx,
            f"is not a Megatron index: it starts with {head[:16]!r}; {_AGAIN}, or move it away "
            "to read the .bin alone",
        )
    if len(head) < _MEGATRON.size:
        raise _fault(idx, f"is cut short within its header; {_AGAIN}")
    _, version, code, sequences, boundaries = _MEGATRON.unpack_from(head)
    if version != 1:
        raise _fault(idx, f"has the unknown Megatron version {version}; write it in version 1")
    if code not in _MEGATRON_TYPES:
        raise _fault(idx, f"has the unknown dtype code {code}; write it with uint16 or int32")
    if (dtype := np.dtype(_MEGATRON_TYPES[code])).kind == "f":
        raise _fault(idx, f"says that its tokens are {dtype}; write them as integers")
    expected = _MEGATRON.size + 12 * sequences + 8 * boundaries
    if idx.size not in (expected, expected + sequences):  # Each sequence may have a mode.
        raise _fault(
            idx,
            f"is {'cut short' if idx.size < expected else 'too long'}: it has {idx.size} bytes, "
            f"and its {sequences} sequences and {boundaries} boundaries make {expected}; {_AGAIN}",
        )
    if sequences and boundaries < 2:
        raise _fault(idx, "has sequences but no documents; write it again, ending each document")
    return Shard(file, 0, file.size // dtype.itemsize, dtype.str, Index(idx, sequences, boundaries))


def _ends(shard: Shard) -> list[tuple[File, int, int]]:
    """Where one of an index's arrays ends and the next begins."""
    if (idx := shard.idx) is None or not idx.sequences:
        return []
    offsets = _MEGATRON.size + 4 * idx.sequences
    boundaries = offsets + 8 * idx.sequences
    end = boundaries + 8 * idx.boundaries
    ranges = (offsets - 4, offsets + 8), (boundaries - 8, boundaries + 8), (end - 8, end)
    return [(idx.file, *it) for it in ranges]


def _check_ends(shard: Shard, idx: Index, ends: bytes) -> None:
    length, first_offset, offset, first, last = struct.unpack("<iqqqq", ends or bytes(36))
    width = np.dtype(shard.dtype).itemsize
    if first_offset or min(length, offset) < 0 or offset % width:
        cause = f"its offsets go from {first_offset} to {offset}, and its last length is {length}"
    elif (size := offset + length * width) != shard.file.size:
        cause = f"it describes {size} bytes, and that has {shard.file.size}"
    elif (first, last) != (0, idx.sequences):
        cause = f"its documents cover sequences {first} to {last}, and there are {idx.sequences}"
    else:
        return
    raise _fault(
        idx.file, f"does not fit {shown(shard.file.url)!r}: {cause}; copy or write both again"
    )


def _check_dtype(shard: Shard, dtype: DType | None) -> None:
    own = np.dtype(shard.dtype)
    if dtype is not None and own.name != dtype.name:
        raise _fault(
            shard.idx.file if shard.idx else shard.file,
            f"says that its tokens are {own.name}, and dtype is {dtype.name}; leave dtype out, "
            "since it is only for files that do not say theirs",
        )
