"""Finds the modules that a job's code imports inside its functions, which no pickle mentions."""

import contextlib
import dis
import functools
import importlib.util
import types
from collections.abc import Iterable, Iterator
from typing import Any

from feedline._snapshot import project


def find(roots: Iterable[Any]) -> Iterator[str]:
    """From classes and functions, through all of the project's that they name."""
    queue = list(roots)
    seen: set[int] = set()
    for item in queue:
        if id(item) in seen:
            continue
        seen.add(id(item))
        if issubclass(type(item), type) and project.is_own(item.__module__):
            queue += [*item.__bases__, *map(project.function_of, vars(item).values())]
        elif project.is_own_function(item):
            names, _ = _read(item.__code__)
            used = [item.__globals__.get(name) for name in names]
            for module in [each for each in used if type(each) is types.ModuleType]:
                used += [vars(module).get(name) for name in names]
            queue += [*used, vars(item).get("__wrapped__")]
            yield from imports(item.__code__, item.__globals__.get("__package__"))


def imports(code: types.CodeType, package: str | None) -> Iterator[str]:
    """The full names of what its import statements may import."""
    for name in _read(code)[1]:
        with contextlib.suppress(ImportError):
            yield importlib.util.resolve_name(name, package)


@functools.lru_cache(4096)
def _read(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names that it uses, and those of what it may import."""
    names, imported = code.co_names, []
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[place - 2].argval, steps[place - 1].argval
            imported.append(module := "." * level + step.argval)
            imported += [module + "." * bool(step.argval) + member for member in members or ()]
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            names += _read(inner)[0]
            imported += _read(inner)[1]
    return names, tuple(imported)
