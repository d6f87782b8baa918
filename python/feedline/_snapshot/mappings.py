"""Memory that the trainer has mapped and shares, and the paths by which an executor maps it too."""

import bisect
import contextlib
import ctypes
import functools
import mmap
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import SnapshotError
from feedline._snapshot.descriptors import Descriptors

FORBIDDEN = (
    "executors may not open the shared memory and unnamed files of a trainer that has changed its "
    "user or is not dumpable; start it as the user that it runs as, or pass num_workers=0"
)
_SLOTS = b"/memfd:feedline"  # Batches lie there, and those are reused.
_MAPS_DESCRIPTOR = object.__basicsize__ + 5 * 8  # Its offset in an mmap object.


class Source(NamedTuple):
    path: str
    inode: int  # It makes the snapshot differ when another file has taken the path.

    def checked(self) -> str:
        """In an executor. A descriptor's number may have been reused since the snapshot."""
        if is_forbidden(self.path):
            raise SnapshotError(FORBIDDEN)
        if self.path.startswith("/proc/") and os.stat(self.path).st_ino != self.inode:
            raise FileNotFoundError(f"the trainer has closed what {self.path} was")
        return self.path


def is_forbidden(path: str) -> bool:
    """Whether it is a descriptor that the trainer hides."""
    if not path.startswith("/proc/"):
        return False
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def source_of(descriptor: int) -> Source:
    return Source(f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor).st_ino)


class Region:
    """One mapping. It arrives as an mmap."""

    def __init__(self, start: int, size: int, offset: int, writable: bool, source: Source) -> None:
        self.start, self.offset, self.source = start, offset, source
        self.size = min(size, os.stat(source.path).st_size - offset)
        self.writable = writable

    def __reduce__(self) -> tuple[Any, ...]:
        return map_again, (self.size, 0, self.source, self.offset, self.writable)


class Mappings:
    """As they are during one snapshot."""

    def __init__(self, is_remote: bool, is_message: bool = False) -> None:
        self.is_remote = is_remote
        self.is_message = is_message  # Such as a batch, which torch's workers would pickle too.
        self.kept: list[object] = []  # What must live, so that executors can reach its memory.
        self.has_copies = False  # Whether memory that is shared on purpose had to be copied.
        self.shares_with_trainer = False  # Whether either side can see the other's later writes.
        self.descriptors = Descriptors()
        self.owners: dict[tuple[int, int], Any] = {}  # Arrays, by their address and size.
        self._regions: dict[int, Region | None] = {}

    def find(self, address: int, size: int, holder: object) -> Region | None:
        at = bisect.bisect(self._spans, address, key=lambda span: span[0]) - 1
        if at < 0 or address + size > self._spans[at][1]:
            return None
        if at not in self._regions:
            self._regions[at] = self._locate(*self._spans[at])
        if self._regions[at] is not None and not self.is_remote:
            self.kept.append(holder)
        return self._regions[at]

    def find_whole(self, mapping: mmap.mmap) -> Region | None:
        region = self.find(address_of(mapping), len(mapping), mapping)
        if region is not None:
            # A map keeps a descriptor that it does not show, and the executor's will too.
            number = ctypes.c_int.from_address(id(mapping) + _MAPS_DESCRIPTOR).value
            with contextlib.suppress(OSError):
                if os.fstat(number).st_ino == region.source.inode:
                    self.descriptors.leave_out(number)
        return region

    def is_out_of_reach(self, mapping: mmap.mmap) -> bool:
        """For one that was not found: whether a fork on this host would have shared it."""
        address = address_of(mapping)
        return not self.is_remote and any(start <= address < end for start, end, _ in self._spans)

    def reduce(self, mapping: mmap.mmap) -> tuple[Any, ...]:
        if (region := self.find_whole(mapping)) is None:
            raise TypeError("it is private, or no file that executors can open lies behind it")
        offset = region.offset + address_of(mapping) - region.start
        return map_again, (len(mapping), mapping.tell(), region.source, offset, region.writable)

    @functools.cached_property
    def _spans(self) -> list[tuple[int, int, list[bytes]]]:
        spans = []
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, *fields = line.split(maxsplit=5)
            if fields[0].endswith(b"s") and len(fields) == 5 and not fields[4].startswith(_SLOTS):
                start, end = span.split(b"-")
                spans.append((int(start, 16), int(end, 16), fields))
        return spans

    @functools.cached_property
    def _descriptors(self) -> dict[tuple[bytes, int], int]:
        found = {}
        for link in list(Path("/proc/self/fd").iterdir()):
            with contextlib.suppress(OSError):
                found[os.readlink(bytes(link)), link.stat().st_ino] = int(link.name)
        return found

    def _locate(self, start: int, end: int, fields: list[bytes]) -> Region | None:
        modes, offset, _, inode, path = fields
        if os.path.isfile(path):
            source = Source(os.fsdecode(path), int(inode))
        elif not self.is_remote and (path, int(inode)) in self._descriptors:
            source = source_of(self._descriptors[path, int(inode)])
        else:
            return None
        return Region(start, end - start, int(offset, 16), b"w" in modes, source)


def address_of(mapping: mmap.mmap) -> int:
    return np.frombuffer(mapping, np.uint8).ctypes.data


def map_again(size: int, position: int, source: Source, offset: int, writable: bool) -> mmap.mmap:
    with open(source.checked(), "r+b" if writable else "rb") as file:
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        mapping = mmap.mmap(file.fileno(), size, access=access, offset=offset)
    mapping.seek(position)
    return mapping
