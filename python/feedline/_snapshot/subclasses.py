"""What __subclasses__() gives. Programs find their plugins so, and nothing else need name those."""

import contextlib
import functools
import graphlib
import itertools
import sys
import types
from collections.abc import Collection, Iterable, Iterator

from feedline._snapshot import baseline, bytecode, edits, project
from feedline._snapshot.placeholder import Placeholder


def listed_bases(kinds: Iterable[type], packages: Collection[str], is_asked: bool) -> list[type]:
    """Their bases in these libraries whose subclasses the job, or the library itself, may list."""
    bases = {id(base): base for kind in kinds for base in kind.__mro__}
    return [
        base
        for base in bases.values()
        if (package := project.package_of(home := baseline.home_of(base))) in packages
        and package not in sys.stdlib_module_names
        and (is_asked or _lists_subclasses(home))
    ]


def descendants(bases: Iterable[type], fresh: baseline.Baseline) -> list[type]:
    """Those that executors have imported or can be sent, each after its elder siblings."""
    # By id, since a metaclass may have its own idea of equality.
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    unread, seen = list(bases), dict[int, type]()
    for base in unread:
        if id(base) not in seen:
            seen[id(base)] = base
            children = [it for it in _children(base) if _can_go(it, fresh)]
            unread += children
            for child in children:
                sorter.add(id(child))
            for elder, younger in itertools.pairwise(children):
                sorter.add(id(younger), id(elder))
    return [seen[it] for it in sorter.static_order()]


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
    codes = (it.__code__ for it in functions if type(it) is types.FunctionType)
    return any("__subclasses__" in bytecode.names_in(code) for code in codes)
