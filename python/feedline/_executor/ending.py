"""An executor ends as a process that `multiprocessing` has forked does."""

import atexit
import contextlib
import sys
import threading
import traceback
from collections.abc import Callable

from feedline._imports import imported

# Since then, such a process runs the handlers that it has itself registered.
_RUNS_OWN_ATEXIT = sys.version_info >= (3, 12, 4)


def disown_inheritance() -> None:
    """What the template has registered or started is not for each executor to finish."""
    if _RUNS_OWN_ATEXIT:
        atexit._clear()
    if process := imported("multiprocessing.process"):
        process._children.clear()


def finish(close: Callable[[], None]) -> None:
    """`close` stands for the return of the process's function. Nothing else is destroyed."""
    for step in (close, _finish_multiprocessing, _join_threads, _run_atexit):
        try:
            step()
        except BaseException:
            traceback.print_exc()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _finish_multiprocessing() -> None:
    if util := imported("multiprocessing.util"):
        util._exit_function()


def _join_threads() -> None:
    threading._shutdown()  # type: ignore[attr-defined]


def _run_atexit() -> None:
    if _RUNS_OWN_ATEXIT:
        atexit._run_exitfuncs()
