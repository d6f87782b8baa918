"""Classes, functions and their like by value: first empty, and then filled part by part.

No metaclass, __init_subclass__ or __set_name__ runs again. What they did is already in the parts,
and in the registries that they changed.
"""

import abc
import contextlib
import enum
import importlib
import marshal
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Any

from feedline._snapshot import edits
from feedline._snapshot.steps import Call

_abc: Any = importlib.import_module("_abc")

Parts = list[tuple[str, Any]]

_NOT_PARTS = {"__module__", "__slotnames__", "_abc_impl", "__pydantic_parent_namespace__"}
_SHARED_SLOTS = "__dict__", "__weakref__"
_READ_AT_CREATION = ("_type_", "_length_", "_flags_", "_argtypes_", "_restype_")  # By ctypes.


def reduce_function(function: types.FunctionType, variables: object) -> tuple[Any, ...]:
    texts = function.__name__, function.__qualname__, function.__module__, function.__doc__
    names = marshal.dumps([str(text) if text is not None else None for text in texts], 2)
    return _function, (function.__code__, variables, function.__closure__, names)


def _function(code: types.CodeType, variables: Any, cells: Any, names: bytes) -> Any:
    made = types.FunctionType(code, variables, None, None, cells)
    made.__name__, made.__qualname__, made.__module__, made.__doc__ = marshal.loads(names)
    return made


def parts_of_function(function: types.FunctionType) -> Parts:
    names = "__defaults__", "__kwdefaults__", "__type_params__"
    parts = [(name, getattr(function, name, None)) for name in names]
    with contextlib.suppress(NameError):  # From Python 3.14 they are evaluated here.
        parts.append(("__annotations__", function.__annotations__))
    return [part for part in parts if part[1]] + list(vars(function).items())


def empty_cell() -> types.CellType:
    return types.CellType()


def parts_of_cell(cell: types.CellType) -> Parts:
    try:
        return [("cell_contents", cell.cell_contents)]
    except ValueError:
        return []


def reduce_class(kind: type) -> tuple[Any, ...]:
    variables = vars(kind)
    early: dict[str, Any] = {"__qualname__": kind.__qualname__, "__module__": str(kind.__module__)}
    if "__slots__" in variables:
        early["__slots__"] = [name for name, it in variables.items() if _is_slot(kind, it)]
    is_native = edits.native_metaclass(type(kind)) is not type
    more = {name: variables[name] for name in _READ_AT_CREATION if is_native and name in variables}
    # Some that are written in C can be found only so.
    inherited = (Call(type, base) for base in kind.__bases__ if type(base) is type(kind))
    metaclass = next(inherited, type(kind)) if is_native else type(kind)
    return _class, (metaclass, kind.__bases__, marshal.dumps((kind.__name__, early), 2), more)


def _class(metaclass: type, bases: tuple[type, ...], names: bytes, more: dict[str, Any]) -> Any:
    name, variables = marshal.loads(names)
    native = edits.native_metaclass(metaclass)
    with _without_subclass_hooks(bases):
        made = native.__new__(metaclass, name, bases, variables | more)
        native.__init__(made, name, bases, variables | more)
    if issubclass(metaclass, abc.ABCMeta):
        _abc._abc_init(made)
    return made


@contextlib.contextmanager
def _without_subclass_hooks(bases: Iterable[type]) -> Iterator[None]:
    """Hooks that are written in C stay, except Generic's, which is from Python 3.12."""
    hooks = {
        ancestor: hook
        for base in bases
        for ancestor in base.__mro__
        if type(hook := vars(ancestor).get("__init_subclass__")) is classmethod
        or ancestor is typing.Generic
    }
    for ancestor in hooks:
        edits.set_attribute(ancestor, "__init_subclass__", classmethod(lambda _: None))
    try:
        yield
    finally:
        for ancestor, hook in hooks.items():
            edits.set_attribute(ancestor, "__init_subclass__", hook)


def parts_of_class(kind: type) -> Parts:
    is_native = edits.native_metaclass(type(kind)) is not type
    return [
        (name, value)
        for name, value in list(vars(kind).items())
        if name not in _NOT_PARTS
        and not _is_slot(kind, value)
        and not (is_native and (name in _READ_AT_CREATION or type(value).__name__ == "CField"))
    ]


def reserve(kind: type, names: bytes) -> None:
    """Gives its ordinary attributes their places, before they have their values."""
    for name in marshal.loads(names):
        if not name.startswith("_"):
            edits.set_attribute(kind, name, None)


def virtual_subclasses(kind: type) -> list[type]:
    if not isinstance(kind, abc.ABCMeta) or "_abc_impl" not in vars(kind):
        return []
    registered = (reference() for reference in _abc._get_dump(kind)[0])
    return sorted(filter(None, registered), key=lambda it: (it.__module__, it.__qualname__))


def register(kind: abc.ABCMeta, subclasses: Iterable[type]) -> None:
    for subclass in subclasses:
        abc.ABCMeta.register(kind, subclass)


def _is_slot(kind: type, value: Any) -> bool:
    is_native = type(value) in (types.MemberDescriptorType, types.GetSetDescriptorType)
    # From Python 3.15 all classes share these two.
    return is_native and (value.__objclass__ is kind or value.__name__ in _SHARED_SLOTS)


def reduce_member(member: enum.Enum) -> tuple[Any, ...]:
    """Its class cannot look it up, since the class is waiting for it."""
    base: Any = next(
        base
        for base in type(member).__mro__
        if type(vars(base).get("__new__")) is types.BuiltinFunctionType
    )
    if hasattr(base, "__getnewargs__"):
        arguments = base.__getnewargs__(member)
    else:
        arguments = () if base is object else base.__reduce__(member)[1]
    start = type(member), base, arguments, (member._name_ or "").encode()
    return _member, start, dict(vars(member)), None, None, fill_instance


def _member(kind: type, base: Any, arguments: tuple[Any, ...], name: bytes) -> Any:
    made = base.__new__(kind, *arguments)
    vars(made)["_name_"] = name.decode()  # Its hash.
    return made


def fill_instance(value: object, attributes: dict[str, Any]) -> None:
    for name, item in attributes.items():
        edits.set_attribute(value, name, item)


def assign(holder: Any, names: bytes, *values: Any) -> None:
    for name, value in zip(marshal.loads(names), values, strict=True):
        if type(holder) is dict:
            holder[name] = value
        elif type(holder) in (types.CellType, types.FunctionType):
            setattr(holder, name, value)
        else:
            edits.set_attribute(holder, name, value)
