"""Objects whose only purpose is their pickle."""

from collections.abc import Callable
from typing import Any


class Step:
    __slots__ = ("_arguments", "_function")

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self._function, self._arguments = function, arguments


class Call(Step):
    """It is loaded as the result of a call."""

    __slots__ = ()

    def __reduce__(self) -> Any:
        return self._function, self._arguments


class Later(Step):
    """The function gives its reduction, and is called only when all before it has been pickled."""

    __slots__ = ()

    def __reduce__(self) -> Any:
        return self._function(*self._arguments)


def first(value: Any = None, *_: object) -> Any:
    """The others are loaded for their effect."""
    return value
