"""What the trainer has changed in its libraries since they were imported, and how to do the same.

Containers are changed in place, since others hold them.
"""

import collections
import contextlib
import contextvars
import functools
import reprlib
import sys
import threading
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from feedline._graph import is_address
from feedline._snapshot import baseline, project, type_layouts
from feedline._snapshot.baseline import Baseline
from feedline._snapshot.process_bound import stays

_SEQUENCES = (list, collections.deque)
_WRAPPED = {
    staticmethod: "__func__",
    classmethod: "__func__",
    types.MethodType: "__func__",
    functools.partial: "func",
    functools.partialmethod: "func",
}


class Change(NamedTuple):
    is_item: bool  # Or else an attribute.
    key: Any
    value: Any
    was: str | None  # The module of what it was, or "". None if it was absent or None.


class Edit(NamedTuple):
    owner: str  # The module that the holder belongs to.
    holder: Any
    changes: list[Change]
    removed: Sequence[tuple[bool, int]] = ()  # Whether each is an item, and its key's digest.
    order: list[Any] | None = None  # A mapping's keys, if they have moved.

    @property
    def is_of_sequence(self) -> bool:
        return issubclass(type(self.holder), _SEQUENCES)

    def describe(self, change: Change) -> str:
        kind = type(self.holder)
        last = f"[{reprlib.repr(change.key)}]" if change.is_item else f".{change.key}"
        if issubclass(kind, types.ModuleType):
            return self.owner + last
        if kind is types.FunctionType or issubclass(kind, type):
            return f"{self.owner}.{self.holder.__qualname__}{last}"
        return f"<a {kind.__name__} in {self.owner}>{last}"


def find(
    fresh: Baseline,
    differences: list[Any],
    left_out: Collection[str],
    is_named: Callable[[str], bool],
) -> list[Edit]:
    """From the baseline's comparison, for all packages but those that are `left_out`.

    `is_named` tells whether the job's code has a name.
    """
    found = [*_renamed_modules(fresh)]
    # They are found in another order the second time, and an unchanged job must give equal bytes.
    for node, holder, changed, gone, is_reordered in sorted(differences, key=lambda it: it[0]):
        if project.package_of(owner := fresh.comparison.owner_of(node)) in left_out:
            continue
        changes = [
            change
            for change in map(Change._make, changed)
            if _travels(owner, change, stays(owner) and _is_addition(holder, change, is_named))
        ]
        if stays(owner):
            found += [Edit(owner, holder, changes)] if changes else []
            continue
        # Executors import a few modules that the trainer need not have.
        removed = [(is_item, key) for is_item, key, was in gone if not was or _is_shared(was)]
        if issubclass(type(holder), _SEQUENCES) and (changes or removed):
            found.append(Edit(owner, holder, _whole_sequence(holder, changes)))
        elif changes or removed or is_reordered:
            order = list(holder) if is_reordered else None
            found.append(Edit(owner, holder, changes, removed, order))
    return sorted(found, key=lambda edit: edit.owner)


def _whole_sequence(holder: Any, changes: list[Change]) -> list[Change]:
    was = {change.key: change.was for change in changes if change.is_item}
    base = list if isinstance(holder, list) else collections.deque
    items = [Change(True, n, it, was.get(n, "")) for n, it in enumerate([*base.__iter__(holder)])]
    return items + [change for change in changes if not change.is_item]


def _is_shared(module: str) -> bool:
    return module in sys.modules and project.package_of(module) != "feedline"


def _is_addition(holder: object, change: Change, is_named: Callable[[str], bool]) -> bool:
    """Whether the script has put it in a standard module: for itself, or for an old library."""
    if type(holder) is not types.ModuleType or change.was is not None:
        return False
    variables = project.namespace(holder)
    is_standard = project.package_of(variables["__name__"]) in sys.stdlib_module_names
    if not is_standard or "__getattr__" in variables or str(change.key).startswith("_"):
        return False
    return is_named(change.key) or (holder is not sys and callable(change.value))


def _is_the_projects(value: Any) -> bool:
    if type(value) is types.FunctionType and "mock" in vars(value):  # As autospec makes.
        value = vars(value)["mock"]
    home = baseline.home_of(value) or baseline.home_of(type(value))
    return project.is_own(home) or home == "unittest.mock"


