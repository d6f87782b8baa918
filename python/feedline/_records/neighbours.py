"""Looks for small files that may lie beside the data, in few requests."""

from collections.abc import Callable, Iterator, Sequence

from feedline._records.damage import Buffer
from feedline._storage import File, Storage, beside, is_url

_FEW = 64  # So many are asked for at once in any case.
_BATCH_BYTES = 2**24


def has_neighbours(file: File) -> bool:
    """A URL with a query may name any file, and its signature serves no other."""
    return not (file.url.startswith(("http://", "https://")) and "?" in file.url)


def by_folder(files: Sequence[File]) -> list[list[File]]:
    folders: dict[str, list[File]] = {}
    for file in filter(has_neighbours, dict.fromkeys(files)):
        folders.setdefault(beside(file.url, "_"), []).append(file)
    return list(folders.values())


def find_each(
    storage: Storage, files: Sequence[File], url_for: Callable[[File], str]
) -> dict[File, File]:
    """Each file's own neighbour. In a large remote folder, the first or last must have one."""

    def look(some: list[File]) -> dict[File, File]:
        found = storage.stat_many([url_for(file) for file in some]) if some else []
        return {file: other for file, other in zip(some, found, strict=True) if other}

    folders = by_folder(files)
    if len(files) <= _FEW or not any(is_url(file.url) for file in files):
        return look([file for folder in folders for file in folder])
    found = look([file for folder in folders for file in dict.fromkeys((folder[0], folder[-1]))])
    likely = [folder for folder in folders if folder[0] in found or folder[-1] in found]
    return found | look([file for folder in likely for file in folder[1:-1]])


def read_each(storage: Storage, files: Sequence[File]) -> Iterator[Buffer]:
    """Their contents in order, fetched concurrently, but not all held at once."""
    batch, size = [], 0
    for file in files:
        batch.append((file, 0, file.size))
        if (size := size + file.size) >= _BATCH_BYTES:
            yield from storage.read_many(batch)
            batch, size = [], 0
    if batch:
        yield from storage.read_many(batch)
