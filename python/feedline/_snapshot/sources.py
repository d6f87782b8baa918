"""Executors run the project's code as the trainer has it, though its files are edited meanwhile."""

import contextlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType

from feedline._snapshot import project

# Each module's file and text.
Sources = dict[str, tuple[str, bytes]]

# With the spec under which it was read, which a reload replaces.
_first_seen: dict[str, tuple[object, tuple[str, bytes]]] = {}


def read() -> Sources:
    """The project's imported modules, as they were when a snapshot first met them."""
    sources = {}
    for name, module in sys.modules.copy().items():
        if (file := project.file_of(name)) is not None:
            spec = project.namespace(module).get("__spec__")
            with contextlib.suppress(OSError):  # If it is needed, its import will say so.
                if name not in _first_seen or _first_seen[name][0] is not spec:
                    _first_seen[name] = spec, (file, Path(file).read_bytes())
                sources[name] = _first_seen[name][1]
    return sources


def install(sources: Sources) -> None:
    """In an executor: makes them importable, whether or not its host has their files."""
    sys.meta_path.insert(0, _Finder(sources))
    sys.meta_path.append(_NamespaceFinder(sources))


class _Finder:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        loader = _Loader(name, *self._sources[name])
        return importlib.util.spec_from_file_location(name, loader.path, loader=loader)


class _NamespaceFinder:
    """For a package with no __init__.py, whose folder is only on the trainer's host."""

    def __init__(self, sources: Sources) -> None:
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

    def get_code(self, fullname: str) -> CodeType | None:
        with contextlib.suppress(OSError):
            if self.get_data(self.path) == self._text:
                return super().get_code(fullname)  # It may be compiled already.
        return self.source_to_code(self._text, self.path)
