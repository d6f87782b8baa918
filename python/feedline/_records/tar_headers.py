"""Reads the headers of a tar file's members: V7, ustar, PAX and GNU."""

import struct
from typing import Protocol
from zlib import adler32

from feedline._records.damage import Buffer, Damage

BLOCK = 512
MOST_HEADER_BYTES = 2**20  # All of one member's.
MOST_NAME_BYTES = 4096

# A member's kind. They are plain numbers because an enum is slow to look up.
FILE, SPARSE, OTHER, ZEROS = range(4)

_FIELDS = struct.Struct("100s24x12s12x8sB100x6s82xB")
_ZEROS = bytes(BLOCK)
_REGULAR = frozenset(b"0\x007")
_WITHOUT_DATA = frozenset(b"123456")
_EXTENDING = frozenset(b"xXgLK")
_PAX = frozenset(b"xX")
_LONG_NAME, _GNU_SPARSE = b"LS"


class Sliceable(Protocol):
    def __getitem__(self, part: slice, /) -> Buffer: ...


class Truncated(Damage):
    def __init__(self) -> None:
        super().__init__("the file is truncated: it ends in the middle of a member")


def member_at(data: Sliceable, at: int) -> tuple[int, bytes, int, int]:
    """The kind and name of the member whose headers start at `at`, and its data's start and size.

    A block of zeros counts as a member.
    """
    first, long_name, long_size, is_sparse = at, None, None, False
    while True:
        header = data[at : at + BLOCK]
        at += BLOCK
        try:
            name, digits, check, flag, magic, has_prefix = _FIELDS.unpack_from(header)
            # Adler-32's lower half is one more than the sum of the bytes, and far quicker.
            total = (adler32(header) & 0xFFFF) - (adler32(check) & 0xFFFF) + 256
            if total != int(check.rstrip(b" \0"), 8) or len(header) < BLOCK:
                raise ValueError
            size = int(digits.rstrip(b" \0"), 8)
        except (ValueError, struct.error):
            if at == first + BLOCK and bytes(header) == _ZEROS:
                return ZEROS, b"", at, 0
            size = _unusual_size(bytes(header))
        if size < 0:
            raise Damage("a member's header gives a negative size")
        if flag not in _EXTENDING:
            break
        if at + size - first > MOST_HEADER_BYTES:
            raise Damage(f"a member's headers pass the limit of {MOST_HEADER_BYTES:,} bytes")
        text = bytes(data[at : at + size])
        if len(text) < size:
            raise Truncated
        at += size + -size % BLOCK
        if flag == _LONG_NAME:
            long_name = text.partition(b"\0")[0]
        # Most PAX headers hold only times.
        elif flag in _PAX and (text.count(b"\n") != 1 or text[2:9] != b" mtime="):
            values = _pax_values(text)
            long_name = values.get(b"GNU.sparse.name") or values.get(b"path") or long_name
            is_sparse = b"GNU.sparse.major" in values or b"GNU.sparse.size" in values
            if b"size" in values:
                long_size = _decimal(values[b"size"])

    if long_name is not None:
        name = long_name
        if len(name) > MOST_NAME_BYTES:
            raise Damage(f"a member's name passes the limit of {MOST_NAME_BYTES:,} bytes")
    else:
        name = name.partition(b"\0")[0]
        if has_prefix and magic == b"ustar\0":
            name = bytes(header[345:500]).partition(b"\0")[0] + b"/" + name
    if long_size is not None:
        size = long_size
    if flag in _REGULAR:
        return SPARSE if is_sparse else FILE, name, at, size
    return SPARSE if flag == _GNU_SPARSE else OTHER, name, at, 0 if flag in _WITHOUT_DATA else size


def is_header(block: bytes) -> bool:
    """Whether a tar file may start so, even a damaged one."""
    if block[257:262] == b"ustar" or not any(block):
        return True
    try:
        _unusual_size(block)
    except Damage:
        return False
    return True


def _unusual_size(header: bytes) -> int:
    """Allows for base-256 sizes, empty fields, and the signed checksums of old writers."""
    if len(header) < BLOCK:
        raise Truncated
    summed = header[:148] + b" " * 8 + header[156:]
    try:
        if _octal(header[148:156]) in (sum(summed), sum(memoryview(summed).cast("b"))):
            is_binary = header[124] == 0x80
            return int.from_bytes(header[125:136]) if is_binary else _octal(header[124:136])
    except ValueError:
        pass
    raise Damage("a member's header is corrupt")


def _octal(field: bytes) -> int:
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > 18:
        raise Damage("a member's PAX header is corrupt")
    return int(digits)


def _pax_values(text: bytes) -> dict[bytes, bytes]:
    values, at = {}, 0
    while at < len(text) and text[at]:
        digits = text[at : at + 20].partition(b" ")[0]
        stop = at + _decimal(digits)
        key, equals, value = text[at + len(digits) + 1 : stop].partition(b"=")
        if not equals or not value.endswith(b"\n") or stop > len(text):
            raise Damage("a member's PAX header is corrupt")
        values[key], at = value[:-1], stop
    return values
