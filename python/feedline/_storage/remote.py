"""Files behind URLs: each request goes to the cache, and then to its scheme's store."""

import contextlib
import errno
import functools
import importlib
import io
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from feedline._storage.cache import Cache
from feedline._storage.download import Download, blank, compare
from feedline._storage.environment import client_call, filter_client_logs
from feedline._storage.files import (
    Bytes,
    File,
    Missing,
    Refused,
    StorageError,
    gone,
    missing_extra,
    too_large,
)
from feedline._storage.finding import Finder
from feedline._storage.options import options_for
from feedline._storage.patience import persist
from feedline._storage.store import Source, Store
from feedline._storage.urls import WEB, origin_of, scheme_of, shown

T = TypeVar("T")

# Each scheme's module, which is also the name of its extra, and its class.
_WEB, _S3, _GS = ("web", "WebStore"), ("s3", "S3Store"), ("gs", "GoogleStore")
_STORES = {"http": _WEB, "https": _WEB, "s3": _S3, "s3a": _S3, "gs": _GS, "gcs": _GS}
_STORES["hf"] = ("hf", "HubStore")


class RemoteFiles:
    """Belongs to one process."""

    def __init__(self, options: Mapping[str, Any], cache: Cache | None) -> None:
        self._options, self._cache = options, cache
        self._stores: dict[object, Store] = {}
        self._lock = threading.Lock()

    def find(self, urls: Sequence[str], is_wanted: Callable[[str], bool]) -> Iterator[list[File]]:
        return Finder(self._store_for, is_first=True).find(urls, is_wanted)

    def walk(self, folder: str) -> list[tuple[str, File]]:
        return Finder(self._store_for, is_first=True).walk(folder)

    def stat_many(self, urls: Sequence[str]) -> dict[str, File | None]:
        found = Finder(self._store_for, is_first=False).stat_many(urls)
        return {url: it if isinstance(it, File) else None for url, it in found.items()}

    def read(self, file: File, start: int, stop: int) -> Bytes:
        if self._cache and file.version:
            return self._cache.read(file, start, stop, self._download)
        content = blank(stop - start)
        with self._download(file, start, stop) as download:
            download.fill(content)
        return content

    def open(self, file: File, start: int) -> io.RawIOBase:
        if self._cache and file.version:
            return self._cache.open(file, start, self._download)
        return self._download(file, start, file.size)

    def check(self, file: File) -> None:
        with contextlib.suppress(Missing):
            now = persist(file.url, functools.partial(self._store_for(file.url).stat_again, file))
            return compare(file, now.size, now.version)
        raise gone(file.url)

    def fetch(self, what: File | str, most_bytes: int) -> bytes:
        if isinstance(what, File):
            return self._fetch_file(what)
        return _for_one_file(what, functools.partial(self._fetch_url, what, most_bytes))

    def fetch_head(self, url: str, count: int, small_bytes: int) -> tuple[File, bytes]:
        file, head = _for_one_file(url, functools.partial(self._head, url, count))
        if len(head) < file.size <= small_bytes:
            head += self.read(file, len(head), file.size)
        return file, head

    def write(self, url: str, content: bytes) -> None:
        try:
            return persist(url, functools.partial(self._store_for(url).put, url, content))
        except StorageError as error:
            refusal = OSError(f"cannot write {shown(url)!r}: {error}")
        raise refusal

    def _download(self, file: File, start: int, stop: int) -> Download:
        return Download(self._store_for(file.url), file, start, stop)

    def _stat(self, url: str) -> File:
        return persist(url, functools.partial(self._store_for(url).stat, url))

    def _head(self, url: str, count: int) -> tuple[File, bytes]:
        """One request tells the size and the version too, unless the cache may have the bytes."""
        store = self._store_for(url)
        if not self._cache:
            body = persist(url, functools.partial(store.get, url, None, 0, count))
            if body.size is not None:
                file, head = File(url, body.size, body.version), blank(min(count, body.size))
                with Download(store, file, 0, len(head), body.source) as download:
                    download.fill(head)
                return file, bytes(head)
            body.source.close()
        file = self._stat(url)
        return file, bytes(self.read(file, 0, min(count, file.size)))

    def _fetch_file(self, file: File, source: Source | None = None) -> bytes:
        cache = self._cache if file.version else None
        if cache and source is None and (kept := cache.read_whole(file)) is not None:
            return kept
        content = blank(file.size)
        with Download(self._store_for(file.url), file, 0, file.size, source) as download:
            download.fill(content)
        if cache:
            cache.keep_whole(file, content)
        return bytes(content)

    def _fetch_url(self, url: str, most_bytes: int) -> bytes:
        if self._cache and self._cache.may_hold_whole(url):
            if (file := self._stat(url)).size > most_bytes:
                raise too_large(url, most_bytes)
            return self._fetch_file(file)
        store = self._store_for(url)

        def attempt(timeout: float) -> bytes | tuple[File, Source]:
            body = store.get(url, None, 0, None, timeout)
            if body.version and body.size is not None and body.size <= most_bytes:
                return File(url, body.size, body.version), body.source
            # With nothing to know the version by, a cut means starting again.
            with contextlib.closing(body.source):
                content, scratch = bytearray(), blank(1 << 18)
                while max(len(content), body.size or 0) <= most_bytes:
                    if not (count := body.source.readinto(scratch)):
                        return bytes(content)
                    content += scratch[:count]
            raise too_large(url, most_bytes)

        begun = persist(url, attempt)
        return begun if isinstance(begun, bytes) else self._fetch_file(*begun)

    def _store_for(self, url: str) -> Store:
        known = None if url.startswith("hf://buckets/") else _STORES.get(scheme_of(url))
        key = known or origin_of(url)
        if store := self._stores.get(key):
            return store
        with self._lock, client_call():
            if key not in self._stores:
                self._stores[key] = persist(url, lambda _: self._make_store(url, known))
            return self._stores[key]

    def _make_store(self, url: str, known: tuple[str, str] | None) -> Store:
        name, kind = known or ("fsspec", "FsspecStore")
        in_use = [it[0] for it in self._stores if isinstance(it, tuple)]
        arguments = (options_for(name, self._options, in_use),) if known else (self._options, url)
        filter_client_logs()
        try:
            # Only now, since urllib3 would slow every import of feedline.
            module = importlib.import_module(f"{__package__}.{name}")
            store: Store = getattr(module, kind)(*arguments)
        except ImportError:
            raise missing_extra(url, name) from None
        return store


def _for_one_file(url: str, request: Callable[[], T]) -> T:
    """What is wrong with that file alone, and not with its store, is an OSError."""
    try:
        return request()
    except Missing:
        error: OSError = FileNotFoundError(errno.ENOENT, "No such file", shown(url))
    except Refused as refusal:
        if scheme_of(url) not in WEB:
            raise
        error = OSError(str(refusal))
    raise error
