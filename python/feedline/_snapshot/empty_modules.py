"""In an executor: the script and the project's modules, made without running them.

Each begins empty, and the snapshot fills in the variables that the job can reach.
"""

import importlib.machinery
import importlib.util
import marshal
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from feedline._snapshot import placeholder, project

_BASICS = ("__name__", "__file__", "__package__")
_modules: dict[int, types.ModuleType] = {}  # By the ids of their variables.
_known_names: dict[int, frozenset[str]] = {}  # By the ids of the modules.


class Outline(NamedTuple):
    key: str | None  # In sys.modules.
    basics: dict[str, Any]
    names: list[str]  # Those that are an error to use unless they are sent.


class StandIn(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _known_names[id(self)]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        placeholder.refuse(unnamed_reason(f"{self.__name__}.{name}"))


def unnamed_reason(path: str) -> str:
    return (
        f"{path} was not sent to executors, since the dataset's code does not name it; keep it on "
        "the dataset, or name it in a function that the dataset uses"
    )


def outline(key: str | None, variables: dict[str, Any]) -> bytes:
    """In the trainer. As bytes, so that none of it passes for a name that the job uses."""
    variables = variables.copy()
    basics = {name: variables[name] for name in _BASICS if type(variables.get(name)) is str}
    if "__path__" in variables:
        basics["__path__"] = project.absolute(variables["__path__"])
    names = [name for name in variables if type(name) is str and not name.startswith("__")]
    if key in project.SCRIPT_NAMES:  # Its other variables come and go, which must restart nothing.
        names = [it for it in names if issubclass(type(variables[it]), type | types.FunctionType)]
    return marshal.dumps((key, basics, names), 2)


def install(outlines: Iterable[bytes]) -> None:
    keys = [Outline(*marshal.loads(each)).key or "" for each in outlines if variables_of(each)]
    for key in keys:
        parent, _, child = key.rpartition(".")
        if parent in sys.modules:
            vars(sys.modules[parent])[child] = sys.modules[key]
    sys.modules["__mp_main__"] = sys.modules["__main__"]


def variables_of(packed: bytes) -> dict[str, Any]:
    key, basics, names = Outline(*marshal.loads(packed))
    if key in project.sent_modules:
        return vars(sys.modules[key])
    module = StandIn(basics.get("__name__", ""))
    vars(module).update(basics, __builtins__=vars(sys.modules["builtins"]))
    if "__name__" not in basics:
        del vars(module)["__name__"]
    _modules[id(vars(module))], _known_names[id(module)] = module, frozenset(names)
    if key is not None:
        if key not in project.SCRIPT_NAMES:
            module.__spec__ = _spec(key, basics)
            module.__loader__ = module.__spec__.loader
        sys.modules[key] = module
        project.sent_modules.add(key)
    return vars(module)


def module_of(variables: dict[str, Any]) -> types.ModuleType:
    return _modules[id(variables)]


def set_class(variables: dict[str, Any], kind: type[types.ModuleType]) -> None:
    module_of(variables).__class__ = kind


def arrange(variables: dict[str, Any], names: bytes) -> None:
    """Puts them in the trainer's order, for code that walks them."""
    for name in marshal.loads(names):
        if name in variables:
            variables[name] = variables.pop(name)


def holds(variables: dict[str, Any]) -> bool:
    return id(variables) in _modules


def _spec(name: str, basics: dict[str, Any]) -> importlib.machinery.ModuleSpec:
    """With it, a package's other modules and its resources can be found."""
    file = basics.get("__file__")
    loader = importlib.machinery.SourceFileLoader(name, file) if file else None
    spec = importlib.machinery.ModuleSpec(name, loader, origin=file)
    spec.submodule_search_locations, spec.has_location = basics.get("__path__"), bool(file)
    return spec
