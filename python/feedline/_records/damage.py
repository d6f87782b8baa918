"""What can be wrong with a record, and the limits on sizes."""

from typing import Any, TypeAlias

from feedline._errors import JobError

MOST_RECORD_BYTES = 2**30
MOST_BLOCK_BYTES = 2**32


class Damage(Exception):
    """One record cannot be read. The text is the cause alone: the caller says which record."""


Record: TypeAlias = dict[str, Any] | Damage
Buffer: TypeAlias = bytes | bytearray | memoryview


def oversized(size: int) -> Damage:
    return Damage(f"it takes {size:,} bytes, and the limit for a record is {MOST_RECORD_BYTES:,}")


def check_block(size: int, where: str, remedy: str = "lower shuffle_bytes") -> None:
    if size > MOST_BLOCK_BYTES:
        raise JobError(
            f"a block of {where} takes more than the limit of {MOST_BLOCK_BYTES:,} bytes; {remedy}"
        )
