"""The project's modules that the trainer has not imported, but that a job's code may.

An executor on the trainer's host finds them itself, and one on another must be sent them.
"""

import contextlib
import functools
import importlib.util
import sys
import types
from collections.abc import Iterable
from pathlib import Path

from feedline._snapshot import late_imports, project
from feedline._snapshot.sources import Sources


def find(imported: Sources, names: Iterable[str]) -> Sources:
    """Follows `names`, and every import statement in `imported` and in what it finds."""
    found: Sources = {}
    queue = [*names, *(name for item in imported.items() for name in _imports(*item))]
    seen = {""}
    for name in queue:
        if name in seen:
            continue
        seen.add(name)
        queue.append(name.rpartition(".")[0])
        file = None if name in sys.modules else _locate(name)[0]
        if file is not None and project.is_project_file(file):
            with contextlib.suppress(OSError):
                found[name] = file, Path(file).read_bytes()
                queue += _imports(name, found[name])
    return found


@functools.lru_cache(4096)
def _imports(name: str, source: tuple[str, bytes]) -> tuple[str, ...]:
    file, text = source
    package = name if Path(file).name == "__init__.py" else name.rpartition(".")[0]
    try:
        code = compile(text, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # Its import will say so, if it comes to that.
        return ()
    return tuple(late_imports.imports(code, package))


def _locate(name: str) -> tuple[str | None, list[str]]:
    """Its file, and the folders of its submodules. Unlike find_spec(), it imports no parent."""
    if issubclass(type(module := sys.modules.get(name)), types.ModuleType):
        return None, list(project.namespace(module).get("__path__", ()))
    parent, _, child = name.rpartition(".")
    if not parent:
        spec = None if name in sys.modules else importlib.util.find_spec(name)
        return (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])
    places = [Path(folder, child) for folder in _locate(parent)[1]]
    for place in places:
        if (file := place / "__init__.py").is_file():
            return str(file), [str(place)]
        if (file := place.with_suffix(".py")).is_file():
            return str(file), []
    return None, [str(place) for place in places if place.is_dir()]
