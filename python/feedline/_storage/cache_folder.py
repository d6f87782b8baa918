"""The room in cache_dir: who may write what, and what gives way. It knows nothing of contents.

Entries lie in 256 parts, alone or in a folder. A ledger holds each part's use of the disk. Under
its lock a writer counts an entry and creates it at full size, so the ledger is never too low. A
kill or a user's `rm` leaves it too high, until that part is next scanned for room.
"""

import contextlib
import fcntl
import logging
import os
import re
import shutil
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from feedline._storage.files import Bytes

LOCK_SECONDS = 2.0  # A stopped process may hold the ledger. Others then keep nothing.
REST_SECONDS = 30.0  # After a failure to write.
IN_USE_SECONDS = 3600.0  # Another dataset's entry stays, if it was read this recently.
UNUSED_SECONDS = 7 * 86400.0  # Even this dataset's entry goes, if it was not.

_PARTS = 256
_BLOCK = 4096
_MOST_SCANNED = 8192  # For one write, but always at least one part.
_LEDGER = struct.Struct(f"<QQ{_PARTS}Q")  # The boot, the next part to scan, and each part's bytes.
_ENTRY = re.compile(r"[0-9a-f]{30}(\.[0-9a-f]+)?")
_PIECE = re.compile(r"[0-9a-f]+-[0-9a-f]+")
_log = logging.getLogger("feedline")
_warned: dict[str, object] = {}


class _Entry(NamedTuple):
    used_at: float
    cost: int
    dataset: int
    path: str


