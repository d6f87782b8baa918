"""What __subclasses__() gives. Programs find their plugins so, and nothing else need name those."""

import contextlib
import functools
import graphlib
import itertools
import sys
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from feedline._snapshot import baseline, edits, project
from feedline._snapshot.placeholder import Placeholder


def listed_bases(kinds: Iterable[type], packages: Collection[str], is_asked: bool) -> list[type]:
    """Their bases in these libraries whose subclasses the job, or the library itself, may list."""
    bases = dict.fromkeys(map(_ById, (base for kind in kinds for base in kind.__mro__)))
    return [
        base.kind
        for base in bases
        if (package := project.package_of(home := baseline.home_of(base.kind))) in packages
        and package not in sys.stdlib_module_names
        and (is_asked or _lists_subclasses(home))
    ]


def descendants(bases: Iterable[type], fresh: baseline.Baseline) -> list[type]:
    """Those that executors have imported or can be sent, each after its elder siblings."""
    sorter: graphlib.TopologicalSorter[_ById] = graphlib.TopologicalSorter()
    unread, seen = list(map(_ById, bases)), set()
    for base in unread:
        if base not in seen:
            seen.add(base)
            children = [_ById(it) for it in _children(base.kind) if _can_go(it, fresh)]
            unread += children
            for child in children:
                sorter.add(child)
            for elder, younger in itertools.pairwise(children):
                sorter.add(younger, elder)
    return [it.kind for it in sorter.static_order()]


def adopted(kinds: Iterable[type], fresh: baseline.Baseline) -> Iterator[type]:
    """The libraries' classes that have been given one of these as a base."""
    for kind in kinds:
        for child in _children(kind):
            if fresh.comparison.node_of(child) is not None:
                yield child


def set_bases(kind: type, bases: tuple[type, ...]) -> None:
    """In an executor. It also makes the class the last of each base's subclasses."""
    if not any(issubclass(type(it), Placeholder) for it in (kind, *bases)):
        with contextlib.suppress(TypeError):  # It is written in C.
            edits.set_attribute(kind, "__bases__", bases)


class _ById:
    """A metaclass may have its own idea of equality."""

    def __init__(self, kind: type) -> None:
        self.kind = kind

    def __hash__(self) -> int:
        return id(self.kind)

    def __eq__(self, other: Any) -> bool:
        return self.kind is other.kind


def _children(kind: type) -> list[type]:
    return type.__subclasses__(kind)


def _can_go(kind: type, fresh: baseline.Baseline) -> bool:
    is_imported = fresh.comparison.node_of(kind) is not None
    return is_imported or fresh.is_sent_by_value(baseline.home_of(kind))


@functools.cache
def _lists_subclasses(module: str) -> bool:
    if not issubclass(type(sys.modules.get(module)), types.ModuleType):
        return False
    values = list(project.namespace(sys.modules[module]).values())
    kinds = [it for it in values if issubclass(type(it), type) and baseline.home_of(it) == module]
    values += [value for kind in kinds for value in list(vars(kind).values())]
    functions = (it.__func__ if type(it) in (classmethod, staticmethod) else it for it in values)
    return any(_lists(it.__code__) for it in functions if type(it) is types.FunctionType)


def _lists(code: types.CodeType) -> bool:
    inner = (it for it in code.co_consts if type(it) is types.CodeType)
    return "__subclasses__" in code.co_names or any(map(_lists, inner))
