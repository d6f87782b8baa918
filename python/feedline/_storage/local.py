"""Files on this host. No descriptor outlasts a call, so a file that was replaced is noticed."""

import contextlib
import errno
import glob
import io
import os
import stat
from collections.abc import Callable, Iterator, Sequence

from feedline._storage.files import Bytes, File, StorageError, changed, too_large
from feedline._storage.forward_reader import ForwardReader
from feedline._storage.patterns import WILDCARD

_READING = os.O_RDONLY | os.O_NONBLOCK  # Opening a pipe would wait for a writer.


def this_host() -> str:
    """Differs wherever a path may name another copy of a file, as it may in a container."""
    try:
        return f"{os.uname().nodename} {os.readlink('/proc/self/ns/mnt')}"
    except OSError:
        return os.uname().nodename


def stat_of(path: str) -> File | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return File(path, status.st_size, str(status.st_mtime_ns)) if is_file else None


def walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[File]:
    """Follows links, but not round a loop."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    for entry in entries:
        if entry.is_dir():
            yield from walk(entry.path, (*above, real))
        elif file := stat_of(entry.path):
            yield file


def find(path: str, is_wanted: Callable[[str], bool]) -> list[File]:
    if file := stat_of(path):
        return [file]
    if os.path.isdir(path):
        return sorted(it for it in walk(path) if is_wanted(os.path.basename(it.url)))
    if WILDCARD.search(path):
        return sorted(filter(None, map(stat_of, set(glob.glob(path, recursive=True)))))
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.stat(path)  # For the error, if it is out of reach.
        raise ValueError(f"{path!r} is a pipe or a device; save what it gives to a file")
    return []


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[int, int]]:
    """A regular file's descriptor and size."""
    descriptor = os.open(path, _READING)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        yield descriptor, status.st_size
    finally:
        os.close(descriptor)


def fetch(path: str, most_bytes: int) -> bytes:
    with opened(path) as (descriptor, size):
        if size > most_bytes:
            raise too_large(path, most_bytes)
        return _read(descriptor, 0, size)


def write(path: str, content: bytes) -> None:
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".feedline-{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb") as output:
            output.write(content)
            output.flush()
            os.fsync(output.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


class LocalFiles:
    def __init__(self, lister: str) -> None:
        # Another host's copy has its own time of modification, and is held to that.
        self._first_seen: dict[File, str] | None = None if lister == this_host() else {}

    def read(self, file: File, ranges: Sequence[tuple[int, int]]) -> list[Bytes]:
        try:
            descriptor = os.open(file.url, _READING)
            try:
                parts: list[Bytes] = [_read(descriptor, start, stop) for start, stop in ranges]
                self.compare(file, os.fstat(descriptor))
            finally:
                os.close(descriptor)
        except OSError as error:
            raise _unreadable(file, error) from error
        return parts

    def open(self, file: File, start: int) -> io.RawIOBase:
        try:
            return _Reader(self, file, start)
        except OSError as error:
            raise _unreadable(file, error) from error

    def compare(self, file: File, status: os.stat_result) -> None:
        version = str(status.st_mtime_ns)
        seen = self._first_seen
        expected = file.version if seen is None else seen.setdefault(file, version)
        if status.st_size != file.size or (version != expected and file.version):
            raise changed(file, status.st_size)


class _Reader(ForwardReader):
    _descriptor = -1

    def __init__(self, files: LocalFiles, file: File, start: int) -> None:
        super().__init__(start, file.size)
        self._files, self._file = files, file
        self._descriptor = os.open(file.url, _READING)

    def _read_into(self, view: memoryview) -> int:
        try:
            count = os.preadv(self._descriptor, [view], self._position)
            self._files.compare(self._file, os.fstat(self._descriptor))
        except OSError as error:
            raise _unreadable(self._file, error) from error
        return count

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
        super().close()


def _read(descriptor: int, start: int, stop: int) -> bytes:
    content = os.pread(descriptor, stop - start, start)
    while len(content) < stop - start:  # One call gives at most 2 GiB.
        if not (more := os.pread(descriptor, stop - start - len(content), start + len(content))):
            break
        content += more
    return content


def _unreadable(file: File, error: OSError) -> StorageError:
    remedy = (
        "; it must stay in place during a run, and a pool's workers need it at the same path"
        if isinstance(error, FileNotFoundError)
        else ""
    )
    return StorageError(f"cannot read {file.url!r}: {error.strerror}{remedy}")
