"""The project's own modules: executors import them, then take on the trainer's values."""

import contextlib
import enum
import functools
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SCRIPT_NAMES = ("__main__", "__mp_main__")
_NOT_THE_PROJECT = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)))
)


def _is_in_project(path: str) -> bool:
    is_installed = {"site-packages", "dist-packages"}.intersection(Path(path).parts)
    return not is_installed and not os.path.join(path, "").startswith(_NOT_THE_PROJECT)


def is_project_folder(folder: str) -> bool:
    return _is_in_project(folder) and os.path.isdir(folder)


@functools.cache
def is_project_file(file: str) -> bool:
    if not (file.endswith(".py") and _is_in_project(file) and os.path.isfile(file)):
        return False
    path = Path(os.path.abspath(file))
    roots = {Path(os.path.abspath(entry)) for entry in sys.path}.intersection(path.parents)
    return not any(path.relative_to(root).parts[0] in _installed_in(root) for root in roots)


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """What `pip install --target` or the like put there, perhaps beside the project's own files."""
    return {
        os.fsdecode(line).partition(",")[0].partition("/")[0]
        for record in folder.glob("*.dist-info/RECORD")
        for line in record.read_bytes().splitlines()
    }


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
    return os.path.abspath(file) if isinstance(file, str) and is_project_file(file) else None


def is_own(module: str) -> bool:
    return module in SCRIPT_NAMES or file_of(module) is not None


def is_own_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_own(value.__globals__.get("__name__", ""))


def function_of(member: Any) -> Any:
    """The function inside a property, a class method or a static method."""
    if type(member) in (classmethod, staticmethod):
        return member.__func__
    return member.fget if type(member) is property else member


def submodules(name: str) -> list[str]:
    """The imported modules of a namespace package, which has no variables to lead to them."""
    module = sys.modules.get(name)
    if type(module) is not types.ModuleType or vars(module).get("__file__"):
        return []
    return [full for part in list(vars(module)) if (full := f"{name}.{part}") in sys.modules]


def variables(module: types.ModuleType) -> Iterator[tuple[str, Any, str, Any]]:
    """(path, holder, name, value) for all that may have changed since the module was imported."""
    return _variables(module, module.__name__, module.__name__, "")


def _variables(
    holder: Any, module: str, path: str, scope: str
) -> Iterator[tuple[str, Any, str, Any]]:
    for name, value in list(vars(holder).items()):
        function = function_of(value)
        if not _is_defined_as(function, module, scope + name):
            # The interpreter and decorators make many of these, and make them again on import.
            is_machinery = _is_special(name) or (
                scope and hasattr(type(value), "__get__") and not callable(value)
            )
            if not is_machinery or is_own_function(function):
                yield f"{path}.{name}", holder, name, value
        elif isinstance(value, type) and not issubclass(value, enum.Enum):
            yield from _variables(value, module, f"{path}.{name}", f"{scope}{name}.")
        elif type(value) is types.FunctionType and is_own_function(value):
            attributes = {key: item for key, item in vars(value).items() if not _is_special(key)}
            # A default may be the very object that a global is, and must stay so.
            for kind in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(value, kind):
                    attributes[kind] = defaults
            for key, item in attributes.items():
                yield f"{path}.{name}.{key}", value, key, item


def _is_special(name: str) -> bool:
    return (name.startswith("__") and name.endswith("__")) or name == "_abc_impl"


def _is_defined_as(value: Any, module: str, qualified_name: str) -> bool:
    with contextlib.suppress(Exception):
        return bool((value.__module__, value.__qualname__) == (module, qualified_name))
    return False


def assign(holder: Any, name: str, value: Any, broken_kind: str | None) -> None:
    """If `value` could not travel whole, an object of its kind that the import made is better."""
    if broken_kind != type(getattr(holder, name, None)).__qualname__:
        with contextlib.suppress(AttributeError, TypeError):  # A metaclass may guard its classes.
            setattr(holder, name, value)
