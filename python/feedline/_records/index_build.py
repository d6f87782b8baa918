"""Builds indexes in parallel, each once, however many processes ask at the same time."""

import collections
import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from feedline._records import index_store
from feedline._records.index_format import Index
from feedline._records.progress import progress_bar
from feedline._records.tape import Progress
from feedline._storage import File, Storage, is_url

Build = Callable[[Storage, File, Progress], Index]

_REMOTE_THREADS = 32
_LOCAL_THREADS = 8
_QUIET_S = 2.0  # Before the progress bar appears.
_POLL_S = 0.05
_PATIENCE_S = 600.0  # With another process, which may be suspended, once nothing else is left.

_log = logging.getLogger("feedline")


class _Stopped(Exception):
    pass


def build_all(
    storage: Storage, files: Sequence[File], build: Build, formats: Collection[str]
) -> dict[File, Index]:
    """A cached index of one of `formats` serves, should another process have just made it."""
    if not files:
        return {}
    work = _Work(storage, list(dict.fromkeys(files)), build, formats)
    work.run()
    if work.refusal is not None:
        _log.warning(
            "indexes cannot be kept in %r (%s), so each run builds them again; set XDG_CACHE_HOME "
            "to a folder that can be written",
            str(index_store.cache_folder()),
            work.refusal,
        )
    return work.indexes


class _Work:
    def __init__(
        self, storage: Storage, files: list[File], build: Build, formats: Collection[str]
    ) -> None:
        self._storage, self._files, self._build, self._formats = storage, files, build, formats
        self._waiting = collections.deque(files)
        self._positions = dict.fromkeys(files, 0)
        self._stop = threading.Event()
        self._failures: dict[File, BaseException] = {}
        self._last_built = time.monotonic()
        self.indexes: dict[File, Index] = {}
        self.refusal: str | None = None

    def run(self) -> None:
        is_remote = any(is_url(file.url) for file in self._files)
        most = _REMOTE_THREADS if is_remote else min(_LOCAL_THREADS, len(os.sched_getaffinity(0)))
        threads = [
            threading.Thread(target=self._serve, name="feedline-index", daemon=True)
            for _ in self._files[:most]
        ]
        began, bar = time.monotonic(), None
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(0.2)
                    if self._failures:
                        thread.join(1.0)  # Longer only if its store is not answering.
                        raise next(self._failures[f] for f in self._files if f in self._failures)
                    done = sum(self._positions.values())
                    if bar is not None:
                        bar.update(done - bar.n)
                    elif time.monotonic() - began > _QUIET_S:
                        bar = _progress_bar(self._files, done)
            if self._failures:
                raise next(iter(self._failures.values()))
            if bar is not None:
                bar.update(bar.total - bar.n)
        finally:
            self._stop.set()
            if bar is not None:
                bar.close()

    def _serve(self) -> None:
        refused: set[File] = set()
        while not self._stop.is_set():
            try:
                file = self._waiting.popleft()
            except IndexError:
                return
            try:
                if file in refused:
                    self._stop.wait(_POLL_S)
                    refused.clear()
                if (index := self._obtain(file)) is None:
                    refused.add(file)
                    self._waiting.append(file)
                else:
                    self.indexes[file], self._positions[file] = index, file.size
                    self._last_built = time.monotonic()
            except _Stopped:
                return
            except BaseException as error:
                self._failures[file] = error
                self._stop.set()

    def _obtain(self, file: File) -> Index | None:
        """None while another process is building it."""

        def progress(position: int) -> None:
            self._positions[file] = position
            if self._stop.is_set():
                raise _Stopped

        with contextlib.ExitStack() as stack:
            draft, is_held = index_store.Draft(file), False
            if file.version:
                try:
                    is_held = stack.enter_context(draft.lock())
                    if not is_held and time.monotonic() - self._last_built < _PATIENCE_S:
                        return None
                except OSError as error:
                    self.refusal = error.strerror
            index = index_store.load_cached(file)
            if index is not None and index.format in self._formats:
                return index
            index = self._build(self._storage, file, progress)
            if is_held:
                try:
                    draft.publish(index)
                except OSError as error:
                    self.refusal = error.strerror
            return index


def _progress_bar(files: list[File], done: int) -> Any:
    return progress_bar(
        f"indexing {len(files):,} file{'s' * (len(files) > 1)}",
        total=sum(file.size for file in files),
        initial=done,
        unit="B",
        unit_scale=True,
    )
