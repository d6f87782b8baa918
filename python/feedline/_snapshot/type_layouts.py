"""Tells the C++ walk how to read each type's instances, and when two are the same.

Nothing here asks an object for an attribute, since lazy modules and proxies would act on that.
"""

import collections
import contextvars
import enum
import functools
import gc
import importlib.util
import os
import pickle
import re
import struct
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import xxhash

from feedline._graph import Items, is_address
from feedline._snapshot import generators, project
from feedline._snapshot.process_bound import stays

# The interpreter's bookkeeping, and what is written once for people and tools to read.
IGNORED = {
    *("__annotations__", "__builtins__", "__cached__", "__doc__", "__file__", "__loader__"),
    *("__path__", "__slotnames__", "__spec__", "__warningregistry__", "_abc_impl"),
    *("__annotate_func__", "__annotations_cache__", "__pydantic_parent_namespace__"),
}

_CONSTANTS = "torch:dtype", "torch._C:DispatchKeySet"  # Like enums, they need no second look.
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_POINTER_BYTES = struct.calcsize("P")


class Shape(NamedTuple):
    name: str
    items: Items = Items.none
    attributes: Any = None  # True for its __dict__, or a function that gives one.
    fields: Mapping[str, Any] = {}  # Each with a descriptor or a function that reads it.
    # What must be equal for two to be the same. If it gives None, none is the same as this one.
    label: Callable[[Any], str | None] | None = None
    is_named: bool = False  # Its label is "module:name", and says which one it is.
    is_fixed: bool = False  # It cannot be changed in place, so a different one replaces it.
    is_volatile: bool = False  # Its label may change.
    has_identity: bool = True  # Or else equal ones serve alike, and none may be changed in place.

    @property
    def is_plain_value(self) -> bool:
        return not (self.has_identity or self.attributes or self.fields or self.is_named)


def _fields(kind: type, *names: str) -> dict[str, Any]:
    return {name: vars(kind)[name] for name in names}


_FIXED: dict[type, dict[str, Any]] = {
    tuple: {},
    frozenset: {},
    types.MethodType: _fields(types.MethodType, "__func__", "__self__"),
    types.MappingProxyType: {"mapping": lambda proxy: gc.get_referents(proxy)[0]},
    property: _fields(property, "fget", "fset", "fdel"),
    classmethod: _fields(classmethod, "__func__"),
    staticmethod: _fields(staticmethod, "__func__"),
    functools.partial: _fields(functools.partial, "func", "args", "keywords"),
}
_CONTAINERS = {
    dict: Items.mapping,
    set: Items.members,
    frozenset: Items.members,
    list: Items.sequence,
    tuple: Items.sequence,
    collections.deque: Items.sequence,
}
_STATELESS = (type(threading.Lock()), type(threading.RLock()), weakref.ref, *weakref.ProxyTypes)


def classify(kind: type) -> Shape:
    # An extension may leave a type unfinished, as f2py does in SciPy 1.14. To test it against an
    # abstract class would crash Python, which finishes it at the first look at an attribute.
    type.__getattribute__(kind, "__mro__")
    name = class_label(kind)
    if (shape := _of_code(kind, name)) is not None:
        return shape
    items = next((it for base, it in _CONTAINERS.items() if issubclass(kind, base)), Items.none)
    for base, fields in _FIXED.items():
        if issubclass(kind, base):
            return Shape(name, items, fields=fields, is_fixed=True, has_identity=False)
    if issubclass(kind, generators.kinds()):
        return Shape(name, label=_generator_label)
    if issubclass(kind, _STATELESS):
        return Shape(name)
    if issubclass(kind, os._Environ):  # An executor's has a class of its own.
        return Shape("os.environ")
    if kind is contextvars.ContextVar:
        return Shape(name, fields={"value": kind.get}, label=_variable_label)

    has_identity = _find(kind, "__hash__") in (None, object.__hash__)
    slots = {
        key: member
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base) or base is collections.defaultdict
        for key, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }
    is_local = issubclass(kind, threading.local)
    if kind is not threading.local and stays(name.partition(":")[0]) and kind is not re.Pattern:
        return _of_staying(kind, name, has_identity)
    if is_local:
        return Shape(name, attributes=locals_of, fields=slots)
    if items is Items.none and _has_state_in_c(kind, len(slots)):
        return _of_native(kind, name, has_identity)
    attributes = True if kind.__dictoffset__ else None
    return Shape(name, items, attributes, slots, has_identity=has_identity)


def locals_of(local: threading.local) -> Any:
    return threading.local.__getattribute__(local, "__dict__")


def class_label(kind: type) -> str:
    try:
        module = vars(type)["__module__"].__get__(kind)
    except AttributeError:
        module = ""
    return f"{module if type(module) is str else ''}:{vars(type)['__qualname__'].__get__(kind)}"


def is_whole(module: object) -> bool:
    """Whether it is a module whose top level has run to its end."""
    if not issubclass(type(module), types.ModuleType):
        return False
    is_lazy = type(module) is importlib.util._LazyModule  # type: ignore[attr-defined]
    spec = project.namespace(module).get("__spec__")
    return not is_lazy and getattr(spec, "_initializing", False) is not True


