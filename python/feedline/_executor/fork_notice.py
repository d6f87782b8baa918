"""Stops a task that has used a placeholder, where a fork of the trainer can take it over."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from feedline._snapshot import placeholder


class ForkNeeded(BaseException):
    """It is no Exception, so that the dataset's handlers for bad samples do not run."""


def install(send: Callable[[str, object], object]) -> None:
    """The trainer is told at once too, since a task that retries or loses a thread may not end."""
    sent: set[str] = set()

    def stop(reason: str) -> NoReturn:
        if reason not in sent:
            sent.add(reason)
            send("needs_fork", reason)
        raise ForkNeeded(reason)

    placeholder.on_use = stop
    threading.excepthook = functools.partial(_report_others, threading.excepthook)


def uninstall() -> None:
    placeholder.on_use = None


def _report_others(report: Callable[[Any], object], failure: Any) -> None:
    if failure.exc_type is not ForkNeeded:
        report(failure)
