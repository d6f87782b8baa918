"""Memory that the trainer has mapped, and the paths by which an executor maps it too."""

import bisect
import contextlib
import ctypes
import functools
import mmap
import os
import re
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
_SMAPS_LINES = re.compile(rb"^(?:([0-9a-f]+)-|(?:Anonymous|Swap): +[1-9])", re.MULTILINE)
_MAPS_DESCRIPTOR = object.__basicsize__ + 5 * 8  # Its offset in an mmap object.


class MappedFile(NamedTuple):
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


def source_of(descriptor: int) -> MappedFile:
    return MappedFile(f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor).st_ino)


class Region:
    """One mapping. It arrives as an mmap."""

    def __init__(self, start: int, size: int, offset: int, access: int, source: MappedFile) -> None:
        self.start, self.offset, self.source = start, offset, source
        self.size = min(size, os.stat(source.path).st_size - offset)
        self.access = access

    def __reduce__(self) -> tuple[Any, ...]:
        return map_again, (self.size, 0, self.source, self.offset, self.access)


class Mappings:
    """As they are during one snapshot."""

    def __init__(self, is_remote: bool, is_message: bool = False) -> None:
        self.is_remote = is_remote
        self.is_message = is_message  # Such as a batch, which torch's workers would pickle too.
        self.kept: list[object] = []  # What must live, so that executors can reach its memory.
        self.has_copies = False  # Whether memory that is shared on purpose had to be copied.
        self.descriptors = Descriptors(is_remote)
        self.owners: dict[tuple[int, int], Any] = {}  # Arrays, by their address and size.
        self._regions: dict[int, Region | None] = {}

    def find(self, address: int, size: int, holder: object) -> Region | None:
        """The shared mapping in which these bytes lie, if executors can map it too."""
        region = self._find(address, size, b"s")
        if region is not None and not self.is_remote:
            self.kept.append(holder)
        return region

    def find_unchanged(self, address: int, size: int) -> Region | None:
        """The same for a private mapping that is still the file's, which may be far too large to
        copy. torch.load(mmap=True), Arrow and NumPy's mode "c" make those."""
        return None if self.is_remote else self._find(address, size, b"p")

    def _find(self, address: int, size: int, sharing: bytes) -> Region | None:
        at = bisect.bisect(self._spans, address, key=lambda span: span[0]) - 1
        if at < 0 or address + size > self._spans[at][1] or self._spans[at][2][0][3:] != sharing:
            return None
        if at not in self._regions:
            is_files = sharing == b"s" or self._spans[at][0] not in self._changed
            self._regions[at] = self._locate(*self._spans[at]) if is_files else None
        return self._regions[at]

    def find_whole(self, mapping: mmap.mmap) -> Region | None:
        place = address_of(mapping), len(mapping)
        region = self.find(*place, mapping) or self.find_unchanged(*place)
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
        return not self.is_remote and any(
            start <= address < end and fields[0].endswith(b"s")
            for start, end, fields in self._spans
        )

    def reduce(self, mapping: mmap.mmap) -> tuple[Any, ...]:
        if (region := self.find_whole(mapping)) is None:
            raise TypeError(
                "it has changes of its own, or no file that executors can open lies behind it"
            )
        offset = region.offset + address_of(mapping) - region.start
        return map_again, (len(mapping), mapping.tell(), region.source, offset, region.access)

    @functools.cached_property
    def _spans(self) -> list[tuple[int, int, list[bytes]]]:
        spans = []
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, *fields = line.split(maxsplit=5)
            if len(fields) == 5 and fields[3] != b"0" and not fields[4].startswith(_SLOTS):
                start, end = span.split(b"-")
                spans.append((int(start, 16), int(end, 16), fields))
        return spans

    @functools.cached_property
    def _changed(self) -> set[int]:
        """Where the mappings start that have pages of their own."""
        starts, start = set(), 0
        for found in _SMAPS_LINES.finditer(Path("/proc/self/smaps").read_bytes()):
            if found[1]:
                start = int(found[1], 16)
            else:
                starts.add(start)
        return starts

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
            source = MappedFile(os.fsdecode(path), int(inode))
        elif not self.is_remote and (path, int(inode)) in self._descriptors:
            source = source_of(self._descriptors[path, int(inode)])
        else:
            return None
        access = mmap.ACCESS_WRITE if modes.endswith(b"s") else mmap.ACCESS_COPY
        access = access if b"w" in modes else mmap.ACCESS_READ
        return Region(start, end - start, int(offset, 16), access, source)


def address_of(mapping: mmap.mmap) -> int:
    return np.frombuffer(mapping, np.uint8).ctypes.data


def map_again(size: int, position: int, source: MappedFile, offset: int, access: int) -> mmap.mmap:
    with open(source.checked(), "r+b" if access == mmap.ACCESS_WRITE else "rb") as file:
        mapping = mmap.mmap(file.fileno(), size, access=access, offset=offset)
    mapping.seek(position)
    return mapping
