"""Any other scheme that fsspec knows. Nothing pins a version, so it is compared after each read."""

import contextlib
import errno
import inspect
import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from feedline import _traffic
from feedline._storage.download import compare
from feedline._storage.environment import client_call
from feedline._storage.files import File, Missing, Refused, StorageError
from feedline._storage.options import KNOWN
from feedline._storage.patience import Setback
from feedline._storage.store import Body, Page, Store
from feedline._storage.urls import origin_of, scheme_of, shown

_MOST_CLIENTS = 8  # A client that is not asynchronous may serve only one thread at a time.
_PART_BYTES = 1 << 23
_VERSION_KEYS = """ETag etag generation sha md5 content_hash mtime LastModified last_modified
    modified modify updated modificationTime created"""
_PASSING = (errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.ENETUNREACH)
_PASSING_NAMES = re.compile("Connect|Time[dD]?[oO]ut|Payload|Incomplete|gaierror|EOFError")


class FsspecStore(Store):
    def __init__(self, options: Mapping[str, Any], url: str) -> None:
        import fsspec

        self._url = url
        self._origin, scheme = shown(origin_of(url)), scheme_of(url)
        if "::" in scheme or re.search(r"::\w+://", url):
            raise StorageError("chained URLs (with ::) are not read; to keep files, use cache_dir")
        try:
            with client_call():
                self._kind = fsspec.get_filesystem_class(scheme)
        except ValueError:
            raise StorageError(f"no package here knows the scheme of {shown(url)!r}") from None
        except ImportError as error:
            raise StorageError(f"reading {shown(url)!r} needs another package: {error}") from None
        # Several clients take a login among keywords that they do not name.
        own = {"username", "password"}
        own.update(*(inspect.signature(it.__init__).parameters for it in self._kind.mro()))
        self._options = {name: it for name, it in options.items() if name not in KNOWN - own}
        self._turns = threading.Semaphore(64 if self._kind.async_impl else _MOST_CLIENTS)
        self._idle: list[Any] = []
        self._has_answered = False

    def stat(self, url: str, timeout: float) -> File:
        with self._client(url) as (client, path):
            client.invalidate_cache(path)
            info = client.info(path)
            if info["type"] != "file":
                raise FileNotFoundError
            return File(url, int(info["size"]), _version_in(info))

    def get(
        self, url: str, file: File | None, start: int, stop: int | None, timeout: float
    ) -> Body:
        file = file or self.stat(url, timeout)
        parts = _Parts(self, file, start, file.size if stop is None else stop)
        return Body(parts, start, file.size, file.version)

    def read(self, file: File, start: int, stop: int) -> bytes:
        with self._client(file.url) as (client, path):
            content: bytes = client.cat_file(path, start=start, end=stop)
        _traffic.add(_traffic.BYTES, len(content))
        now = self.stat_again(file, 0)
        compare(file, now.size, now.version)
        return content[start:stop] if len(content) == file.size else content[: stop - start]

    def stat_again(self, file: File, timeout: float) -> File:
        """Listings and info() need not give the same facts."""
        now = self.stat(file.url, timeout)
        return now if _kind_of(now.version) == _kind_of(file.version) else now._replace(version="")

    def list(self, folder: str, prefix: str, is_deep: bool, page: str, timeout: float) -> Page:
        with self._client(folder) as (client, path):
            client.invalidate_cache()
            found = client.find(path, maxdepth=None if is_deep else 1, detail=True)
            base = path.strip("/") + "/" if path.strip("/") else ""
            files = [
                (name, File(folder + name, int(info["size"]), _version_in(info)))
                for whole, info in found.items()
                if info["type"] == "file" and whole.lstrip("/").startswith(base)
                for name in [whole.lstrip("/")[len(base) :]]
            ]
        return Page(files, None)

    def put(self, url: str, content: bytes, timeout: float) -> None:
        """Only a rename makes it whole or absent on every kind of store."""
        with self._client(url) as (client, path):
            folder, slash, _ = path.rpartition("/")
            draft = f"{folder}{slash}.feedline-{os.urandom(8).hex()}.part"
            client.makedirs(folder, exist_ok=True)
            try:
                client.pipe_file(draft, content)
                client.mv(draft, path)
            except Exception:
                with contextlib.suppress(Exception):
                    client.rm_file(draft)
                raise

    @contextlib.contextmanager
    def _client(self, url: str) -> Iterator[tuple[Any, str]]:
        _traffic.add(_traffic.REQUESTS)
        with self._turns, client_call():
            try:
                client = self._take()
                try:
                    yield client, client._strip_protocol(url)
                except FileNotFoundError:
                    self._keep(client)
                    raise
                self._keep(client)
            except Exception as error:
                raise self._explain(url, error) from None

    def _take(self) -> Any:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        import fsspec

        # fsspec's cache of clients would be copied into a snapshot, with their credentials.
        return fsspec.url_to_fs(self._url, **{**self._options, "skip_instance_cache": True})[0]

    def _keep(self, client: Any) -> None:
        self._has_answered = True
        self._idle.append(client)

    def _explain(self, url: str, error: Exception) -> Exception:
        """Only by the error's kind: a client's own words may hold a secret that only it knows."""
        name = type(error).__name__
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return Missing(f"{shown(url)!r} is not there")
        if isinstance(error, PermissionError):
            return Refused(
                f"access to {shown(url)!r} is denied; give this host credentials as "
                f"{self._kind.__name__} takes them"
            )
        if _may_pass(error):
            return Setback(self._origin, name, has_answered=self._has_answered)
        if found := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
            return StorageError(f"storage_options has {found[1]!r}, which is not understood")
        return StorageError(
            f"{self._kind.__name__} raised {name} for {shown(url)!r}; to see its message, call "
            "fsspec.open() with the same URL and storage_options on this host"
        )


class _Parts:
    def __init__(self, store: FsspecStore, file: File, start: int, stop: int) -> None:
        self._store, self._file, self._position, self._stop = store, file, start, stop
        self._part = memoryview(b"")

    def readinto(self, view: memoryview) -> int:
        if not self._part and self._position < self._stop:
            stop = min(self._position + max(len(view), _PART_BYTES), self._stop)
            self._part = memoryview(self._store.read(self._file, self._position, stop))
            self._position += len(self._part)
        count = min(len(view), len(self._part))
        view[:count], self._part = self._part[:count], self._part[count:]
        return count

    def close(self) -> None:
        self._part = memoryview(b"")


def _version_in(info: Mapping[str, Any]) -> str:
    for key in _VERSION_KEYS.split():
        if value := info.get(key):
            value = value.timestamp() if hasattr(value, "timestamp") else value
            return f"{key}:" + str(value).strip('"')
    return ""


def _kind_of(version: str) -> str:
    return version.partition(":")[0]


def _may_pass(error: BaseException | None) -> bool:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    kinds = " ".join(kind.__name__ for it in chain for kind in type(it).__mro__)
    if "Cert" in kinds:
        return False
    for it in chain:
        for holder in (it, getattr(it, "response", None)):
            status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
            if isinstance(status, int):
                return status in (408, 429) or status >= 500
    is_network = any(isinstance(it, OSError) and it.errno in _PASSING for it in chain)
    return is_network or bool(_PASSING_NAMES.search(kinds))
