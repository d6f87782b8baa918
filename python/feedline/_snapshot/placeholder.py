"""What an executor gets in place of an object that cannot travel."""

import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Self

from feedline._errors import SnapshotError

_NAME = "ObjectThatWasNotSent"

# In an executor: for each placeholder, what its use raises.
reasons: list[str] = []
# The reasons that have been raised since someone last looked. The dataset may have caught them.
raised: list[str] = []
# Is given each reason before it is raised, and may raise something else.
on_use: Callable[[str], object] | None = None


class HostBoundError(TypeError):
    """An object could reach an executor on this host, but not one on another."""


def reason(path: str, kind: type, cause: BaseException) -> str:
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    if isinstance(cause, HostBoundError):
        return (
            f"{path} ({name}) cannot be sent to workers on other hosts, since {cause}, and the "
            "dataset's code used it; make it in worker_init_fn, or leave `broker` out"
        )
    return (
        f"{path} ({name}) cannot be sent to executors, and the dataset's code used it; make it in "
        f"worker_init_fn or on first use, or give it a __reduce__ method. Pickling it raised "
        f"{type(cause).__name__}: {cause}"
    )


class Placeholder:
    """It may be held, passed on and compared. Any other use raises SnapshotError."""

    __slots__ = ("__weakref__",)
    _feedline_number: int
    _feedline_kind: str

    def __new__(cls, number: int, kind: bytes = b"") -> Self:
        """C code refuses it without a word to it, but names its class."""
        members = {"__slots__": (), "_feedline_number": number, "_feedline_kind": kind.decode()}
        made: Self = object.__new__(type(f"{_NAME}{number}", (cls,), members))
        return made

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """That of the object that it stands for, so that isinstance() takes the same branch."""
        module, _, name = self._feedline_kind.partition(":")
        variables = vars(sys.modules[module]) if module in sys.modules else {}
        return variables[name] if isinstance(variables.get(name), type) else type(self)

    def __repr__(self) -> str:
        return "<an object that could not be sent to this executor>"


class Withheld(Placeholder):
    """It stands for a value that others may equal, so it may not be compared either."""

    __slots__ = ()
    __hash__ = Placeholder.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other or _refuse(self)


def make(reason: str) -> Placeholder:
    """In an executor, for an object that has turned out not to load."""
    reasons.append(reason)
    return Placeholder(len(reasons) - 1)


def withhold(reason: bytes) -> Withheld:
    reasons.append(reason.decode())
    return Withheld(len(reasons) - 1)


def refuse(reason: str) -> NoReturn:
    raised[:] = {*raised, reason}
    if on_use is not None:
        on_use(reason)
    raise SnapshotError(reason)


def check(error: BaseException) -> None:
    """Raises a placeholder's own error, if that is what this one complains of."""
    texts = (it for it in error.args if type(it) is str and not isinstance(error, SnapshotError))
    if found := re.search(rf"{_NAME}(\d+)", " ".join(texts)):
        refuse(reasons[int(found[1])])


def _refuse(self: Any, *arguments: object, **keywords: object) -> NoReturn:
    refuse(reasons[self._feedline_number])


_USES = """getattr setattr delattr call bool len iter next contains getitem setitem delitem enter
    exit index int float fspath lt le gt ge add sub mul truediv matmul radd rsub rmul rtruediv
    rmatmul reduce_ex str"""
for _use in _USES.split():
    setattr(Placeholder, f"__{_use}__", _refuse)
