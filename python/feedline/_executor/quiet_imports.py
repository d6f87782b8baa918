"""The trainer has imported its libraries already, so a second import must say and undo nothing."""

import builtins
import contextlib
import ctypes
import functools
import io
import os
import sys
import warnings
from collections.abc import Iterator
from typing import IO, Any

from feedline._snapshot import project


@contextlib.contextmanager
def importing_again(is_trainers_host: bool) -> Iterator[None]:
    project.is_importing_again = True
    try:
        with _silence(), _sparing_files() if is_trainers_host else contextlib.nullcontext():
            yield
    finally:
        project.is_importing_again = False


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Other text on stderr is kept, since it may be the last words of a library that crashes."""
    with open(os.devnull, "w") as nowhere:
        kept, show = os.dup(1), vars(warnings).get("_showwarnmsg_impl")
        os.dup2(nowhere.fileno(), 1)
        vars(warnings)["_showwarnmsg_impl"] = lambda _: None
        try:
            yield
        finally:
            vars(warnings)["_showwarnmsg_impl"] = show
            sys.stdout.flush()
            ctypes.CDLL(None).fflush(None)
            os.dup2(kept, 1)
            os.close(kept)


class _Opener:
    """open(), but a file that it would empty is spared, and what is written to it is dropped."""

    def __init__(self) -> None:
        self.spared: list[tuple[IO[Any], Any]] | None = []  # None once the imports are over.
        self.original: Any = builtins.open
        functools.update_wrapper(self, self.original)

    def __call__(self, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        empties = "w" in mode and "+" not in mode and not isinstance(file, int)
        is_usual = len(rest) < 6 and "opener" not in options
        if self.spared is None or not (empties and is_usual and _has_content(file)):
            return self.original(file, mode, *rest, **options)
        opened = self.original(file, mode, *rest, **options, opener=_open_nowhere)
        self.spared.append((opened, os.path.abspath(file)))
        return opened


def _has_content(file: Any) -> bool:
    return os.path.isfile(file) and os.path.getsize(file) > 0


def _open_nowhere(_: object, __: int) -> int:
    return os.open(os.devnull, os.O_WRONLY)


@contextlib.contextmanager
def _sparing_files() -> Iterator[None]:
    """Such as a library's log. If it is still open afterwards, later writes go to its end."""
    builtins.open = io.open = opener = _Opener()
    try:
        yield
    finally:
        for module in (builtins, io):
            if module.open is opener:  # Or else a library has put its own there.
                vars(module)["open"] = opener.original
        spared, opener.spared = opener.spared or [], None
        for file, path in spared:
            with contextlib.suppress(OSError, ValueError), open(path, "ab") as real:
                file.flush()
                os.dup2(real.fileno(), file.fileno(), inheritable=False)
