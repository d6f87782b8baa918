"""A job's executors as the trainer sees them: what they print, and how they end."""

import logging
import multiprocessing.util
import pickle
import sys
import time

from feedline import _native
from feedline._errors import Error
from feedline._trainer import log

# The worker kills an executor at the end of its grace, unless the worker itself is stuck.
_PATIENCE_SECONDS = _native.GRACE_SECONDS + 1
_EXIT_PRIORITY = 20  # Before multiprocessing's own, so that managers and queues still serve.


class Executors:
    def __init__(
        self, job: _native.Job, context: _native.LoaderContext, differences: set[str], owner: object
    ) -> None:
        """They are closed once nothing holds `owner`, or as the process exits."""
        self.job = job
        self.started_at: float | None = None  # The newest.
        self.starts = 0  # How many have begun a task.
        self.has_opened_files = True  # In loading the job, until one says otherwise.
        self.needs_fork: str | None = None  # Why, if one has said so in mid-task.
        self.is_closed = False
        self._context = context
        self._differences = differences
        # Unlike atexit's, this also runs as a process of multiprocessing ends, and not in a fork.
        self.close = multiprocessing.util.Finalize(owner, self._close, exitpriority=_EXIT_PRIORITY)

    def is_open(self) -> bool:
        return self.job.is_ours() and not self.is_closed

    def watch_exits(self, *, dismisses_all: bool) -> None:
        """Waits until those that have been dismissed have exited."""
        if not self.is_open():
            return
        self.job.watch_exits(dismisses_all)
        deadline, have_gone = time.monotonic() + _PATIENCE_SECONDS, False
        while not have_gone and time.monotonic() < deadline:
            have_gone = self.job.have_exited()
            try:
                self.relay()
            except Error:
                return  # Another thread has closed the job.

    def _close(self) -> None:
        try:
            self.watch_exits(dismisses_all=True)
        finally:
            self.is_closed = True
            self.job.close()

    def relay(self) -> None:
        """Prints and logs what they have."""
        if (output := self.job.take_output(self._context)) is None:
            return
        records, dropped, notices = output
        for notice in notices:
            log.warn(notice)
        for kind, content in map(pickle.loads, records):
            if kind == "log":
                _hand_to_handlers(logging.makeLogRecord(content[0]), content[1])
            elif kind == "started":
                self.started_at = time.monotonic()
                self.starts += 1
                self.has_opened_files = content
            elif kind == "needs_fork":
                self.needs_fork = content
            elif kind == "difference":
                host, difference = content
                if difference not in self._differences:
                    self._differences.add(difference)
                    log.warn(f"a worker on {host} {difference}")
            elif (stream := getattr(sys, kind)) is not None:
                encoding = getattr(stream, "encoding", None) or "utf-8"
                text = content.decode(errors="replace").encode(encoding, "backslashreplace")
                stream.write(text.decode(encoding))
                stream.flush()
        if dropped:
            log.warn(f"executors printed or logged too much to hold, and {dropped} lines were lost")


def _hand_to_handlers(record: logging.LogRecord, loggers: list[str]) -> None:
    origin = logging.getLogger(record.name)
    if not origin.disabled and origin.filter(record):
        for name in loggers:
            for handler in logging.getLogger(name).handlers:
                if record.levelno >= handler.level:
                    handler.handle(record)
