"""The trainer's script, which executors never run. Its classes and functions travel by value."""

import contextlib
import sys
import threading
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NoReturn

import cloudpickle

from feedline._errors import SnapshotError
from feedline._snapshot import project

_registering = threading.RLock()  # cloudpickle's registry is the whole process's.


@contextlib.contextmanager
def by_value() -> Iterator[None]:
    """In a process that `multiprocessing` spawned, the script looks importable, and is not."""
    script = sys.modules["__main__"]
    if script.__name__ == "__main__":
        yield
        return
    with _registering, contextlib.ExitStack() as stack:
        if script.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(script)
            stack.callback(cloudpickle.unregister_pickle_by_value, script)
        yield


def classes() -> list[str]:
    variables = vars(sys.modules["__main__"]).copy()
    return [
        name
        for name, value in variables.items()
        if issubclass(type(value), type) and value.__module__ in project.SCRIPT_NAMES
    ]


def stand_in(arrived: Iterable[Any], class_names: Collection[str]) -> None:
    """Lets the dataset's own pickles find the script's classes and functions by name."""

    def explain(name: str) -> NoReturn:
        if name not in class_names:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        raise SnapshotError(
            f"the script's class {name} was not sent to executors, since the dataset's code does "
            f"not name it; keep it on the dataset, or move it to a module"
        )

    script = types.ModuleType("__main__")
    vars(script)["__getattr__"] = explain
    for item in arrived:
        if item.__module__ in project.SCRIPT_NAMES and item.__qualname__.isidentifier():
            setattr(script, item.__qualname__, item)
    sys.modules.update(dict.fromkeys(project.SCRIPT_NAMES, script))
