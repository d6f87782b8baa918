"""Reads the counts of records that other tools leave beside their shards."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard

from feedline._records import neighbours
from feedline._records.damage import Buffer
from feedline._storage import File, Storage, beside, name_of, shown

# timm's, open_clip's, and the usual names of WebDataset's wids.
_LISTS = (
    "_info.json",
    "info.json",
    "sizes.json",
    "shardindex.json",
    "wids-meta.json",
    "index.json",
)
_MOST_BYTES = 2**26
_MOST_RECORDS_A_BYTE = 100  # Beyond any compression that is allowed in practice.


class Count(NamedTuple):
    records: int
    origin: str  # The file that gives it, as messages show it.


def find(storage: Storage, files: Sequence[File]) -> dict[File, Count]:
    counts = _from_lists(storage, files)
    rest = [file for file in files if file not in counts and name_of(file.url).endswith(".tar")]
    found = neighbours.find_each(storage, rest, _stats_url)
    found = {file: stats for file, stats in found.items() if stats.size <= _MOST_BYTES}
    contents = neighbours.read_each(storage, list(found.values()))
    for (file, stats), content in zip(found.items(), contents, strict=True):
        if _is_credible(records := _object(content).get("successes"), file):
            counts[file] = Count(records, shown(stats.url))
    return counts


def _stats_url(file: File) -> str:
    """img2dataset's."""
    return beside(file.url, name_of(file.url).removesuffix(".tar") + "_stats.json")


def _from_lists(storage: Storage, files: Sequence[File]) -> dict[File, Count]:
    places = [(folder, name) for folder in neighbours.by_folder(files) for name in _LISTS]
    urls = [beside(folder[0].url, name) for folder, name in places]
    stats = storage.stat_many(urls) if urls else []
    lists = [
        (folder, found)
        for (folder, _), found in zip(places, stats, strict=True)
        if found is not None and found.size <= _MOST_BYTES
    ]
    counts: dict[File, Count] = {}
    contents = neighbours.read_each(storage, [found for _, found in lists])
    for (folder, found), content in zip(lists, contents, strict=True):
        try:
            entries = {name: (records, size) for name, records, size in _entries(_object(content))}
        except (AttributeError, KeyError, TypeError, ValueError):
            continue  # Another tool's file, which only has the same name.
        for file in folder:
            records, size = entries.get(name_of(file.url), (None, None))
            if _is_credible(records, file) and size in (None, file.size):
                counts.setdefault(file, Count(records, shown(found.url)))
    return counts


def _entries(listed: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each shard's name, its count, and its size if that is given."""
    if "splits" in listed:
        for split in listed["splits"].values():
            for name, records in zip(split["filenames"], split["shard_lengths"], strict=True):
                yield name, records, None
    elif "shardlist" in listed:
        for shard in listed["shardlist"]:
            yield shard["url"].rpartition("/")[2], shard["nsamples"], shard.get("filesize")
    else:
        for name, records in listed.items():
            yield name, records, None


def _object(content: Buffer) -> dict[str, Any]:
    try:
        value = json.loads(bytes(content))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _is_credible(records: object, file: File) -> TypeGuard[int]:
    """A file that is said to be empty would never be read, so a mistake would never show."""
    return type(records) is int and 0 < records <= _MOST_RECORDS_A_BYTE * file.size
