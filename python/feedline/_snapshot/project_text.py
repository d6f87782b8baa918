"""The project's text, for executors on a host that lacks its files.

They import the modules that a job's code imports and the trainer has not, and tracebacks show the
lines of the functions that were sent.
"""

import contextlib
import functools
import importlib.util
import linecache
import os
import sys
import types
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path

from feedline._snapshot import project

ModuleText = tuple[str, bytes]  # A module's file and text.
ModuleTexts = dict[str, ModuleText]
Lines = dict[str, dict[int, str]]  # For each file, by number.


def find(name: str) -> ModuleText | None:
    """That of a module of the project that has not been imported."""
    file = _locate(name)[0]
    if file is not None and project.is_project_file(file):
        with contextlib.suppress(OSError):
            return file, Path(file).read_bytes()
    return None


@functools.lru_cache(1024)
def compiled(name: str, source: ModuleText) -> tuple[types.CodeType, str]:
    """Its code and its package."""
    file, text = source
    package = name if Path(file).name == "__init__.py" else name.rpartition(".")[0]
    try:
        return compile(text, file, "exec", dont_inherit=True), package
    except (SyntaxError, ValueError):  # Its import will say so, if it comes to that.
        return compile("", file, "exec"), package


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


def lines_of(codes: Iterable[types.CodeType], is_remote: bool) -> Lines:
    """On this host, only those that are in no file, as a notebook's cells are."""
    found: Lines = {}
    is_unknown = functools.cache(lambda file: is_remote or not os.path.exists(file))
    for code in codes:
        if is_unknown(code.co_filename) and (text := linecache.getlines(code.co_filename)):
            last = max((line or 0 for *_, line in code.co_lines()), default=0)
            numbers = range(code.co_firstlineno, min(last, len(text)) + 1)
            found.setdefault(code.co_filename, {}).update({n: text[n - 1] for n in numbers})
    return found


def install(sources: ModuleTexts, lines: Lines) -> None:
    """In an executor."""
    if sources:
        sys.meta_path.insert(0, _Finder(sources))
        sys.meta_path.append(_NamespaceFinder(sources))
    for file, known in lines.items():
        text = [known.get(number, "\n") for number in range(1, max(known, default=0) + 1)]
        linecache.cache[file] = 0, None, text, file


class _Finder:
    def __init__(self, sources: ModuleTexts) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        loader = _Loader(name, *self._sources[name])
        return importlib.util.spec_from_file_location(name, loader.path, loader=loader)


class _NamespaceFinder:
    """For a package with no __init__.py, whose folder is only on the trainer's host."""

    def __init__(self, sources: ModuleTexts) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_parent = any(module.startswith(f"{name}.") for module in self._sources)
        return ModuleSpec(name, None, is_package=True) if is_parent else None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, text: bytes) -> None:
        super().__init__(name, file)
        self._text = text

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self._text)

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self._text, self.path)
