"""Pickles a job. What executors have imported goes by reference, and the rest by value."""

import contextlib
import contextvars
import enum
import functools
import importlib
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any

from feedline._graph import is_address, router
from feedline._snapshot import (
    attributes,
    baseline,
    caches,
    identities,
    long_lists,
    project,
    sets,
    skeletons,
    type_forms,
    type_layouts,
)
from feedline._snapshot.definitions import Definitions
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.pickler import Pickler
from feedline._snapshot.process_bound import stays
from feedline._snapshot.reach import Reach
from feedline._snapshot.steps import Call, Later, Step, first

_INTERPRETERS_TYPES = {it: name for name, it in vars(types).items() if isinstance(it, type)}
_WEAK_MAPPINGS = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
_DESCRIPTORS = (property, classmethod, staticmethod)
_UNSET = object()


class JobPickler(Pickler):
    definitions: Definitions

    def __init__(
        self,
        file: IO[bytes],
        keep_in_band: Callable[[pickle.PickleBuffer], bool],
        mapped: Mappings,
        fresh: baseline.Baseline,
        reach: Reach,
    ) -> None:
        super().__init__(file, keep_in_band, mapped)
        self.can_travel: Callable[[object], bool] = lambda _: True
        self.is_changing = False  # Another thread is at work, so each container is read at once.
        self.identified: set[str] = set()  # Strings whose identity is to be kept.
        self.tables_by_id: list[dict[Any, Any]] = []
        self.chunks: long_lists.ByList = {}
        self._fresh, self._reach = fresh, reach
        self._node_of = fresh.comparison.node_of
        self._stand_ins: dict[int, tuple[object, object]] = {}
        self._is_plain: Callable[[type], bool] = functools.cache(
            lambda kind: type_layouts.classify(kind).is_plain_value
        )

    @contextlib.contextmanager
    def routing(self, listened: set[str], heard: list[str]) -> Iterator[None]:
        """The router is opaque to the garbage collector, so it must not outlive the pickling."""
        special = {*self._reach.namespaces, *self._reach.libraries, id(sys.modules)}
        self.persistent_id = usual = router(
            self._fresh.comparison, special, self._route, listened, heard
        )
        if self.is_changing or self.identified:
            self.persistent_id = lambda it: usual(it) or self._route_more(it)
        try:
            yield
        finally:
            self.persistent_id = repr
            self.forget()

    def forget(self) -> None:
        self.clear_memo()
        self._stand_ins.clear()
        self.tables_by_id.clear()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, Step):
            return value.__reduce__()
        if kind is types.FunctionType or issubclass(kind, type):
            return self._reduce_definition(value)
        if issubclass(kind, types.ModuleType):
            return self._reduce_module(value)
        if kind is types.CellType:
            return self._reduce_by_value(value)
        if kind is types.BuiltinFunctionType and type(value.__self__) is types.ModuleType:
            return self._reduce_builtin(value)
        node = self._node_of(value)
        if node is not None and not self._is_plain(kind):
            return self._reference(node)
        reduction = super().reducer_override(value)
        if self.is_changing and type(reduction) is tuple:
            items = (it and iter(list(it)) for it in reduction[3:5])
            return *reduction[:3], *items, *reduction[5:]
        return reduction

    def _route(self, container: Any) -> object:
        if id(container) not in self._stand_ins:
            self._stand_ins[id(container)] = container, Later(self._reduce_container, container)
        return self._stand_ins[id(container)][1]

    def _route_more(self, value: Any) -> object:
        if type(value) is str and value in self.identified and identities.is_the_one(value):
            return Call(identities.the_one, value.encode())
        return self._route(value) if self.is_changing and type(value) is dict else None

    def _reduce_container(self, container: Any) -> Any:
        if container is sys.modules:
            return getattr, (sys, "modules")
        if (library := self._reach.libraries.get(id(container))) is not None:
            return vars, (library,)
        if (space := self._reach.namespaces.get(id(container))) is not None:
            self._reach.open(space, is_searched=True)
            return first, (self.definitions.variables_of(space),)
        if (node := self._node_of(container)) is not None:
            return self._reference(node)
        if type(container) is dict:
            copy = container.copy()
            self.tables_by_id += [container] if is_address(next(iter(copy), None)) else []
            return dict, (), None, None, iter(copy.items())
        return self._reduce_list(container) if type(container) is list else sets.reduce(container)

    def _reduce_list(self, whole: list[Any]) -> Any:
        if self.identified or (chunks := long_lists.encode(whole)) is None:
            return list, (), None, iter(whole)
        self.chunks[id(whole)] = chunks
        for chunk in chunks:
            self._reach.hear(chunk.names)
        return long_lists.reduce(chunks)

    def _reference(self, node: int) -> Any:
        module, keys = self._fresh.comparison.path_to(node)
        self.modules[module] = None
        return baseline.resolve, (module.encode(), tuple(keys))

    def _reduce_definition(self, value: Any) -> Any:
        home = baseline.home_of(value)
        is_class = type(value) is not types.FunctionType
        node = self._node_of(value)
        # No comparison has looked at the rest, so nothing is known to have changed in them.
        is_imported = node is not None or stays(home) or home not in self._fresh.modules
        is_native = is_class and not _is_written_in_python(value)
        if (is_imported or is_native) and not self._is_projects(value, home):
            name = getattr(value, "__module__", None)
            if _find(name, value.__qualname__) is value and not self._is_by_value(name):
                self.modules[value.__module__] = None
                return NotImplemented
        if is_class and type(value) is type and value in _INTERPRETERS_TYPES:
            return getattr, (types, _INTERPRETERS_TYPES[value])
        if node is None and is_class and not self._is_by_value(home):
            node = self._fresh.comparison.displaced_node_of(value)
        if node is not None:
            return self._reference(node)
        if is_native:
            return self.leave_behind(value, TypeError("it is made in C, and no module holds it"))
        self.modules[home] = None
        return self._reduce_by_value(value)

    def _is_projects(self, value: Any, home: str) -> bool:
        if type(value) is types.FunctionType:
            return id(value.__globals__) not in self._reach.libraries
        return self._is_by_value(home)

    def _is_by_value(self, module: object) -> bool:
        return type(module) is str and self._fresh.is_sent_by_value(module)

    def _reduce_by_value(self, value: Any) -> Any:
        return self.definitions.reduce(value)

    def _reduce_module(self, module: types.ModuleType) -> Any:
        variables = project.namespace(module)
        name = variables.get("__name__")
        if id(variables) in self._reach.libraries and sys.modules.get(name or "") is module:
            self.modules[str(name)] = None
            return importlib.import_module, (name,)
        if (node := self._node_of(module)) is not None:
            return self._reference(node)
        if id(variables) in self._reach.libraries:
            name = next(key for key, it in sys.modules.copy().items() if it is module)
            return importlib.import_module, (name,)
        return self._reduce_own_module(variables)

    def _reduce_own_module(self, variables: dict[str, Any]) -> Any:
        return self.definitions.reduce_module(self._reach.namespace_of(variables))

    def _reduce_builtin(self, function: Any) -> Any:
        """Under the name that it had, though the trainer may have put another in its place."""
        holder = sys.modules.get(function.__module__)
        if holder is not None and _find(function.__module__, function.__name__) is function:
            self.modules[function.__module__] = None
            return NotImplemented if function is getattr else (getattr, (holder, function.__name__))
        return getattr, (function.__self__, function.__name__)

    def _reduce_named(self, value: Any, name: str) -> Any:
        module = getattr(value, "__module__", None) or type(value).__module__
        is_by_value = self._is_by_value(module)
        if type(value) in type_forms.KINDS and (is_by_value or _find(module, name) is not value):
            return type_forms.reduce(value)
        if not is_by_value:
            return super()._reduce_named(value, name)
        if not type_layouts.classify(type(value)).attributes or not _is_written_in_python(
            type(value)
        ):
            raise TypeError(f"it pickles as a name in {module}, which executors do not run")
        return (
            object.__new__,
            (type(value),),
            dict(vars(value)),
            None,
            None,
            skeletons.fill_instance,
        )

    def _choose_reducer(self, kind: type) -> Callable[[Any], Any]:
        if kind is caches.KIND:
            return self._reduce_cache
        if issubclass(kind, enum.Enum) and self._is_by_value(kind.__module__):
            return skeletons.reduce_member
        if kind is typing.TypeVar:
            return kind.__reduce__
        if kind is contextvars.ContextVar:
            return _reduce_context_variable
        if kind in _WEAK_MAPPINGS:
            return _reduce_weak_mapping
        if issubclass(kind, _DESCRIPTORS) and kind not in _DESCRIPTORS:
            return _reduce_descriptor
        return super()._choose_reducer(kind)

    def _reduce_cache(self, cached: Any) -> Any:
        named = dict(vars(cached))
        module = named.get("__module__")
        is_compared = self._is_by_value(module) or module in self._fresh.modules
        if not is_compared and _find(module, named.get("__qualname__")) is cached:
            return cached.__qualname__
        options = named.pop("cache_parameters")()
        known = caches.entries(cached) if caches.can_prime(cached) else []
        state = named, [entry for entry in known if self.can_travel(entry)]
        start = cached.__wrapped__, options["maxsize"], options["typed"]
        return caches.wrap, start, state, None, None, _fill_cache


