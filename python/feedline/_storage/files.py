"""One version of a file, and what can go wrong with it."""

from typing import NamedTuple

from feedline._errors import JobError
from feedline._storage.urls import shown

Bytes = bytes | bytearray | memoryview


class File(NamedTuple):
    url: str  # An absolute path for a local file.
    size: int
    version: str  # Opaque, and empty if the store gives none.

    def __repr__(self) -> str:
        return f"File(url={shown(self.url)!r}, size={self.size}, version={self.version!r})"


class StorageError(JobError):
    """The store is at fault and not a sample: access is denied, or a file has changed or gone."""


class Missing(StorageError):
    """The store has no such file."""


class Refused(StorageError):
    """The store has answered, and would answer the same again."""


def changed(file: File, size: int | None = None) -> StorageError:
    how = "" if size in (None, file.size) else f" (from {file.size} to {size} bytes)"
    return StorageError(
        f"{shown(file.url)!r} has changed since the dataset was made{how}; make the dataset again "
        "to read the new version, and leave files as they are while a run reads them"
    )


def gone(url: str) -> Missing:
    return Missing(
        f"{shown(url)!r} is not there any more; put it back, or make the dataset again without it"
    )


def too_large(url: str, most_bytes: int) -> ValueError:
    return ValueError(f"{shown(url)!r} is larger than the limit of {most_bytes} bytes")


def missing_extra(url: str, extra: str) -> StorageError:
    return StorageError(
        f"reading {shown(url)!r} needs a package that this host lacks: "
        f'pip install "feedline[{extra}]"'
    )
