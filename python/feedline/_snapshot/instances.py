"""Instances of Python classes travel as they are, as in a fork, which calls no pickling hook.

A hook is still used where the instance holds something that cannot travel, since that is what
hooks are usually for. A library's hook always is, and what it drops is sent beside it.
"""

import collections
import enum
import functools
import math
import os
import pickle
import re
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from feedline._graph import may_be_address
from feedline._imports import imported
from feedline._snapshot import attributes, pickle_probe, project, sets
from feedline._snapshot.pickle_probe import Reducer
from feedline._snapshot.process_bound import stays

_REDUCING = "__reduce_ex__", "__reduce__"
_HOOKS = (*_REDUCING, "__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__")
_LITERAL = "collections", "dataclasses"  # Their hooks exist only to copy an instance as it is.
_CONTAINERS = dict, list, set, collections.OrderedDict, collections.defaultdict, collections.deque
_DATAPIPES = "torch.utils.data.datapipes."
_FACTORY = vars(collections.defaultdict)["default_factory"]
_VALUES = tuple, frozenset, str, bytes, int, float
_MOST_FAILURES = 8  # Of one class's trials. Each repeats the work of those before it.
_MOST_REMADE_BYTES = 1 << 20  # Of an attribute that a library's __setstate__ may make again.
_DESCRIPTOR_NAME = re.compile(r"(^|_)(fd|fh|fileno|descriptor|handle|file)s?($|_)")


def _base(kind: type) -> Any:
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
        if each not in native and any(_is_written(vars(each).get(hook)) for hook in hooks)
    ]


def _is_written(hook: Any) -> bool:
    return hook is not None and getattr(hook, "__module__", None) not in _LITERAL


def _is_own(kind: type) -> bool:
    """torch's DataPipes count, since their hooks pickle the script's functions by name."""
    return project.is_own(kind.__module__) or kind.__module__.startswith(_DATAPIPES)


def has_own_hook(kind: type) -> bool:
    return any(map(_is_own, _hook_owners(kind)))


def _is_rebuilt(kind: type) -> bool:
    """Whether pickle would run code to make one that may not give it back as it was."""
    base = _base(kind)
    if base not in (object, *_CONTAINERS, *_VALUES) or base is kind or issubclass(kind, enum.Enum):
        return False
    if (pillow := imported("PIL.Image")) and issubclass(kind, pillow.Image):
        return True  # Its hook reads the whole file, and keeps only one frame's pixels.
    if _hook_owners(kind):
        return has_own_hook(kind)
    if base in _CONTAINERS:
        return True
    maker = next(each for each in kind.__mro__ if "__new__" in vars(each))
    return maker is not base and "_fields" not in vars(maker) and not stays(maker.__module__)


def _may_drop(kind: type) -> bool:
    """Whether a library's hook picks among its attributes. One that reduces may keep identity."""
    return (
        _base(kind) is object
        and bool(_hook_owners(kind, ("__getstate__",)))
        and not _hook_owners(kind, _REDUCING)
    )


def _kinds(test: Callable[[type], bool]) -> type:
    """For the table of reducers: a class whose subclasses are those that pass `test`."""

    def check(_: type, kind: type) -> bool:
        return kind not in cloudpickle.Pickler.dispatch_table and test(kind)

    made: type = type("Tested", (type,), {"__subclasscheck__": check})("Kinds", (), {})
    return made


def _may_own_a_handle(kind: type) -> bool:
    """Whether it frees something as it ends, and has no hook that would leave that behind."""
    ends = any("__del__" in vars(each) or "_as_parameter_" in vars(each) for each in kind.__mro__)
    return ends and _base(kind) is object and not _hook_owners(kind)


_REBUILT, _DROPPING, _OWNING = _kinds(_is_rebuilt), _kinds(_may_drop), _kinds(_may_own_a_handle)