def _fill_cache(cached: Any, state: tuple[dict[str, Any], list[caches.Entry]]) -> None:
    vars(cached).update(state[0])
    if state[1]:
        caches.prime(cached, state[1])


def _reduce_context_variable(variable: Any) -> Any:
    default = []
    with contextlib.suppress(LookupError):
        default.append(contextvars.Context().run(variable.get))
    is_set = variable in contextvars.copy_context()
    state = [variable.get()] if is_set else []
    return _context_variable, (variable.name, *default), state, None, None, _set_variable


def _context_variable(name: str, *default: object) -> object:
    return contextvars.ContextVar(name, **({"default": default[0]} if default else {}))


def _set_variable(variable: contextvars.ContextVar[Any], values: list[Any]) -> None:
    for value in values:
        variable.set(value)


def _reduce_weak_mapping(mapping: Any) -> Any:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def _reduce_descriptor(value: Any) -> Any:
    base = next(it for it in _DESCRIPTORS if isinstance(value, it))
    parts = (value.fget, value.fset, value.fdel) if base is property else (value.__func__,)
    start, state = (type(value), base, *parts), dict(getattr(value, "__dict__", {}))
    return attributes.construct, start, state, None, None, skeletons.fill_instance


def _is_written_in_python(kind: type) -> bool:
    is_heap, is_immutable = (bool(kind.__flags__ & 1 << bit) for bit in (9, 8))
    if not is_heap or is_immutable:
        return False
    native = (types.WrapperDescriptorType, types.MethodDescriptorType)
    return not any(
        (type(it) in native and it.__objclass__ is kind) or type(it).__name__ == "instancemethod"
        for it in vars(kind).values()
    )


def _find(module: object, qualified_name: object) -> Any:
    """What pickle would find under this name. It sets off no lazy import."""
    if type(module) is not str or type(qualified_name) is not str:
        return _UNSET
    if not issubclass(type(holder := sys.modules.get(module)), types.ModuleType):
        return _UNSET
    outer, *inner = qualified_name.split(".")
    found = project.namespace(holder).get(outer, _UNSET)
    for name in inner:
        found = getattr(found, name, _UNSET) if issubclass(type(found), type) else _UNSET
    return found