def _of_code(kind: type, name: str) -> Shape | None:
    if issubclass(kind, types.ModuleType):
        is_read = kind is types.ModuleType or not stays(name.partition(":")[0])
        return Shape(name, attributes=is_read or None, label=_module_label, is_named=True)
    if issubclass(kind, type):
        return Shape(name, attributes=True, label=class_label, is_named=True)
    if kind is types.FunctionType:
        fields = _fields(kind, "__code__", "__defaults__", "__kwdefaults__")
        return Shape(name, Items.cells, True, fields, _function_label, is_named=True)
    if issubclass(kind, types.BuiltinFunctionType):
        fields = {"container": _container_of}
        return Shape(name, fields=fields, label=_builtin_label, is_named=True, is_fixed=True)
    return None


def _module_label(module: types.ModuleType) -> str | None:
    name = project.namespace(module).get("__name__")
    return f"{name}:" if is_whole(module) and name not in project.SCRIPT_NAMES else None


def _function_label(function: types.FunctionType) -> str:
    code = function.__code__
    return f"{function.__globals__.get('__name__')}:{code.co_qualname}{code.co_freevars}"


def _builtin_label(function: types.BuiltinFunctionType) -> str | None:
    owner = function.__self__
    if issubclass(type(owner), generators.kinds()) and _generator_label(owner) is None:
        return None
    detail = owner.pattern if type(owner) is re.Pattern else ""
    return f"{function.__module__}:{function.__qualname__} in C {detail!r}"


def _container_of(method: types.BuiltinFunctionType) -> object:
    return method.__self__ if type(method.__self__) in _CONTAINERS else None


def _variable_label(variable: contextvars.ContextVar[Any]) -> str:
    return re.sub(r"\d+", "", variable.name)  # Some are named for an id.


def _generator_label(generator: object) -> str | None:
    """Each of a library's own generators travels, so that executors know of it and can seed it."""
    is_stateless = class_label(type(generator)) == "random:SystemRandom"
    return "" if is_stateless or id(generator) in generators.global_ones() else None


def _of_staying(kind: type, name: str, has_identity: bool) -> Shape:
    if _find(kind, "__array__") is not None:  # It may be on a device.
        return Shape(name, label=lambda _: None)
    is_logger = any(class_label(base) == "logging:Logger" for base in kind.__mro__)
    label = (lambda logger: str(logger.name)) if is_logger else None
    return Shape(name, label=label, has_identity=has_identity)


def _of_native(kind: type, name: str, has_identity: bool) -> Shape:
    """Its state cannot be read part by part, so it is compared whole."""
    if any(class_label(base) == "torch:Tensor" for base in kind.__mro__):
        return Shape(name, label=_tensor_label, is_volatile=True)
    reprs = (vars(base).get("__repr__") for base in kind.__mro__)
    show: Any = next(it for it in reprs if it is not None and type(it) is not types.FunctionType)

    def shown(value: object) -> str:
        return _ADDRESS.sub("", show(value))

    def pickled(value: object) -> str:
        try:
            return _pickle_digest(value)
        except Exception:
            return shown(value)

    if _find(kind, "__call__") or _find(kind, "__get__"):
        attributes = True if kind.__dictoffset__ else None
        label = None if show is object.__repr__ else shown
        return Shape(name, attributes=attributes, label=label, has_identity=has_identity)
    hooks = ("__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__")
    if name.startswith("itertools:"):  # Pickling them is deprecated, and a count shows its place.
        return Shape(name, label=shown, is_volatile=True)
    if getattr(_find(kind, "__reduce__"), "__name__", "") == "__reduce_cython__":
        return Shape(name, label=shown, has_identity=has_identity)  # It would list C's handles.
    if kind is re.Pattern or any(_find(kind, it) is not vars(object).get(it) for it in hooks):
        is_constant = (
            name in _CONSTANTS or "__members__" in vars(kind) or issubclass(kind, enum.Enum)
        )
        if is_constant:
            return Shape(name, label=_once_each(pickled), has_identity=has_identity)
        return Shape(name, label=pickled, is_volatile=has_identity, has_identity=has_identity)
    return Shape(name, label=shown, has_identity=has_identity)


def _once_each(label: Callable[[object], str]) -> Callable[[object], str]:
    """By identity, since functools.cache would run the value's own __hash__ and __eq__."""
    known: dict[int, tuple[object, str]] = {}

    def remembered(value: object) -> str:
        if id(value) not in known:
            known[id(value)] = value, label(value)
        return known[id(value)][1]

    return remembered


def _tensor_label(tensor: Any) -> str | None:
    return _pickle_digest(tensor.detach().numpy()) if tensor.device.type == "cpu" else None


class _WithoutAddresses(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        return 0 if is_address(value) else None


def _pickle_digest(value: object) -> str:
    hasher = xxhash.xxh3_64()
    pickler = _WithoutAddresses(types.SimpleNamespace(write=hasher.update), 5)
    pickler.fast = True  # What the memo shares differs from process to process.
    pickler.dump(value)
    return hasher.hexdigest()


def _has_state_in_c(kind: type, slots: int) -> bool:
    pointers = slots + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    known = object.__basicsize__ + pointers * _POINTER_BYTES
    return kind.__basicsize__ > known or kind.__itemsize__ > 0


def _find(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
