"""The project's own modules: executors import them, then take on the trainer's values."""

import contextlib
import enum
import functools
import importlib.util
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

SCRIPT_NAMES = ("__main__", "__mp_main__")
_NOT_THE_PROJECT = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)))
)


@functools.cache
def _is_project_file(file: str) -> bool:
    return (
        file.endswith(".py")
        and not file.startswith(_NOT_THE_PROJECT)
        and not {"site-packages", "dist-packages"}.intersection(Path(file).parts)
        and os.path.isfile(file)
    )


def namespace(module: object) -> dict[str, Any]:
    """vars(), but it does not set off a lazy import."""
    variables: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return variables


def file_of(name: str) -> str | None:
    """The source of the module with this name, if it is one of the project's."""
    module = sys.modules.get(name)
    if name in SCRIPT_NAMES or not issubclass(type(module), types.ModuleType):
        return None
    file = namespace(module).get("__file__")
    return os.path.abspath(file) if isinstance(file, str) and _is_project_file(file) else None


def variables(module: types.ModuleType) -> Iterator[tuple[str, Any, str, Any]]:
    """(path, holder, name, value) for all that may have changed since the module was imported."""
    return _variables(module, module.__name__, module.__name__, "")


def _variables(
    holder: Any, module: str, path: str, scope: str
) -> Iterator[tuple[str, Any, str, Any]]:
    for name, value in list(vars(holder).items()):
        if (name.startswith("__") and name.endswith("__")) or name == "_abc_impl":
            continue
        if not _is_defined_as(value, module, scope + name):
            is_accessor = scope and hasattr(type(value), "__get__") and not callable(value)
            if not is_accessor:
                yield f"{path}.{name}", holder, name, value
        elif isinstance(value, type) and not issubclass(value, enum.Enum):
            yield from _variables(value, module, f"{path}.{name}", f"{scope}{name}.")
    # A default may be the very object that a global is, and must stay so.
    for name, value in list(vars(holder).items()):
        if type(value) is types.FunctionType and _is_defined_as(value, module, scope + name):
            for kind in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(value, kind):
                    yield f"{path}.{name}.{kind}", value, kind, defaults


def _is_defined_as(value: Any, module: str, qualified_name: str) -> bool:
    with contextlib.suppress(Exception):
        return bool((value.__module__, value.__qualname__) == (module, qualified_name))
    return False


def assign(holder: Any, name: str, value: Any, broken_kind: str | None) -> None:
    """If `value` could not travel whole, an object of its kind that the import made is better."""
    if broken_kind != type(getattr(holder, name, None)).__qualname__:
        with contextlib.suppress(AttributeError, TypeError):  # A metaclass may guard its classes.
            setattr(holder, name, value)


class Finder:
    """Imports each of the project's modules from the file that the trainer did."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._files:
            return None
        return importlib.util.spec_from_file_location(name, self._files[name])