def _travels(owner: str, change: Change, is_addition: bool) -> bool:
    homes = [baseline.home_of(part) for part in _unwrapped(change.value)]
    if any(project.package_of(home) == "feedline" for home in homes):
        return False  # Trainers and executors each have their own hooks.
    if issubclass(type(change.value), types.ModuleType) and (
        homes[0] == f"{owner}.{change.key}" or homes[0] in project.SCRIPT_NAMES
    ):
        return False  # Its import binds it, or it is the script, of which each process has one.
    if is_address(change.key):
        return False
    if stays(owner) or project.package_of(change.was or "") == "feedline":
        is_patch = bool(change.was) or change.is_item
        is_own = any(map(_is_the_projects, _unwrapped(change.value)))
        return is_addition or (is_patch and owner != "sys" and is_own)
    return True


def _unwrapped(value: Any) -> list[Any]:
    if type(value) is property:
        return [value.fget, value.fset]
    return [getattr(value, _WRAPPED[type(value)])] if type(value) in _WRAPPED else [value]


def _renamed_modules(fresh: Baseline) -> Iterator[Edit]:
    """Entries of sys.modules that the script has made by hand, as for a module's old name."""
    modules = sys.modules.copy()
    for name in sorted(modules.keys() - fresh.known, key=str):
        module = modules[name]
        if module is None or not isinstance(name, str) or name in project.SCRIPT_NAMES:
            continue
        home = baseline.home_of(module)
        package = project.package_of(name)
        if fresh.lacks(package) or package == "feedline" or issubclass(type(module), type):
            continue
        if home != name and (not home or home in fresh.modules or project.is_own(home)):
            yield Edit(package, sys.modules, [Change(True, name, module, None)])


def apply(
    holder: Any,
    changes: list[tuple[tuple[bool, Any], Any]],
    removed: Sequence[tuple[bool, int]],
    order: list[Any] | None,
) -> None:
    """In an executor. Each change is whether it is an item and its key, and then its value."""
    was = baseline.parts_of(holder) if removed else {}
    for is_item, digest in removed:
        if digest in was:
            _remove(holder, is_item, was[digest][0])
    if issubclass(type(holder), _SEQUENCES):
        base: Any = list if isinstance(holder, list) else collections.deque
        base.clear(holder)
        base.extend(holder, [value for (is_item, _), value in changes if is_item])
        changes = [change for change in changes if not change[0][0]]
    for (is_item, key), value in changes:
        (_set_item if is_item else set_attribute)(holder, key, value)
    for key in order or ():
        if dict.__contains__(holder, key):
            value = dict.__getitem__(holder, key)
            _remove(holder, True, key)
            _set_item(holder, key, value)


def _mapping_base(holder: Any) -> Any:
    return collections.OrderedDict if issubclass(type(holder), collections.OrderedDict) else dict


def _set_item(holder: Any, key: Any, value: Any) -> None:
    if type(holder) is types.FunctionType:
        holder.__closure__[key].cell_contents = value  # type: ignore[index]
    elif issubclass(type(holder), set):
        set.add(holder, key)
    else:
        _mapping_base(holder).__setitem__(holder, key, value)


def set_attribute(holder: Any, name: str, value: Any) -> None:
    """It passes by any __setattr__ or property of Python's, which has had its say already."""
    kind = type(holder)
    if issubclass(kind, type):
        native_metaclass(kind).__setattr__(holder, name, value)
    elif kind is contextvars.ContextVar:
        holder.set(value)
    elif name in (fields := _shape(kind).fields):
        fields[name].__set__(holder, value)
    else:
        _attributes(holder)[name] = value


def _remove(holder: Any, is_item: bool, key: Any) -> None:
    kind = type(holder)
    with contextlib.suppress(AttributeError, KeyError):
        if is_item and issubclass(kind, set):
            set.discard(holder, key)
        elif is_item and issubclass(kind, dict):
            _mapping_base(holder).__delitem__(holder, key)
        elif issubclass(kind, type):
            native_metaclass(kind).__delattr__(holder, key)
        elif key in (fields := _shape(kind).fields):
            fields[key].__delete__(holder)
        elif not is_item:
            del _attributes(holder)[key]


def native_metaclass(metaclass: type) -> Any:
    """The nearest of its bases that is written in C."""
    return next(
        base
        for base in metaclass.__mro__
        if issubclass(base, type)
        and (
            type(vars(base).get("__new__")) is types.BuiltinFunctionType
            or type(vars(base).get("__init__")) is types.WrapperDescriptorType
        )
    )


def _attributes(holder: Any) -> Any:
    if issubclass(type(holder), threading.local):
        return type_layouts.locals_of(holder)
    return object.__getattribute__(holder, "__dict__")


_shape: Callable[[type], type_layouts.Shape] = functools.cache(type_layouts.classify)
