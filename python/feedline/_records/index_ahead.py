"""Indexes files of any format, and puts the indexes beside them."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from feedline._records import index_build, index_format, index_store, neighbours, tar_headers
from feedline._records.files import RecordFiles
from feedline._records.index_format import Index
from feedline._records.lines import LineFiles
from feedline._records.parquet import ParquetFiles
from feedline._records.tape import Progress, Tape, content, quoted
from feedline._records.tar import TarFiles
from feedline._storage import File, Storage

_KINDS = (TarFiles, LineFiles, ParquetFiles)
_HEAD_BYTES = 2**16
_WRITERS = 16


@dataclass
class Outcome:
    indexes: dict[File, Index]
    current: list[File]  # Their indexes were beside them already.
    written: list[File] = field(default_factory=list)
    cached: list[File] = field(default_factory=list)  # Only in the cache folder.
    lost: list[File] = field(default_factory=list)
    refusal: str = ""


def run(storage: Storage, places: list[str]) -> Outcome:
    try:
        found = storage.find(places, lambda name: any(kind.names.search(name) for kind in _KINDS))
    except FileNotFoundError:
        found = LineFiles.find(storage, places)
    files = list(dict.fromkeys(found))
    current = index_store.load_beside(storage, files)
    due = [file for file in files if file not in current]
    built = index_build.build_all(storage, due, _build, [kind.format for kind in _KINDS])
    outcome = Outcome({file: current.get(file) or built[file] for file in files}, list(current))

    def write(file: File) -> bool:
        try:
            stored = b"".join(index_format.encode(built[file], file))
            storage.write(index_store.url_beside(file), stored)
        except OSError as error:
            outcome.refusal = error.strerror or str(error)
            return False
        return True

    folders = neighbours.by_folder([file for file in due if file.version])
    pool = ThreadPoolExecutor(_WRITERS)
    try:
        # A folder that refuses the first index is not asked again.
        firsts = pool.map(write, [folder[0] for folder in folders])
        willing = [folder for folder, is_done in zip(folders, firsts, strict=True) if is_done]
        rest = [file for folder in willing for file in folder[1:]]
        written = {
            file for file, is_done in zip(rest, pool.map(write, rest), strict=True) if is_done
        }
        written.update(folder[0] for folder in willing)
    finally:
        pool.shutdown(cancel_futures=True)
    outcome.refusal = outcome.refusal or "its URL has a query"
    for file in due:
        if file in written:
            outcome.written.append(file)
        else:
            (outcome.cached if index_store.load_cached(file) else outcome.lost).append(file)
    return outcome


def _build(storage: Storage, file: File, progress: Progress) -> Index:
    return _kind_of(storage, file).build_index(storage, file, progress)


def _kind_of(storage: Storage, file: File) -> type[RecordFiles]:
    stored = (
        storage.read(file, at, min(at + _HEAD_BYTES, file.size))
        for at in range(0, file.size, _HEAD_BYTES)
    )
    with contextlib.closing(stored):
        compression, chunks = content(stored, quoted(file))
        head = bytes(Tape(chunks, quoted(file))[0 : tar_headers.BLOCK])
    if head and tar_headers.is_header(head):
        return TarFiles
    if head.startswith(b"PAR1") and compression is None:
        return ParquetFiles
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return LineFiles
    # It is empty or of no known format. Its name says whose verdict is of most use.
    return next((kind for kind in _KINDS if kind.names.search(file.url)), LineFiles)
