"""The libraries as a fresh import leaves them. Executors need only the difference from that."""

import collections
import functools
import importlib
import sys
import traceback
import types
from collections.abc import Collection, Iterable
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from feedline import _graph
from feedline._snapshot import project, type_layouts
from feedline._snapshot.process_bound import stays


class Survey(NamedTuple):
    modules: list[str]
    graph: "_graph.Survey"


def survey(names: Iterable[str]) -> Survey:
    """Of this process's modules with these names, and of all that they lead to."""
    modules = {
        name: module
        for name in names
        if name not in project.SCRIPT_NAMES
        and type_layouts.is_whole(module := sys.modules.get(name))
    }
    roots = {name: it for name, it in modules.items() if project.package_of(name) != "feedline"}
    objects = _graph.Objects(type_layouts.classify)
    return Survey(
        list(modules), objects.survey(roots, lambda it: not stays(it), type_layouts.IGNORED)
    )


class Baseline:
    """In the trainer. It is for one thread at a time."""

    def __init__(self, taken: Survey, asked: Collection[str]) -> None:
        self.modules = frozenset(taken.modules)
        self.asked = frozenset(asked)  # Those that are not among `modules` failed to import.
        self.known = self.modules | self.asked
        self.comparison = _graph.Comparison(
            taken.graph, type_layouts.classify, type_layouts.IGNORED
        )
        self._imports: dict[str, set[str]] = {}

    def is_sent_by_value(self, name: str) -> bool:
        """Whether executors get this module of the trainer's from a snapshot, or import it."""
        if name in self.modules or project.package_of(name) == "feedline":
            return False
        if project.is_own(name):
            return True
        if not issubclass(type(module := sys.modules.get(name)), types.ModuleType):
            return False
        variables = project.namespace(module)
        if (spec := variables.get("__spec__")) is not None:
            is_source = isinstance(getattr(spec, "loader", None), SourceFileLoader)
            if not (is_source or str(variables.get("__file__")).endswith(".py")):
                return False
            return name in self.asked or (not type_layouts.is_whole(module) and name in under_way())
        package = project.package_of(name)
        return (package == name or not self.lacks(package)) and _is_made_in_python(variables)

    def lacks(self, name: str) -> bool:
        """Whether it is a library that executors have not been asked to import."""
        return name not in self.known and is_importable(name) and not self.is_sent_by_value(name)

    def with_their_imports(self, packages: Iterable[str]) -> set[str]:
        members = collections.defaultdict(list)
        for name, module in sys.modules.copy().items():
            members[project.package_of(str(name))].append(module)
        found = list(packages)
        for package in found:
            if package not in self._imports:
                whole = map(project.namespace, filter(type_layouts.is_whole, members[package]))
                self._imports[package] = set().union(*map(packages_in, whole))
            found += self._imports[package].difference(found)
        return set(found)


def under_way() -> list[str]:
    """The modules that this thread is in the middle of importing."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    names = (it.f_globals.get("__name__") for it in frames if it.f_code.co_name == "<module>")
    return [it for it in names if it in sys.modules and not type_layouts.is_whole(sys.modules[it])]


def _is_made_in_python(variables: dict[str, Any]) -> bool:
    """Extensions make modules by hand too, for what they share in C."""
    kinds = {type_layouts.class_label(type(value)) for value in list(variables.values())}
    is_native = "builtins:PyCapsule" in kinds or any(it.startswith("_cffi") for it in kinds)
    return not is_native and "cython" not in str(variables.get("__name__"))


def is_importable(name: str) -> bool:
    """Whether it is a library's module of this process, which is known by its own name."""
    package = project.package_of(name)
    if package == "feedline" or not type_layouts.is_whole(module := sys.modules.get(name)):
        return False
    spec = project.namespace(module).get("__spec__")
    return getattr(spec, "name", None) == name and not (
        project.is_own(name) or project.file_of(package)
    )


def packages_in(variables: dict[str, Any]) -> set[str]:
    """Those that a module has imported, to judge by its variables."""
    return {project.package_of(home_of(value)) for value in list(variables.values())} - {""}


def home_of(value: Any) -> str:
    """The module that a module, a class or a function belongs to, or ""."""
    kind = type(value)
    if kind is types.FunctionType:
        return str(value.__globals__.get("__name__", ""))
    if issubclass(kind, type):
        return type_layouts.class_label(value).partition(":")[0]
    if issubclass(kind, types.ModuleType):
        return str(project.namespace(value).get("__name__", ""))
    is_named = kind is types.BuiltinFunctionType and type(value.__module__) is str
    return value.__module__ if is_named else ""


def resolve(module: bytes, keys: tuple[int, ...]) -> Any:
    """In an executor, before any edit is applied: the object at the end of a path."""
    found: Any = importlib.import_module(module.decode())
    for key in keys:
        try:
            found = parts_of(found)[key][1]
        except KeyError:
            raise LookupError(
                f"the module {module.decode()} lacks an object that the trainer's has"
            ) from None
    return found


_known_parts: dict[int, tuple[object, dict[int, tuple[Any, Any]]]] = {}


def parts_of(holder: object) -> dict[int, tuple[Any, Any]]:
    """Its keys and values as they first were, by the digests of the keys."""
    if id(holder) not in _known_parts:
        _known_parts[id(holder)] = holder, _reader().parts_of(holder)
    return _known_parts[id(holder)][1]


@functools.cache
def _reader() -> _graph.Objects:
    return _graph.Objects(type_layouts.classify)
