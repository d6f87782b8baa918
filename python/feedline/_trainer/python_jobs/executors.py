"""A job's executors as the trainer sees them: what they print, and how they end."""

import logging
import pickle
import sys
import time

from feedline import _native
from feedline._errors import Error
from feedline._trainer import log

# The worker kills an executor at the end of its grace, unless the worker itself is stuck.
_PATIENCE_SECONDS = _native.GRACE_SECONDS + 1


class Executors:
    def __init__(self, job: _native.Job, desk: _native.Desk, differences: set[str]) -> None:
        self.job = job
        self.started_at: float | None = None  # The newest.
        self.starts = 0  # How many have begun a task.
        self.needs_fork: str | None = None  # Why, if one has said so in mid-task.
        self.is_closed = False
        self._desk = desk
        self._differences = differences

    def see_off(self, *, dismisses_all: bool) -> None:
        """Waits until those that have been dismissed have exited."""
        if self.is_closed or not self.job.is_ours():
            return
        self.job.see_off(dismisses_all)
        deadline, have_gone = time.monotonic() + _PATIENCE_SECONDS, False
        while not have_gone and time.monotonic() < deadline:
            have_gone = self.job.have_departed()
            try:
                self.relay()
            except Error:
                return  # Another thread has closed the job.

    def close(self) -> None:
        try:
            self.see_off(dismisses_all=True)
        finally:
            self.is_closed = True
            self.job.close()

    def relay(self) -> None:
        """Prints and logs what they have."""
        for notice in self._desk.take_notices():
            log.warn(notice)
        records, dropped = self.job.take_output()
        for kind, content in map(pickle.loads, records):
            if kind == "log":
                _hand_to_handlers(logging.makeLogRecord(content[0]), content[1])
            elif kind == "started":
                self.started_at = time.monotonic()
                self.starts += 1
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
