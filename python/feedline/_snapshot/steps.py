"""Objects whose only purpose is their pickle."""

from collections.abc import Callable
from typing import Any


class Step:
    __slots__ = ()


class Call(Step):
    """It is loaded as the result of a call."""

    __slots__ = ("_arguments", "_function")

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> Any:
        return self._function, self._arguments


class Later(Step):
    """What it is loaded as is decided only when all before it has been pickled."""

    __slots__ = ("_arguments", "_reduce")

    def __init__(self, reduce: Callable[..., Any], *arguments: object) -> None:
        self._reduce, self._arguments = reduce, arguments

    def __reduce__(self) -> Any:
        return self._reduce(*self._arguments)


def first(value: Any = None, *_: object) -> Any:
    """The others are loaded for their effect."""
    return value
