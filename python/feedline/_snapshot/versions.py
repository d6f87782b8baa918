"""Compares the trainer's Python and packages with those of a worker on another host."""

import contextlib
import importlib.metadata
import platform
import sys
from collections.abc import Iterable, Iterator, Mapping

from feedline._errors import SnapshotError
from feedline._snapshot import project

Versions = dict[str, str | None]  # None for a package that does not say.

_ALWAYS = ("cloudpickle", "feedline", "numpy")


def read(modules: Iterable[str]) -> Versions:
    """Python's, and those of the modules' packages that have been imported."""
    packages = sorted({name.partition(".")[0] for name in modules}.union(_ALWAYS))
    found = {name: _version(name) for name in packages if name in sys.modules}
    return {"Python": platform.python_version(), **found}


def _version(package: str) -> str | None:
    """Without the part after a +, by which torch's CPU and GPU builds differ."""
    version = project.namespace(sys.modules[package]).get("__version__")
    if not isinstance(version, str):
        version = None
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version(package)
    return version and str(version).partition("+")[0]


def differences(trainers: Mapping[str, str | None]) -> Iterator[str]:
    """On a worker that has imported what it could. Each ends a sentence about the worker."""
    own = read(trainers)
    for name, version in trainers.items():
        if name not in own:
            yield f"cannot import {name}, which this trainer has; install it if datasets need it"
        elif version and own[name] and own[name] != version:
            yield f"has {name} {own[name]} and this trainer {version}, so batches may differ"


def require_same_bytecode(trainers: Mapping[str, str | None]) -> None:
    theirs, own = str(trainers["Python"]), platform.python_version()
    if theirs.split(".")[:2] != own.split(".")[:2]:
        raise SnapshotError(
            f"the worker has Python {own} and this trainer {theirs}, and the project's code "
            "travels as bytecode; use the same Python on both, or install that code as a package "
            "on both"
        )
