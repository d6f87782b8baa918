"""Gives a dataset's exception the type and the words with which torch's DataLoader raises it."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any


def reworded(
    rebuild: Callable[[Any], BaseException], kind: type, story: str, worker: int
) -> BaseException:
    """`rebuild` makes the exception with its fields, in any class. `story` is its traceback."""
    original = rebuild(kind)
    wrapper = sys.modules["torch._utils"].ExceptionWrapper(
        (kind, original, None), f"in DataLoader worker process {worker}"
    )
    wrapper.exc_msg = f"{story}\n"
    try:
        wrapper.reraise()
    except Exception as raised:
        error: BaseException = raised.with_traceback(None)
    error.__context__ = None
    if not isinstance(error, kind):
        # torch gives up on a type that takes other arguments. Handlers of either catch this one.
        with contextlib.suppress(Exception):
            return rebuild(_also_a_runtime_error(kind, str(error)))
    for name, value in vars(original).items():
        vars(error).setdefault(name, value)
    return error


def _also_a_runtime_error(kind: type, message: str) -> type:
    members = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__str__": lambda _: message,
        "__reduce__": lambda _: (RuntimeError, (message,)),
    }
    bases = (kind,) if issubclass(kind, RuntimeError) else (kind, RuntimeError)
    return type(kind.__name__, bases, members)
