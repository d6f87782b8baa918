"""Tries a request again until the store answers, and tells the user while that lasts."""

import contextvars
import logging
import os
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from feedline import _traffic
from feedline._storage.files import StorageError
from feedline._storage.urls import shown

T = TypeVar("T")

FIRST_TIMEOUT_SECONDS = 2.0  # Of silence. It doubles each time that it runs out.
LONGEST_TIMEOUT_SECONDS = 120.0
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 10.0
LONGEST_ASKED_PAUSE_SECONDS = 300.0
WARN_AFTER_SECONDS = 5.0
WARN_EVERY_SECONDS = 60.0
FIRST_CONTACT_SECONDS = 10.0
OUTAGE_SECONDS = 3600.0

# Is set once no one will use what is being fetched. Waiting on would keep a thread from the others.
abandoned = contextvars.ContextVar[threading.Event | None]("abandoned", default=None)

_log = logging.getLogger("feedline")
_jitter = random.SystemRandom()  # Forks and seeded ranks would all come back together.


class Setback(Exception):
    """A failure that may pass. Its text holds no credential."""

    def __init__(
        self,
        endpoint: str,
        cause: str,
        *,
        has_answered: bool = True,
        is_timeout: bool = False,
        pause_seconds: float = 0.0,
    ) -> None:
        super().__init__(f"{endpoint}: {cause}")
        self.has_answered = has_answered  # Ever, to this process.
        self.is_timeout = is_timeout
        self.pause_seconds = pause_seconds


class _Outage:
    """One for the process, however many threads wait."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[int] = set()
        self._warned_at: float | None = None
        self._began = 0.0

    def note(self, url: str, cause: str, began: float, most_seconds: float) -> None:
        now = time.monotonic()
        if now - began < WARN_AFTER_SECONDS:
            return
        with self._lock:
            if not self._waiting:
                self._began = began
            self._waiting.add(threading.get_ident())
            if self._warned_at is not None and now - self._warned_at < WARN_EVERY_SECONDS:
                return
            self._warned_at = now
        _log.warning(
            "waiting for storage: %r has been out of reach for %.0f s (%s); trying for up to %g s",
            *(shown(url), now - began, cause, most_seconds),
        )

    def leave(self, has_ended: bool) -> None:
        with self._lock:
            self._waiting.discard(threading.get_ident())
            if self._waiting or self._warned_at is None:
                return
            self._warned_at = None
        if has_ended:
            _log.warning("storage answers again, after %.0f s", time.monotonic() - self._began)


_outage = _Outage()


def persist(url: str, attempt: Callable[[float], T], is_finding: bool = False) -> T:
    """Calls `attempt` with a timeout until it raises no Setback."""
    began, timeout, pause = time.monotonic(), FIRST_TIMEOUT_SECONDS, FIRST_PAUSE_SECONDS
    has_failed = has_ended = has_answered = False
    try:
        while True:
            try:
                result = attempt(timeout)
            except Setback as error:
                setback = error
            except StorageError as error:
                error.__cause__ = error.__context__ = None  # A client's errors may quote secrets.
                raise
            else:
                has_ended = True
                return result
            has_failed, has_answered = True, has_answered or setback.has_answered
            is_unknown = is_finding and not has_answered
            most_seconds = FIRST_CONTACT_SECONDS if is_unknown else OUTAGE_SECONDS
            asked = min(setback.pause_seconds, LONGEST_ASKED_PAUSE_SECONDS)
            until = time.monotonic() + asked + _jitter.uniform(pause / 2, pause)
            while True:
                if (event := abandoned.get()) is not None and event.is_set():
                    raise StorageError(f"{shown(url)!r} was out of reach until no one wanted it")
                _outage.note(url, str(setback), began, most_seconds)
                if (now := time.monotonic()) >= began + most_seconds:
                    raise _given_up(url, setback, most_seconds, is_unknown)
                if now >= until:
                    break
                time.sleep(min(until - now, began + most_seconds - now, 0.5))
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
            if setback.is_timeout:
                left = max(began + most_seconds - now, FIRST_TIMEOUT_SECONDS)
                timeout = min(timeout * 2, LONGEST_TIMEOUT_SECONDS, left)
            _traffic.add(_traffic.RETRIES)
    finally:
        if has_failed:
            _outage.leave(has_ended)


def _given_up(url: str, setback: Setback, seconds: float, is_unknown: bool) -> StorageError:
    remedy = (
        "it has never answered, so check the URL, the endpoint and any proxy"
        if is_unknown
        else "resume from a checkpoint when it is back"
    )
    return StorageError(
        f"the store of {shown(url)!r} was out of reach for {seconds:g} s ({setback}); {remedy}"
    )
