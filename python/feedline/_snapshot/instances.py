"""Instances of Python classes travel as they are, as in a fork, which calls no pickling hook.

A hook is still used where the instance holds something that cannot travel, since that is what
hooks are usually for.
"""

import collections
import contextlib
import enum
import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from feedline._imports import imported
from feedline._snapshot import project, sets

Reducer = Callable[[Any], Any]

_REDUCING = "__reduce_ex__", "__reduce__"
_HOOKS = (*_REDUCING, "__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__")
_CONTAINERS = dict, list, set, collections.OrderedDict, collections.defaultdict, collections.deque
_DATAPIPES = "torch.utils.data.datapipes."
_MOST_TRIALS = 8  # That may fail for one class. Each repeats the work of those before it.


def _base(kind: type) -> type:
    """The class, written in C, that its instances are made by."""
    return next(
        each
        for each in kind.__mro__
        if each in _CONTAINERS or type(vars(each).get("__new__")) is types.BuiltinFunctionType
    )


def _hook_owners(kind: type, hooks: tuple[str, ...] = _HOOKS) -> list[type]:
    native = _base(kind).__mro__
    return [
        each
        for each in kind.__mro__
        if each not in native and not vars(each).keys().isdisjoint(hooks)
    ]


def _is_own(kind: type) -> bool:
    """torch's DataPipes count, since their hooks pickle the script's functions by name."""
    return project.is_own(kind.__module__) or kind.__module__.startswith(_DATAPIPES)


def _is_python(kind: type) -> bool:
    return _base(kind) in (object, *_CONTAINERS) and not issubclass(kind, enum.Enum)


def _is_rebuilt(kind: type) -> bool:
    """Whether pickle would run the project's own code to make one."""
    if not _is_python(kind) or not any(map(_is_own, kind.__mro__)):
        return False
    if owners := _hook_owners(kind):
        return any(map(_is_own, owners))
    makers = (each for each in kind.__mro__ if "__new__" in vars(each))
    return _base(kind) is not object or _is_own(next(makers))


def _may_drop(kind: type) -> bool:
    """Whether a library's hook picks among its attributes. One that reduces may keep identity."""
    return (
        _base(kind) is object
        and bool(_hook_owners(kind, ("__getstate__",)))
        and not _hook_owners(kind, _REDUCING)
    )


def _kinds(test: Callable[[type], bool]) -> type:
    """For the table of reducers: a class whose subclasses are those that pass `test`."""
    meta = type("Tested", (type,), {"__subclasscheck__": lambda _, kind: test(kind)})
    made: type = meta("Kinds", (), {})
    return made


class Instances:
    """The reducers for one snapshot. `choose` gives the usual one, with no lasting effects."""

    def __init__(self, choose: Callable[[type], Reducer], general: Callable[[type], Reducer]):
        self._choose, self._general = choose, general
        self._trial: _Trial | None = None
        self._failures: collections.Counter[type] = collections.Counter()

    def table(self) -> list[tuple[Any, Reducer]]:
        def is_unregistered(kind: type) -> bool:
            return kind not in cloudpickle.Pickler.dispatch_table

        return [
            (_kinds(lambda kind: _is_rebuilt(kind) and is_unregistered(kind)), self._reduce_own),
            (_kinds(lambda kind: _may_drop(kind) and is_unregistered(kind)), self._reduce_mending),
        ]

    def _reduce_own(self, value: Any) -> Any:
        kind = type(value)
        state = _read(value, base := _base(kind))
        if _hook_owners(kind) and not self._travels(kind, state):
            return self._general(kind)(value)
        return _blank, (kind, base), state, None, None, _write

    def _reduce_mending(self, value: Any) -> Any:
        """The hook runs, since it may mend what is tied to an address. What it drops goes too."""
        attributes = dict(read_attributes(value)[0] or {})
        reduction = self._general(type(value))(value)
        if len(reduction) < 3 or type(state := reduction[2]) is not dict or any(reduction[3:]):
            return reduction
        dropped = {
            name: item
            for name, item in attributes.items()
            if _is_dropped(item, state.get(name)) and self._travels((type(value), name), item)
        }
        # A state of another shape, in which the attributes go by other names, has dropped none.
        if not dropped or not attributes.keys() >= state.keys():
            return reduction
        return *reduction[:2], (state, dropped), None, None, _mend

    def _travels(self, key: Any, state: object) -> bool:
        if self._failures[key] >= _MOST_TRIALS:
            return False
        self._trial = self._trial or _Trial(self._choose)
        try:
            self._trial.dump(state)
        except Exception:
            self._trial = None  # Its memo holds what it had only begun.
            self._failures[key] += 1
            return False
        return True


