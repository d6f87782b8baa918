"""What sources read through. It holds only the user's arguments, so that it can be pickled."""

import errno
import io
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import xxhash

from feedline import _arguments
from feedline._storage import local, patterns, threads
from feedline._storage.cache import Cache
from feedline._storage.files import Bytes, File, StorageError, too_large
from feedline._storage.remote import RemoteFiles
from feedline._storage.urls import WEB, is_url, local_path, origin_of, scheme_of, shown


class _Clients:
    """A Storage's state in one process."""

    def __init__(self, storage: "Storage") -> None:
        self.local = local.LocalFiles(storage._host)
        self.cache = None
        if storage._cache_dir is not None:
            self.cache = Cache(storage._cache_dir, storage._cache_dir_bytes)
            self.cache.folder.dataset = storage._dataset
        self.remote = RemoteFiles(storage._options, self.cache)
        self.without_options: Storage | None = None


# Not attributes, so that nothing which walks a dataset comes upon a socket or a credential.
_clients: "weakref.WeakKeyDictionary[Storage, _Clients]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_clients.clear)


class Storage:
    """Any thread of any process may call any method."""

    def __init__(
        self,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
    ) -> None:
        options = {} if storage_options is None else storage_options
        if not isinstance(options, Mapping) or not all(isinstance(it, str) for it in options):
            raise TypeError(
                "storage_options must be a dict with names for keys, such as {'anon': True}, "
                f"got a {type(options).__name__}"
            )
        if cache_dir_bytes is not None:
            cache_dir_bytes = _arguments.whole("cache_dir_bytes", cache_dir_bytes, range(1, 2**63))
            if cache_dir is None:
                raise ValueError("cache_dir_bytes is the limit of cache_dir; give cache_dir too")
        self._options = dict(options)
        self._cache_dir = None if cache_dir is None else _make_folder(cache_dir)
        self._cache_dir_bytes = cache_dir_bytes
        self._host = local.this_host()
        self._dataset = 0  # A digest of the first files found, by which the cache knows its own.

    @property
    def _here(self) -> _Clients:
        return _clients.get(self) or _clients.setdefault(self, _Clients(self))

    def find(self, files: object, is_wanted: Callable[[str], bool]) -> list[File]:
        """Lists keep their order, and folders and globs are sorted. `is_wanted` filters folders."""
        places = [it for text in _texts(files) for it in _expand(text)]
        remote = self._here.remote.find([it for it in places if is_url(it)], is_wanted)
        found: list[File] = []
        for place in places:
            if not (some := next(remote) if is_url(place) else local.find(place, is_wanted)):
                raise _nothing_at(place)
            found += some
        self._note_dataset(found)
        return found

    def walk(self, folder: str) -> list[tuple[str, File]]:
        """A remote folder's files, hidden ones too, sorted, each with its path from the folder."""
        found = self._here.remote.walk(folder)
        if not found:
            raise _nothing_at(folder)
        self._note_dataset([file for _, file in found])
        return found

    def stat_many(self, urls: Sequence[str]) -> list[File | None]:
        """None for a file that is absent or forbidden."""
        remote = self._here.remote.stat_many([it for it in urls if is_url(it)])
        return [remote[it] if it in remote else local.stat_of(local_path(it)) for it in urls]

    def read(self, file: File, start: int, stop: int) -> Bytes:
        _check_range(file, start, stop)
        if file.url[0] == "/":
            return self._here.local.read(file, [(start, stop)])[0]
        return self._here.remote.read(file, start, stop)

    def read_many(self, ranges: Sequence[tuple[File, int, int]]) -> list[Bytes]:
        here = self._here
        by_file: dict[File, list[int]] = {}
        remote: list[int] = []
        for place, (file, start, stop) in enumerate(ranges):
            _check_range(file, start, stop)
            (by_file.setdefault(file, []) if file.url[0] == "/" else remote).append(place)
        parts: dict[int, Bytes] = {}
        for file, places in by_file.items():
            read = here.local.read(file, [ranges[it][1:] for it in places])
            parts.update(zip(places, read, strict=True))
        if remote:
            read = threads.for_ranges.map(here.remote.read, [ranges[it] for it in remote])
            parts.update(zip(remote, read, strict=True))
        return [parts[place] for place in range(len(ranges))]

    def open(self, file: File, start: int = 0) -> io.RawIOBase:
        """Reads forwards only."""
        _check_range(file, start, file.size)
        return (self._here.local if file.url[0] == "/" else self._here.remote).open(file, start)

    def check(self, file: File) -> None:
        if file.url[0] == "/":
            self._here.local.read(file, [])
        else:
            self._here.remote.check(file)

    def fetch(self, what: File | str, most_bytes: int) -> Future[bytes]:
        """An OSError or a ValueError is this one file's fault, and a StorageError is not."""
        return threads.for_whole_files.submit(self._fetch, what, most_bytes)

    def fetch_head(self, url: str, count: int, small_bytes: int) -> Future[tuple[File, bytes]]:
        """A remote file and its first bytes, or all if it is small. Errors are as for fetch()."""
        return threads.for_whole_files.submit(self._here.remote.fetch_head, url, count, small_bytes)

    def write(self, url: str, content: bytes) -> None:
        """Whole or not at all. An OSError if it is refused."""
        if is_url(url):
            self._here.remote.write(url, content)
        else:
            local.write(local_path(url), content)

    def for_cells_of(self, url: str, cell: str) -> "Storage":
        """For a URL found inside the file `url`, which must not send the options elsewhere."""
        # For a local file, the options can be meant for nothing but its cells.
        if not self._options or not is_url(cell) or not is_url(url):
            return self
        part = origin_of if scheme_of(cell) in WEB else scheme_of
        if part(url) == part(cell):
            return self
        here = self._here
        if here.without_options is None:
            plain = Storage.__new__(Storage)
            vars(plain).update(vars(self), _options={})
            here.without_options = plain
        return here.without_options

    def _fetch(self, what: File | str, most_bytes: int) -> bytes:
        if isinstance(what, str):
            if not is_url(what):
                return local.fetch(local_path(what), most_bytes)
        elif what.size > most_bytes:
            raise too_large(what.url, most_bytes)
        elif what.url[0] == "/":
            return bytes(self.read(what, 0, what.size))
        return self._here.remote.fetch(what, most_bytes)

    def _note_dataset(self, files: list[File]) -> None:
        if (cache := self._here.cache) and not self._dataset:
            names = "\n".join(f"{it.url} {it.version}" for it in files)
            self._dataset = xxhash.xxh3_64_intdigest(names.encode(errors="surrogatepass"))
            cache.folder.dataset = self._dataset


