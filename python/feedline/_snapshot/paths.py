"""Finds the expression that leads to an object, for an error message."""

import collections
import contextlib
import gc
import itertools
import reprlib
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from feedline._snapshot import bytecode

# A dataset may hold millions of objects, and the search runs each epoch.
_MOST_OBJECTS = 200_000
_MOST_ITEMS = 2000
_LEAVES = frozenset({str, bytes, int, float, bool, type(None), types.ModuleType, types.CodeType})


def find(roots: Mapping[str, object], wanted: Collection[int]) -> dict[int, str]:
    """The shortest path from `roots` to each object whose id is wanted, where there is one."""
    found: dict[int, str] = {}
    queue = collections.deque(roots.items())
    seen = {id(root): root for root in roots.values()}
    while queue and len(found) < len(wanted):
        path, holder = queue.popleft()
        if id(holder) in wanted:
            found[id(holder)] = path
        elif len(seen) < _MOST_OBJECTS:
            for child_path, child in itertools.islice(_children(path, holder), _MOST_ITEMS):
                if type(child) not in _LEAVES and id(child) not in seen:
                    seen[id(child)] = child
                    queue.append((child_path, child))
    return found


def _children(path: str, holder: Any) -> Iterator[tuple[str, object]]:
    kind = type(holder)
    if issubclass(kind, dict):
        yield from ((f"{path}[{reprlib.repr(key)}]", item) for key, item in dict.items(holder))
    elif kind in (list, tuple):
        yield from ((f"{path}[{place}]", item) for place, item in enumerate(holder))
    elif kind is types.FunctionType:
        yield from _variables(holder)
    elif kind is types.MethodType:
        yield f"{path}.__self__", holder.__self__
        yield path, holder.__func__
    else:
        with contextlib.suppress(AttributeError):
            attributes = dict(object.__getattribute__(holder, "__dict__"))
            yield from ((f"{path}.{name}", value) for name, value in attributes.items())
        for name, member in vars(kind).items():
            if isinstance(member, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    yield f"{path}.{name}", member.__get__(holder)
        yield from ((path, part) for part in gc.get_referents(holder))


def _variables(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    for name in bytecode.names_in(function.__code__):
        if name in function.__globals__:
            yield f"{function.__module__}.{name}", function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        for value in gc.get_referents(cell):
            yield f"{function.__qualname__.rpartition('.<locals>')[0]}.<locals>.{name}", value
