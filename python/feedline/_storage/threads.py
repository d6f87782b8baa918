"""Threads that wait on stores. ThreadPoolExecutor's would hold up an exit for a whole outage."""

import contextvars
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any, TypeVar

T = TypeVar("T")
IDLE_SECONDS = 5.0


class Threads:
    """Daemons that start as they are needed, and end when they have been idle for a while."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[..., Any], Any]]
        self._calls = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """It runs with the caller's context variables."""
        future: Future[T] = Future()
        with self._lock:
            if self._threads < min(self._unfinished + 1, self._most):
                threading.Thread(target=self._serve, name="feedline-storage", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._calls.put((future, contextvars.copy_context().run, (function, *arguments)))
        return future

    def map(self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
        """The first failure is raised at once, and what has not begun by then never does."""
        if len(calls) == 1:
            return [function(*calls[0])]
        futures = [self.submit(function, *arguments) for arguments in calls]
        try:
            done = wait(futures, return_when=FIRST_EXCEPTION).done
            if len(done) < len(futures):
                next(it for it in futures if it in done and it.exception()).result()
            return [future.result() for future in futures]
        except BaseException:
            for future in futures:
                future.cancel()
            raise

    def _serve(self) -> None:
        while True:
            try:
                _run(*self._calls.get(timeout=IDLE_SECONDS))
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1


def _run(future: Future[Any], function: Callable[..., Any], arguments: Any) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)


for_ranges = Threads(32)
for_whole_files = Threads(64)
