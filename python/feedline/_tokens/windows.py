"""Reads windows of tokens into arrays."""

import bisect
import errno
import itertools
import os
import time
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _native, _source_base, _storage
from feedline._storage import File, Storage, StorageError, local
from feedline._storage.files import changed
from feedline._tokens import fetching
from feedline._tokens.fetching import Stored
from feedline._tokens.formats import Shard

Array = NDArray[Any]


class Damage(Exception):
    """It is confined to some windows, so on_error may pass over them."""


class Corpus(NamedTuple):
    """The files of one source."""

    storage: Storage
    shards: list[Shard]  # None of them is empty.
    eos: int | None


class _Opened(NamedTuple):
    reader: _native.WindowReader
    files: list[Stored]  # By the reader's numbers.


# Not attributes, since a source is pickled. The reader itself sees to forks and threads.
_opened: "weakref.WeakKeyDictionary[Windows, _Opened]" = weakref.WeakKeyDictionary()


class Windows:
    """Those of corpora, numbered through one after the other."""

    def __init__(self, corpora: list[Corpus], length: int, *, is_shifted: bool) -> None:
        """Answers are the tokens after the inputs if `is_shifted`, and otherwise the same."""
        self.corpora, self.length, self.is_shifted = corpora, length, is_shifted
        # Each corpus's shards' first tokens, and its end.
        self._starts = [
            list(itertools.accumulate((shard.tokens for shard in it.shards), initial=0))
            for it in corpora
        ]
        sizes = (max(starts[-1] - is_shifted, 0) // length for starts in self._starts)
        self._firsts = list(itertools.accumulate(sizes, initial=0))
        self.size = self._firsts[-1]
        files = {file for it in corpora for shard in it.shards for file in _files_of(shard)}
        self.file_count = len(files)
        self.is_local = not any(_storage.is_url(file.url) for file in files)

    def read(
        self,
        indices: Sequence[int],
        input_ids: Array,
        answers: Array,
        begins: Array | None,
        is_streamed: bool = False,
    ) -> None:
        """`begins` has a column more, and is told where documents begin."""
        start = time.perf_counter()
        reader, files = _opened.get(self) or _opened.setdefault(self, self._open())
        outcome = reader.read(indices, input_ids, answers, begins, is_streamed, ())
        pieces: list[fetching.Piece] = []
        while outcome is not None:
            if isinstance(outcome, tuple):
                raise _failure(files[outcome[0]], *outcome[1:])
            with _source_base.awaiting_storage():
                pieces += fetching.fetch(files, outcome)
            outcome = reader.read(indices, input_ids, answers, begins, is_streamed, pieces)
        # Without this, a batch that was made before its epoch would not be checked.
        _source_base.count(_source_base.FileWork(time.perf_counter() - start))

    def files_of(self, indices: Iterable[int]) -> dict[Storage, set[File]]:
        files: dict[Storage, set[File]] = {}
        for index in indices:
            number = bisect.bisect_right(self._firsts, index) - 1
            corpus, starts = self.corpora[number], self._starts[number]
            token = (index - self._firsts[number]) * self.length
            first = bisect.bisect_right(starts, token) - 1
            stop = bisect.bisect_left(starts, token + self.length + self.is_shifted)
            for shard in corpus.shards[first:stop]:
                files.setdefault(corpus.storage, set()).update(_files_of(shard))
        return files

    def _open(self) -> _Opened:
        reader, files = _native.WindowReader(self.length, self.is_shifted), list[Stored]()
        here = local.this_host()

        def add(storage: Storage, file: File, *, is_index: bool) -> int:
            files.append(Stored(storage, file, is_index))
            if _storage.is_url(file.url):
                return reader.add_file(b"", file.size, None)
            # Another host's copy has its own time of modification.
            modified_ns = int(file.version) % 2**64 if storage._host == here else None
            return reader.add_file(os.fsencode(file.url), file.size, modified_ns)

        for storage, shards, eos in self.corpora:
            for file, start, tokens, name, idx in shards:
                dtype = np.dtype(name)
                kind = dtype.itemsize, dtype.kind == "i", name.startswith(">")
                reader.add_tokens(add(storage, file, is_index=False), start, tokens, *kind)
                if idx is not None:
                    number = add(storage, idx.file, is_index=True)
                    reader.add_index(number, idx.sequences, idx.boundaries)
            reader.end_corpus(eos)
        return _Opened(reader, files)


def _files_of(shard: Shard) -> tuple[File, ...]:
    return (shard.file, shard.idx.file) if shard.idx else (shard.file,)


def _failure(stored: Stored, code: int, damage: str) -> Exception:
    file = stored.file
    if damage:
        return Damage(f"{_storage.shown(file.url)!r} is damaged: {damage}; copy or write it again")
    if code in (0, errno.ENOENT):
        try:
            stored.storage.check(file)  # It knows more of the cause.
        except StorageError as error:
            return error
        return changed(file)
    return StorageError(f"cannot read {file.url!r}: {os.strerror(code)}")
