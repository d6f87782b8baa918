"""Turns what the user names into token files, each with its .idx if it has one."""

import os
import re
from collections.abc import Iterator
from typing import Any

from feedline._storage import File, Storage, is_url, patterns, shown
from feedline._storage.files import Refused
from feedline._storage.urls import WEB, scheme_of
from feedline._tokens.formats import FormatError

# Compressed files are taken only to be refused, so that none is left out unnoticed.
_TOKENS = re.compile(r"\.(bin|idx|npy|tokens|tok|raw|ds)(\.(gz|zstd?|bz2|xz|lz4))?$", re.IGNORECASE)
# Tokenizers, and the shuffles that Megatron saves beside its data.
_OTHERS = re.compile(
    r"tokenizer\.bin$|_indexmap_.*\.npy$|[-_](doc|document|sample|shuffle)_(idx|index)\.npy$"
)


def find(storage: Storage, files: Any) -> list[tuple[File, File | None]]:
    found = _named(storage, list(files) if isinstance(files, Iterator) else files)
    # A signed URL's query is its own, so partners are matched without it.
    known: dict[str, File | None] = {_split(it.url)[0]: it for it in found}
    named = set(known)
    partners = (_partner(it.url) for it in found)
    lacking = [it for it in partners if it and _split(it)[0] not in named]
    known.update(zip((_split(it)[0] for it in lacking), storage.stat_many(lacking), strict=True))
    pairs: list[tuple[File, File | None]] = []
    for file in found:
        partner = _split(_partner(file.url))[0]
        if not partner.endswith(".bin"):
            pairs.append((file, known.get(partner)))
        elif (tokens := known[partner]) is None:
            raise FormatError(
                f"{shown(file.url)!r} is an index, and its tokens are missing; put "
                f"{shown(partner)!r} beside it"
            )
        elif partner not in named:
            pairs.append((tokens, file))
    return pairs


def _named(storage: Storage, files: Any) -> list[File]:
    """A prefix goes before a folder of that name, which Megatron makes for its caches."""
    try:
        found = storage.find(files, _is_wanted)
    except (FileNotFoundError, Refused):
        if (completed := _with_prefixes_completed(storage, files, set())) is None:
            raise
    else:
        urls = {it.url for it in found}
        if (completed := _with_prefixes_completed(storage, files, urls)) is None:
            return found
    return storage.find(completed, _is_wanted)


def _with_prefixes_completed(storage: Storage, files: Any, urls: set[str]) -> list[str] | None:
    """None if there is no prefix. `urls` are known to be files."""
    is_one = isinstance(files, str | bytes | os.PathLike)
    texts = [os.fsdecode(it) for it in ([files] if is_one else files)]
    names = [it for text in texts for it in _expand(text)]
    unsure = [it for it in names if it not in urls and _may_be_prefix(_split(it)[0])]
    guesses = [f"{path}.idx{query}" for path, query in map(_split, unsure)]
    indexes = storage.stat_many(guesses)
    completed = {name: idx.url for name, idx in zip(unsure, indexes, strict=True) if idx}
    return [completed.get(it, it) for it in names] if completed else None


def _expand(text: str) -> list[str]:
    return [text] if os.path.exists(text) else patterns.expand(text)


def _may_be_prefix(path: str) -> bool:
    is_bucket = is_url(path) and path.count("/") == 2
    is_other = path.endswith(("/", ".bin", ".idx")) or "*" in path or os.path.isfile(path)
    return bool(path) and not (is_bucket or is_other)


def _is_wanted(name: str) -> bool:
    return bool(_TOKENS.search(name)) and not _OTHERS.search(name)


def _split(url: str) -> tuple[str, str]:
    """The path, and any query."""
    if not is_url(url) or scheme_of(url) not in WEB:
        return url, ""
    path = re.split("[?#]", url, maxsplit=1)[0]
    return path, url[len(path) :]


def _partner(url: str) -> str:
    """The other file of its pair, or "" if its name is not that of half a pair."""
    path, query = _split(url)
    other = {".bin": ".idx", ".idx": ".bin"}.get(path[-4:])
    return f"{path[:-4]}{other}{query}" if other else ""
