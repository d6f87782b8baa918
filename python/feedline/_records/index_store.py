"""Keeps indexes in the user's cache folder, and finds them there or beside the data."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from feedline._records import index_format, neighbours
from feedline._records.index_format import Index
from feedline._storage import File, Storage, beside, name_of


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME", "")
    return Path(home if os.path.isabs(home) else os.path.expanduser("~/.cache"), "feedline/indexes")


def _cache_path(file: File) -> Path:
    return cache_folder() / f"{hashlib.sha256(os.fsencode(file.url)).hexdigest()[:32]}.index"


def url_beside(file: File) -> str:
    return beside(file.url, f".feedline/{name_of(file.url)}.index")


def load_cached(file: File) -> Index | None:
    try:
        return index_format.decode(_cache_path(file).read_bytes(), file) if file.version else None
    except OSError:
        return None


def load_beside(storage: Storage, files: Sequence[File]) -> dict[File, Index]:
    found = neighbours.find_each(storage, [file for file in files if file.version], url_beside)
    found = {
        file: stored
        for file, stored in found.items()
        if stored.size <= index_format.most_bytes(file)
    }
    contents = neighbours.read_each(storage, list(found.values()))
    return {
        file: index
        for file, content in zip(found, contents, strict=True)
        if (index := index_format.decode(content, file)) is not None
    }


class Draft:
    """The file that will become an index. Whoever holds its lock builds that index.

    The lock goes with a process that is killed, and the next holder writes over what it left.
    """

    def __init__(self, file: File) -> None:
        self._file, self._final = file, _cache_path(file)
        self._path = self._final.with_suffix(".draft")
        self._output: BinaryIO | None = None

    @contextlib.contextmanager
    def lock(self) -> Iterator[bool]:
        """Gives False if another has it. Raises OSError if the folder cannot be written."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with open(self._path, "ab", buffering=0) as output:
            try:
                fcntl.flock(output, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have renamed or removed what was opened.
                is_held = os.path.samestat(os.fstat(output.fileno()), self._path.stat())
            except (BlockingIOError, FileNotFoundError):
                is_held = False
            self._output = output if is_held else None
            try:
                yield is_held
            finally:
                if self._output is not None:
                    self._path.unlink(missing_ok=True)
                fcntl.flock(output, fcntl.LOCK_UN)  # A forked child may share the descriptor.

    def publish(self, index: Index) -> None:
        assert self._output is not None
        self._output.truncate(0)
        with open(self._output.fileno(), "ab", closefd=False) as output:
            output.writelines(index_format.encode(index, self._file))
        self._path.replace(self._final)
        self._output = None
