"""Tells the project's own modules, which executors never run, from libraries, which they import."""

import contextlib
import functools
import os
import sys
import sysconfig
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

SCRIPT_NAMES = ("__main__", "__mp_main__")
_NOT_THE_PROJECT = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)))
)

sent_modules: set[str] = set()  # In an executor: the modules that came from the trainer by value.
is_importing_again = False  # In a template, while it imports what the trainer has.


def _is_in_project(path: str) -> bool:
    is_installed = {"site-packages", "dist-packages"}.intersection(Path(path).parts)
    return not is_installed and not os.path.join(path, "").startswith(_NOT_THE_PROJECT)


def absolute(entries: Iterable[object]) -> list[str]:
    """Without those that are relative to a working directory that is gone."""
    found = []
    for entry in entries:
        with contextlib.suppress(OSError):
            if isinstance(entry, str):
                found.append(os.path.abspath(entry))
    return found


def search_path() -> list[str]:
    return absolute(sys.path)


def is_project_folder(folder: str) -> bool:
    return _is_in_project(folder) and os.path.isdir(folder)


@functools.cache
def is_project_file(file: str) -> bool:
    # protoc's output only builds classes in C, which no copy could stand for.
    is_source = file.endswith(".py") and not file.endswith("_pb2.py")
    if not (is_source and _is_in_project(file) and os.path.isfile(file)):
        return False
    path = Path(os.path.abspath(file))
    roots = set(map(Path, search_path())).intersection(path.parents)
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
    return file if isinstance(file, str) and is_project_file(file) else None


def is_own(module: str) -> bool:
    if module in SCRIPT_NAMES or module in sent_modules or file_of(module) is not None:
        return True
    if type(package := sys.modules.get(module)) is not types.ModuleType:
        return False
    folders = getattr(vars(package).get("__path__"), "_path", None)  # It has no __init__.py.
    return bool(folders) and all(map(is_project_folder, folders or ()))


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_own_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_own(value.__globals__.get("__name__", ""))
