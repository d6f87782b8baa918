"""Follows the calls of a lane's first batches, to learn whether its code only computes.

The kernel's counts miss a look at a flag file or a clock, and say nothing of a branch that has yet
to run. So no call may reach out of the process, and each call in the dataset's code must be seen.
"""

import contextlib
import dis
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

_MOST_SPANS = 12
_MOST_EVENTS = 10_000  # A few milliseconds' worth.
# Their branches are taken on trust.
_KNOWN = sys.stdlib_module_names | {"feedline", "numpy", "torch"}
_UNCONCERNED = "feedline.", "importlib.", "_frozen_importlib"
_OUTWARD_MODULES = frozenset(
    """posix io _io time socket _socket select fcntl mmap atexit sqlite3 _sqlite3 _signal _warnings
    _multiprocessing _posixsubprocess""".split()  # noqa: SIM905
)
_OUTWARD_NAMES = frozenset({"print", "now", "utcnow", "today", "start_new_thread"})
_NO_LINE = -1


class CallWatch:
    def __init__(self) -> None:
        self._unseen: dict[types.CodeType, set[int | None]] = {}  # The lines that make calls.
        self._spans = self._events = 0
        self._has_seen_a_batch = self._has_reached_out = False

    @property
    def only_computes(self) -> bool:
        has_seen_all = self._has_seen_a_batch and not any(self._unseen.values())
        return has_seen_all and not self._has_reached_out

    @property
    def is_over(self) -> bool:
        return self._has_reached_out or self._spans > _MOST_SPANS or self._events > _MOST_EVENTS

    @contextlib.contextmanager
    def following(self, *, is_batch: bool) -> Iterator[None]:
        self._has_reached_out |= bool(sys.gettrace() or sys.getprofile())  # A debugger's, say.
        if self.is_over:
            yield
            return
        sys.settrace(self._on_frame)
        sys.setprofile(self._on_call)
        try:
            yield
        finally:
            self._stop()
            self._has_seen_a_batch |= is_batch and not self.is_over
            self._spans += 1

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        is_on = sys.getprofile() == self._on_call
        self._stop()
        try:
            yield
        finally:
            if is_on:
                sys.settrace(self._on_frame)
                sys.setprofile(self._on_call)

    def _stop(self) -> None:
        if sys.getprofile() == self._on_call:
            sys.setprofile(None)
        if sys.gettrace() == self._on_frame:
            sys.settrace(None)

    def _on_frame(self, frame: types.FrameType, *_: object) -> Any:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _KNOWN:
            return None
        if frame.f_code not in self._unseen:
            self._unseen[frame.f_code] = _calling_lines(frame.f_code)
            # A destructor would run only as the executor ends.
            self._has_reached_out |= hasattr(type(frame.f_locals.get("self")), "__del__")
        return self._on_line

    def _on_line(self, frame: types.FrameType, event: str, _: object) -> Any:
        if event == "line":
            self._unseen[frame.f_code].discard(frame.f_lineno)
        self._count()
        return self._on_line

    def _on_call(self, frame: types.FrameType, event: str, function: Any) -> None:
        if event == "c_call" and not str(frame.f_globals.get("__name__")).startswith(_UNCONCERNED):
            self._has_reached_out |= _reaches_out(function)
        self._count()

    def _count(self) -> None:
        self._events += 1
        if self.is_over:
            self._stop()


def _calling_lines(code: types.CodeType) -> set[int | None]:
    lines: set[int | None] = set()
    for step in dis.get_instructions(code):
        if step.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") and step.positions:
            lines.add(step.positions.lineno)
        elif step.opname == "WITH_EXCEPT_START" and code.co_flags & inspect.CO_GENERATOR:
            lines.add(_NO_LINE)  # The block may end only as the stream is closed.
    return lines


def _reaches_out(function: Any) -> bool:
    module = function.__module__ or type(function.__self__).__module__
    name = function.__name__
    return name in _OUTWARD_NAMES or (module in _OUTWARD_MODULES and name != "sleep")
