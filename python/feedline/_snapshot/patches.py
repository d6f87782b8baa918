"""Attributes of libraries that the project has rebound to its own functions or classes."""

import functools
import pkgutil
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from feedline._imports import when_imported
from feedline._snapshot import project

# From "module:attribute" or "module:Class.attribute" to what it has been rebound to.
Patches = dict[str, Any]

# Given the variables of the libraries and those of the project's modules, gives for each function
# of the project in a library (module, attribute, None, function) or, if it is in a class there,
# (module, attribute, method's name, class).
Search = Callable[[dict[str, Any], list[Any]], list[tuple[str, str, str | None, Any]]]

# In an executor: what the patched attributes were, which the patches often call.
_originals: dict[str, Any] = {}


def find(search: Search) -> Patches:
    libraries: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), types.ModuleType) and not name.startswith("feedline"):
            (own if project.is_own(name) else libraries)[name] = project.namespace(module)
    patches: Patches = {}
    for module_name, attribute, method, value in search(libraries, list(own.values())):
        if method is None or value.__module__ in own:
            patches[f"{module_name}:{attribute}"] = value
        elif "<locals>" not in value.__qualname__:
            patches[f"{name_of(value)}.{method}"] = vars(value)[method]
    return patches


def name_of(value: Any) -> str:
    return f"{getattr(value, '__module__', None)}:{getattr(value, '__qualname__', None)}"


def copy_of(function: types.FunctionType) -> types.FunctionType:
    """A patch that has taken its original's name would travel as that name; a copy cannot."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__dict__"):
        setattr(copy, name, getattr(function, name))
    return copy


def keep_originals(names: Iterable[str]) -> None:
    """Call it before the project's modules are imported, since they may patch again."""
    _originals.update({name: pkgutil.resolve_name(name) for name in names})


def original(name: str) -> Any:
    return _originals[name]


def apply(patches: Patches) -> None:
    for name, value in patches.items():
        module, _, path = name.partition(":")
        when_imported(module, functools.partial(_rebind, path.split("."), value))


def _rebind(path: list[str], value: Any, module: Any) -> None:
    setattr(functools.reduce(getattr, path[:-1], module), path[-1], value)