class Instances:
    """The reducers for one snapshot. `choose` gives the usual one, with no lasting effects."""

    def __init__(
        self, choose: Callable[[type], Reducer], general: Callable[[type], Reducer]
    ) -> None:
        self._general: Callable[[type], Reducer] = functools.cache(general)
        self._shape: Callable[[type], tuple[Any, bool]] = functools.cache(
            lambda kind: (_base(kind), bool(_hook_owners(kind)))
        )
        self._trial = pickle_probe.Trial(functools.partial(_choose_for_trial, choose))
        self._failures: collections.Counter[object] = collections.Counter()

    def table(self) -> list[tuple[Any, Reducer]]:
        return [
            (_REBUILT, self._reduce_whole),
            (_OWNING, self._reduce_owner),
            (_DROPPING, self._reduce_with_dropped),
        ]

    def _reduce_owner(self, value: Any) -> Any:
        held, slots = attributes.read(value)
        if any(map(may_be_address, [*(held or {}).values(), *slots.values()])):
            raise TypeError("it holds an address in the trainer's memory")
        return self._general(type(value))(value)

    def _reduce_whole(self, value: Any) -> Any:
        kind = type(value)
        base, has_hooks = self._shape(kind)
        state = attributes.read(value), _contents(value, base)
        if not has_hooks and issubclass(kind, _OWNING):
            self._reduce_owner(value)
        if has_hooks:
            named = {**(state[0][0] or {}), **state[0][1]}
            if any(map(_is_process_local, named, named.values())) or not self._travels(kind, state):
                return self._general(kind)(value)
        if base in _VALUES:
            return _make, (kind, base, state[1]), state[0], None, None, attributes.write
        return _make, (kind, base, None), state, None, None, _fill

    def _reduce_with_dropped(self, value: Any) -> Any:
        kind = type(value)
        held = dict(attributes.read(value)[0] or {})
        try:
            reduction = self._general(kind)(value)
        except (TypeError, NotImplementedError, pickle.PicklingError):
            # It refuses to be pickled, which a fork does not ask.
            state = attributes.read(value), None
            is_tied = any(map(_is_process_local, held, held.values()))
            if is_tied or stays(kind.__module__) or not self._travels(kind, state):
                raise
            return _make, (kind, object, None), state, None, None, _fill
        if isinstance(reduction, str) or len(reduction) < 3 or any(reduction[3:]):
            return reduction
        state = reduction[2]
        sent = state if type(state) is dict else {}
        has_own_shape = sent is not state or not held.keys() >= sent.keys()
        if state is None or (has_own_shape and not hasattr(kind, "__setstate__")):
            return reduction
        limit = _MOST_REMADE_BYTES if hasattr(kind, "__setstate__") else math.inf
        dropped = {
            name: item
            for name, item in held.items()
            if _is_blank(sent.get(name))
            and (name not in sent or not _is_blank(item))
            and not _is_process_local(name, item)
            and self._travels((kind, name), item, math.inf if name in sent else limit)
        }
        if not dropped:
            return reduction
        return *reduction[:2], (state, dropped, has_own_shape), None, None, _restore_dropped

    def _travels(self, key: object, state: object, most_bytes: float = math.inf) -> bool:
        passes = self._failures[key] < _MOST_FAILURES and self._trial.passes(state, most_bytes)
        self._failures[key] += not passes
        return passes


def _choose_for_trial(choose: Callable[[type], Reducer], kind: type) -> Reducer:
    if not issubclass(kind, _REBUILT):
        return choose(kind)
    if _hook_owners(kind):
        return pickle_probe.whole  # It has a trial of its own.
    base = _base(kind)
    return lambda value: (tuple, (attributes.read(value), _contents(value, base)))


def _is_blank(item: object) -> bool:
    return item is None or (type(item) in _CONTAINERS and not item)


def _is_process_local(name: object, item: object) -> bool:
    """Whether it seems to be a descriptor, an address or a table by id(), which would mislead."""
    if type(item) in (dict, list) and item:
        item = next(iter(item))  # type: ignore[call-overload]
    if type(item) is not int or item < 3:
        return False
    if item < 1 << 22:
        is_named = _DESCRIPTOR_NAME.search(str(name))
        return bool(is_named) and os.path.lexists(f"/proc/self/fd/{item}")
    return may_be_address(item)


def _contents(value: Any, base: Any) -> Any:
    if base is object:
        return None
    if issubclass(base, dict):
        factory = _FACTORY.__get__(value) if base is collections.defaultdict else None
        return list(base.keys(value)), list(base.values(value)), factory
    if base in (set, frozenset):
        return sets.read(value)
    if base is collections.deque:
        return list(base.__iter__(value)), base.maxlen.__get__(value)
    return list(base.__iter__(value)) if base in (list, tuple) else base.__getnewargs__(value)[0]


def _make(kind: type, base: Any, contents: Any) -> Any:
    if base is frozenset:
        return sets.freeze(contents, kind)
    return base.__new__(kind) if contents is None else base.__new__(kind, contents)


def _fill(value: Any, state: tuple[attributes.State, Any]) -> None:
    attributes.write(value, state[0])
    if (contents := state[1]) is None:
        return
    base = _base(type(value))
    if issubclass(base, dict):
        keys, items, factory = contents
        if base is collections.OrderedDict:  # Its update() would call the subclass's __setitem__.
            for key, item in zip(keys, items, strict=True):
                base.__setitem__(value, key, item)
        else:
            dict.update(value, zip(keys, items, strict=True))
        if base is collections.defaultdict:
            _FACTORY.__set__(value, factory)
    elif base is set:
        sets.fill(value, contents)
    elif base is list:
        list.extend(value, contents)
    else:
        base.__init__(value, *contents)


def _restore_dropped(value: Any, states: tuple[Any, dict[str, Any], bool]) -> None:
    """What the hook has made again stays, unless it is blank or a mere number or word."""
    state, dropped, has_own_shape = states
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(state)
    else:
        attributes.write(value, (state, {}))
    held = attributes.read(value)[0]
    for name, item in dropped.items():
        is_reset = _is_blank(held.get(name)) or type(item) in (bool, int, float, str)
        if name not in held or (is_reset and not has_own_shape):
            held[name] = item
