"""The little that has to be known of HEVC's packets. `record` is the stream's extradata."""

import re
from collections.abc import Iterator

_LAYOUT_BYTE = 21
_NOTE_BEFORE_PICTURE = 39  # The type of a prefix SEI unit.
_UNIT = re.compile(rb"\x00\x00\x01.+?(?=\x00\x00\x01|\Z)", re.DOTALL)


def has_one_layer(record: bytes) -> bool:
    """Whether it is stated that there is a single temporal layer."""
    return _is_of_mp4(record) and record[_LAYOUT_BYTE] >> 3 & 7 == 1


def without_notes(content: bytes, record: bytes) -> bytes:
    if _is_of_mp4(record):
        prefix = (record[_LAYOUT_BYTE] & 3) + 1
        units = _counted_units(content, prefix)
    else:
        prefix, units = 3, (it[0] for it in _UNIT.finditer(content))
    return b"".join(
        it for it in units if len(it) <= prefix or it[prefix] >> 1 != _NOTE_BEFORE_PICTURE
    )


def _is_of_mp4(record: bytes) -> bool:
    """Units then follow their lengths, and otherwise start codes."""
    return len(record) > _LAYOUT_BYTE and record[0] == 1


def _counted_units(content: bytes, prefix: int) -> Iterator[bytes]:
    start = 0
    while start < len(content):
        stop = start + prefix + int.from_bytes(content[start : start + prefix])
        yield content[start:stop]
        start = stop