def _make_folder(cache_dir: object) -> str:
    if not isinstance(cache_dir, str | os.PathLike):
        raise TypeError(f"cache_dir must be a folder's path, got {cache_dir!r}")
    text = os.fsdecode(cache_dir)
    if not text or is_url(text):
        raise ValueError(f"cache_dir must be a folder on a local disk, got {shown(text)!r}")
    path = local_path(text)
    try:
        os.makedirs(path, exist_ok=True)
    except FileExistsError:
        raise ValueError(f"cache_dir must be a folder, and {path!r} is a file") from None
    except OSError:
        pass  # A pool's workers may be able to. Whoever cannot write there says so then.
    return path


def _texts(files: object) -> list[str]:
    is_one = isinstance(files, str | bytes | os.PathLike) or not isinstance(files, Iterable)
    if isinstance(files, set | frozenset | Mapping):
        raise TypeError(f"files must be in an order, as in a list, got a {type(files).__name__}")
    given: list[Any] = [files] if is_one else list(files)  # type: ignore[call-overload]
    for it in given:
        if not isinstance(it, str | bytes | os.PathLike):
            raise TypeError(
                f"files must be a path or a URL, or a list of them, got a {type(it).__name__}"
            )
    texts = list(map(os.fsdecode, given))
    if not texts or not all(texts):
        raise FileNotFoundError("files is empty, or holds an empty name; give a path or a URL")
    return texts


def _expand(text: str) -> list[str]:
    is_literal = not is_url(text) and "{" in text and os.path.exists(local_path(text))
    names = [text] if is_literal else patterns.expand(text)
    return [name if is_url(name) else local_path(name) for name in names]


def _nothing_at(place: str) -> FileNotFoundError:
    if is_url(place):
        what = "No such file, and no folder or pattern with files of this kind"
    elif os.path.isdir(place):
        what = "No files of this kind in the folder"
    else:
        what = "No file matches" if patterns.WILDCARD.search(place) else "No such file or folder"
    return FileNotFoundError(errno.ENOENT, what, shown(place))


def _check_range(file: File, start: int, stop: int) -> None:
    if not 0 <= start <= stop <= file.size:
        raise StorageError(
            f"bytes {start} to {stop} are not within {shown(file.url)!r}, which has {file.size}"
        )