class CacheFolder:
    def __init__(self, cache_dir: str, most_bytes: int | None) -> None:
        self.root = os.path.join(cache_dir, f"feedline-v1-{os.getuid()}")
        self.dataset = 0
        self._most_bytes = most_bytes
        self._began = time.time()
        self._lock = threading.Lock()
        self._rests_until = self._is_full_until = 0.0
        self._boot: int | None = None

    def touch(self, descriptor: int) -> None:
        """The entry's ctime tells when it was last used, and its mtime's nanoseconds by whom."""
        stamp = int(time.time()) * 10**9 + self.dataset % 10**9
        with contextlib.suppress(OSError):
            os.utime(descriptor, ns=(stamp, stamp))

    def discard(self, path: str, descriptor: int) -> None:
        """For an entry that fails its checksum. One that is still being written is locked."""
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            with self._ledger() as parts:
                if os.path.samestat(status := os.fstat(descriptor), os.stat(path)):
                    os.unlink(path)
                    part = self._part_of(path)
                    parts[part] = max(parts[part] - _cost(status.st_size), 0)

    def keep(self, path: str, contents: Sequence[Bytes]) -> None:
        """If there is room, and nobody else has. It never fails."""
        if time.monotonic() < self._rests_until:
            return
        try:
            if (descriptor := self._create(path, sum(map(len, contents)))) is None:
                return
            try:
                for content in contents:
                    view = memoryview(content)
                    while view:
                        view = view[os.write(descriptor, view) :]
                self.touch(descriptor)
            except OSError:
                os.unlink(path)
                raise
            finally:
                _close(descriptor)
        except (FileNotFoundError, FileExistsError):
            pass  # Someone is deleting the folder. The next write makes it again.
        except TimeoutError:
            self._rests_until = time.monotonic() + LOCK_SECONDS
        except OSError as error:
            self._rests_until = time.monotonic() + REST_SECONDS
            if _warned.setdefault(self.root, mine := object()) is mine:
                _log.warning(
                    "cannot write to cache_dir %r (%s), so what it lacks is fetched each time; "
                    "free some room, lower cache_dir_bytes, or choose another folder",
                    *(os.path.dirname(self.root), error.strerror),
                )

    def _create(self, path: str, size: int) -> int | None:
        part, folder = self._part_of(path), os.path.dirname(path)
        with self._ledger() as parts:
            if os.path.lexists(path):
                return None
            if not self._make_room(parts, _cost(size) + 2 * _cost(1)):
                return None
            needed = dict.fromkeys([f"{self.root}/{part:02x}", folder])
            absent = [it for it in needed if not os.path.isdir(it)]
            parts[part] += _cost(size) + len(absent) * _cost(1)
            self._save(parts)
            for it in absent:
                os.mkdir(it)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.ftruncate(descriptor, size)
                self.touch(descriptor)
            except OSError as error:
                _close(descriptor)
                os.unlink(path)
                if not isinstance(error, BlockingIOError):  # A reader took it for a leftover.
                    raise
                return None
            return descriptor

    def _part_of(self, path: str) -> int:
        return int(path[len(self.root) + 1 :][:2], 16)

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[list[int]]:
        deadline = time.monotonic() + LOCK_SECONDS
        with contextlib.ExitStack() as stack:
            if not self._lock.acquire(timeout=LOCK_SECONDS):
                raise TimeoutError
            stack.callback(self._lock.release)
            name, flags = f"{self.root}/ledger", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
            try:
                self._descriptor = os.open(name, flags, 0o600)
            except FileNotFoundError:
                os.makedirs(self.root, 0o700, exist_ok=True)
                self._descriptor = os.open(name, flags, 0o600)
            stack.callback(_close, self._descriptor)
            while not _try_lock(self._descriptor):
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(0.001)
            parts = self._load()
            yield parts
            self._save(parts)

    def _load(self) -> list[int]:
        self._saved = os.pread(self._descriptor, _LEDGER.size + 8, 0)
        is_whole = self._saved[_LEDGER.size :] == xxhash.xxh3_64_digest(self._saved[:-8])
        boot, self._next_part, *parts = _LEDGER.unpack_from(self._saved) if is_whole else (0, 0)
        if self._boot is None:
            self._boot = _this_boot()
            is_whole = is_whole and boot == self._boot  # A power cut may have lost its last state.
        if not is_whole:
            parts = [self._scan(part)[0] for part in range(_PARTS)]
        if self._most_bytes is None:
            self._most_bytes = (shutil.disk_usage(self.root).free + sum(parts)) // 2
        return parts

    def _save(self, parts: list[int]) -> None:
        content = _LEDGER.pack(self._boot, self._next_part, *parts)
        if content != self._saved[:-8]:
            self._saved = content + xxhash.xxh3_64_digest(content)
            os.pwrite(self._descriptor, self._saved, 0)

    def _make_room(self, parts: list[int], cost: int) -> bool:
        """A dataset never pushes itself out: shuffled, it would evict what it is about to read."""
        limit = max((self._most_bytes or 0) - 5 * _BLOCK, 0)  # The root and the ledger.
        if sum(parts) + cost <= limit:
            return True
        began = time.monotonic()
        if sum(parts) <= limit and (cost > limit or began < self._is_full_until):
            return False
        scanned = freed = 0
        for _ in range(_PARTS):
            part, self._next_part = self._next_part, (self._next_part + 1) % _PARTS
            if not parts[part]:
                continue
            before = parts[part]
            parts[part], entries = self._scan(part)
            # Freeing an eighth of the part pays for its scan.
            goal = min(parts[part] * 7 // 8, limit - cost - sum(parts) + parts[part])
            for entry in sorted(entries):
                if parts[part] > goal and (self._may_go(entry) or sum(parts) > limit):
                    parts[part] -= _remove(entry, self.root)
            scanned, freed = scanned + len(entries), freed + before - parts[part]
            if sum(parts) + cost <= limit:
                return True
            if scanned > _MOST_SCANNED and sum(parts) <= limit:
                break
        if freed <= 0:
            self._is_full_until = time.monotonic() + max(50 * (time.monotonic() - began), 1.0)
        return False

    def _may_go(self, entry: _Entry) -> bool:
        if self.dataset and entry.dataset == self.dataset % 10**9:
            return entry.used_at < time.time() - UNUSED_SECONDS
        return entry.used_at < max(self._began, time.time() - IN_USE_SECONDS)

    def _scan(self, part: int) -> tuple[int, list[_Entry]]:
        entries: list[_Entry] = []
        return _scan(f"{self.root}/{part:02x}", _ENTRY, entries), entries


def _scan(folder: str, names: re.Pattern[str], entries: list[_Entry]) -> int:
    """Passes over anything that is not named as ours are, and follows no link."""
    total = 0
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if os.path.islink(folder):
            return 0
        with os.scandir(folder) as listing:
            found = [it for it in listing if names.fullmatch(it.name)]
        for it in found:
            if it.is_dir(follow_symlinks=False) and names is _ENTRY:
                total += _scan(it.path, _PIECE, entries)
            elif it.is_file(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):
                    status = it.stat(follow_symlinks=False)
                    cost, dataset = _cost(status.st_size), status.st_mtime_ns % 10**9
                    entries.append(_Entry(status.st_ctime, cost, dataset, it.path))
                    total += cost
        if not total:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        # Each entry's cost covers its name. A folder does not shrink when they go.
        total += max(os.stat(folder).st_blocks * 512 - 128 * len(found), _cost(1))
    return total


def _remove(entry: _Entry, root: str) -> int:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(entry.path)
    freed, folder = entry.cost, os.path.dirname(entry.path)
    with contextlib.suppress(OSError):
        while folder != root:
            os.rmdir(folder)
            freed, folder = freed + _cost(1), os.path.dirname(folder)
    return freed


def _cost(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK + 128


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _close(descriptor: int) -> None:
    """A fork's copy of the descriptor would hold the lock."""
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _this_boot() -> int:
    try:
        return xxhash.xxh3_64_intdigest(Path("/proc/sys/kernel/random/boot_id").read_bytes())
    except OSError:
        return os.getpid()
