"""A long list of paths, labels or tuples of those is encoded once, in chunks.

Its items cannot change. So the next snapshot only checks that they are the same objects.
"""

import itertools
import marshal
import pathlib
import pickle
import sys
import weakref
import zlib
from typing import Any

from feedline._graph import has_items

_CHUNK_ITEMS = 1 << 14
_MOST_ITEM_BYTES = 512  # On average. A copy of texts or images would cost too much to keep.
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
_COMPRESSED_FROM_ITEMS = 1 << 22  # Past that, two more copies of the text cost too much memory.


class _NotPlainError(Exception):
    pass


class Chunk:
    """It is remembered for as long as a loader holds it."""

    def __init__(self, items: tuple[Any, ...], is_compressed: bool) -> None:
        self.items, self.is_compressed = items, is_compressed
        kinds = set(map(type, items))
        self.are_paths = kinds == {pathlib.PosixPath}
        plain = scalars = tuple(map(str, items)) if self.are_paths else items
        if kinds == {tuple}:
            scalars = tuple(itertools.chain.from_iterable(items))
        if not _SCALARS.issuperset(map(type, scalars)):
            raise _NotPlainError
        if sum(map(sys.getsizeof, scalars)) > _MOST_ITEM_BYTES * len(items):
            raise _NotPlainError
        # Those that could name something in the project.
        self.names = [it for it in scalars if type(it) is str and "/" not in it]
        data = marshal.dumps(plain, 4)
        self.data = zlib.compress(data, 1) if self.is_compressed else data


ByList = dict[int, list[Chunk]]  # By the id of the list.

_known: weakref.WeakValueDictionary[tuple[int, int], Chunk] = weakref.WeakValueDictionary()


def encode(whole: list[Any]) -> list[Chunk] | None:
    """None if it holds anything else."""
    chunks = []
    for start in range(0, len(whole), _CHUNK_ITEMS):
        chunk, size = _known.get((id(whole), start)), min(len(whole) - start, _CHUNK_ITEMS)
        if chunk is None or len(chunk.items) != size or not has_items(whole, start, chunk.items):
            try:
                items = tuple(whole[start : start + size])
                chunk = _known[id(whole), start] = Chunk(items, len(whole) > _COMPRESSED_FROM_ITEMS)
            except _NotPlainError:
                return None
        chunks.append(chunk)
    return chunks


def reduce(chunks: list[Chunk]) -> tuple[Any, ...]:
    return _decode, (
        [(pickle.PickleBuffer(it.data), it.is_compressed, it.are_paths) for it in chunks],
    )


def _decode(chunks: list[tuple[Any, bool, bool]]) -> list[Any]:
    whole: list[Any] = []
    for data, is_compressed, are_paths in chunks:
        items = marshal.loads(zlib.decompress(data) if is_compressed else data)
        whole += map(pathlib.PosixPath, items) if are_paths else items
    return whole