def _is_dropped(item: object, sent: object) -> bool:
    is_blank = sent is None or (type(sent) in _CONTAINERS and not sent and type(item) is type(sent))
    return is_blank and item is not sent and item is not None


class _Nowhere(io.RawIOBase):
    def write(self, data: Any, /) -> int:
        return 0


class _Trial(pickle.Pickler):
    """Raises if something would be left behind."""

    def __init__(self, choose: Callable[[type], Reducer]) -> None:
        super().__init__(_Nowhere(), 5, buffer_callback=lambda _: None)
        self._choose = choose
        self._reducers: dict[type, Reducer] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        kind = type(value)
        if kind not in self._reducers:
            self._reducers[kind] = self._reducer(kind)
        reduction = self._reducers[kind](value)
        if isinstance(reduction, str):
            return tuple, ()
        _, arguments, state, items, pairs, *_ = *reduction, None, None, None
        return tuple, (), (arguments, state, list(items or ()), list(pairs or ()))

    def _reducer(self, kind: type) -> Reducer:
        if issubclass(kind, type | types.FunctionType | types.ModuleType):
            return lambda _: ""
        if (torch := imported("torch")) and issubclass(kind, torch.Tensor):
            return _refuse_device
        if _is_rebuilt(kind):  # One with hooks has a trial of its own.
            if _hook_owners(kind):
                return lambda _: ""
            return lambda value: (tuple, _read(value, _base(kind)))
        if issubclass(kind, np.ndarray):
            return lambda array: (tuple, (array.tolist(),)) if array.dtype.hasobject else ""
        if kind.__module__.partition(".")[0] == "pyarrow":
            return _refuse_arrow
        return self._choose(kind)


def _refuse_device(tensor: Any) -> str:
    if not tensor.is_cpu:
        raise TypeError("a fork could not use it either")
    return ""


def _refuse_arrow(value: Any) -> Any:
    if getattr(value, "nbytes", 0) > 1 << 26:
        raise TypeError("it may be a mapped file, which pickle would copy")
    return value.__reduce_ex__(5)


def _slots(kind: type) -> list[Any]:
    return [
        member
        for each in kind.__mro__
        if "__slots__" in vars(each)
        for member in vars(each).values()
        if type(member) is types.MemberDescriptorType and member.__objclass__ is each
    ]


def read_attributes(value: Any) -> tuple[Any, dict[str, Any]]:
    """Its dictionary and its slots. None of its own code runs."""
    attributes, slots = None, {}
    with contextlib.suppress(AttributeError):
        attributes = object.__getattribute__(value, "__dict__")
    for member in _slots(type(value)):
        with contextlib.suppress(AttributeError):
            slots[member.__name__] = member.__get__(value)
    return attributes, slots


def write_attributes(value: Any, state: tuple[Any, dict[str, Any]]) -> None:
    attributes, slots = state
    if attributes is value:  # As after `self.__dict__ = self`.
        object.__setattr__(value, "__dict__", value)
    elif attributes is not None:
        own = object.__getattribute__(value, "__dict__")
        own.clear()
        own.update(attributes)
    members = {member.__name__: member for member in _slots(type(value))}
    for name, item in slots.items():
        if name in members:
            members[name].__set__(value, item)
        else:  # A class that has travelled by value may have a dictionary in place of its slots.
            object.__setattr__(value, name, item)


def _read(value: Any, base: Any) -> tuple[Any, ...]:
    contents: Any = None
    if issubclass(base, dict):
        factory = base.default_factory.__get__(value) if base is collections.defaultdict else None
        contents = list(base.items(value)), factory
    elif base is set:
        contents = sets.read(value)
    elif base is not object:
        contents = list(base.__iter__(value)), base is not list and base.maxlen.__get__(value)
    return read_attributes(value), contents


def _blank(kind: type, base: Any) -> Any:
    return base.__new__(kind)


def _write(value: Any, state: tuple[Any, ...]) -> None:
    attributes, contents = state
    write_attributes(value, attributes)
    base: Any = _base(type(value))
    if issubclass(base, dict):
        for key, item in contents[0]:
            base.__setitem__(value, key, item)
        if base is collections.defaultdict:
            base.default_factory.__set__(value, contents[1])
    elif base is set:
        sets.fill(value, contents)
    elif base is list:
        list.extend(value, contents[0])
    elif base is collections.deque:
        base.__init__(value, *contents)


def _mend(value: Any, states: tuple[dict[str, Any], dict[str, Any]]) -> None:
    sent, dropped = states
    attributes = object.__getattribute__(value, "__dict__")
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(sent)
    else:
        attributes.update(sent)
    attributes.update(dropped)
