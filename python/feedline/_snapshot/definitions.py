"""Sends classes, functions and modules' variables by value, in an order that always loads.

Loading an instance may run its class's methods, so code goes before data. Each class or function
that the pickler meets begins a group. First all the code that it leads to is made and linked, and
then the group's data follows, in which other groups may begin.
"""

import dataclasses
import marshal
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from feedline._snapshot import empty_modules, project, skeletons
from feedline._snapshot.reach import Namespace, Reach, Variable
from feedline._snapshot.steps import Call, Later, first

_LINKS = (type(None), bool, int, float, types.FunctionType, types.ModuleType, type)

# In an executor: the variables that are being loaded, for an error message.
loading: list[str] = []


class Datum(NamedTuple):
    holder: Any
    name: str
    value: Any

    @property
    def path(self) -> str:
        if isinstance(self.holder, Namespace):
            return f"{self.holder.title}.{self.name}"
        if type(self.holder) is types.CellType:
            return "a variable of a closure"
        return f"{self.holder.__module__}.{self.holder.__qualname__}.{self.name}"


@dataclasses.dataclass
class _Group:
    unlinked: list[Any] = dataclasses.field(default_factory=list)
    variables: list[Variable] = dataclasses.field(default_factory=list)
    data: list[Datum] = dataclasses.field(default_factory=list)


class Definitions:
    def __init__(self, reach: Reach, admit: Callable[[Datum], object]) -> None:
        """`admit` gives what to send for a datum: its value, or something in its place."""
        self.sent: list[Any] = []  # Classes and functions.
        self.data: list[Datum] = []
        self._reach, self._admit = reach, admit
        self._linking: _Group | None = None
        self._homes: dict[Namespace, Call] = {}

    def reduce(self, value: Any) -> Any:
        """For a class, a function or a cell."""
        if self._linking is None:
            self._linking = _Group()
            return first, (value, Later(self._next_rounds, self._linking))
        self._linking.unlinked.append(value)
        if type(value) is types.CellType:
            return skeletons.empty_cell, ()
        self.sent.append(value)
        if type(value) is not types.FunctionType:
            self._linking.variables += self._reach.of_class(value)
            return skeletons.reduce_class(value)
        if (library := self._reach.libraries.get(id(value.__globals__))) is not None:
            return skeletons.reduce_function(value, Call(vars, library))
        self._linking.variables += self._reach.of_function(value)
        home = self.variables_of(self._reach.namespace_of(value.__globals__))
        return skeletons.reduce_function(value, home)

    def reduce_module(self, space: Namespace) -> Any:
        self._reach.open(space, is_searched=self._linking is None)
        return empty_modules.module_of, (self.variables_of(space),)

    def variables_of(self, space: Namespace) -> Call:
        if space not in self._homes:
            self._homes[space] = Call(empty_modules.variables_of, space.outline)
        return self._homes[space]

    def sending(self, variables: Iterable[Variable]) -> Later:
        """Its loading sets these variables."""

        def begin() -> Any:
            self._linking = _Group(variables=list(variables))
            return self._next_rounds(self._linking)

        return Later(begin)

    def _next_rounds(self, group: _Group, rounds: int = 2) -> Any:
        """Rounds follow one another in a list, since each that was nested would take stack."""
        if group.unlinked or group.variables:
            steps = [Later(self._link_round, group) for _ in range(rounds)]
            return first, (None, steps, Later(self._next_rounds, group, 2 * rounds))
        self._linking = None
        return first, (None, *(Later(self._send, it) for it in sorted(group.data, key=_rank)))

    def _link_round(self, group: _Group) -> Any:
        unlinked, variables = group.unlinked, group.variables
        group.unlinked, group.variables = [], []
        steps = [step for item in unlinked for step in self._link(item, _parts_of(item), group)]
        wanted: dict[Namespace, skeletons.Parts] = {}
        for space, name in variables:
            if name not in space.sent and name in space.variables:
                space.sent.add(name)
                wanted.setdefault(space, []).append((name, space.variables[name]))
        steps += [step for it in wanted.items() for step in self._link(*it, group)]
        return first, (None, steps)

    def _link(self, holder: Any, parts: skeletons.Parts, group: _Group) -> list[Call]:
        links = {name: value for name, value in parts if _is_link(value)}
        group.data += [Datum(holder, *part) for part in parts if part[0] not in links]
        steps = [self._assignment(holder, links)] if links else []
        if not isinstance(holder, Namespace):  # Bytecode does not show what is taken of these.
            for value in links.values():
                if issubclass(type(value), types.ModuleType):
                    self._search(value)
        if issubclass(type(holder), type):
            # Code that walks a class's attributes finds them in the order of their definition.
            steps.insert(0, Call(skeletons.reserve, holder, _pack(name for name, _ in parts)))
            if subclasses := skeletons.virtual_subclasses(holder):
                steps.append(Call(skeletons.register, holder, subclasses))
        return steps

    def _search(self, module: types.ModuleType) -> None:
        if id(variables := project.namespace(module)) not in self._reach.libraries:
            self._reach.open(self._reach.namespace_of(variables), is_searched=True)

    def _send(self, datum: Datum) -> Any:
        self.data.append(datum)
        assignment = self._assignment(datum.holder, {datum.name: self._admit(datum)})
        return _end, (Call(_begin, datum.path.encode(errors="replace")), assignment)

    def _assignment(self, holder: Any, values: dict[str, Any]) -> Call:
        target = self.variables_of(holder) if isinstance(holder, Namespace) else holder
        return Call(skeletons.assign, target, _pack(values), *values.values())


def _pack(names: Iterable[str]) -> bytes:
    """Strings in a pickle are taken for names that the job may look up."""
    return marshal.dumps(list(names), 2)


def _parts_of(item: Any) -> skeletons.Parts:
    if type(item) is types.CellType:
        return skeletons.parts_of_cell(item)
    if type(item) is types.FunctionType:
        return skeletons.parts_of_function(item)
    return skeletons.parts_of_class(item)


def _is_link(value: Any) -> bool:
    kind = type(value)
    if kind is classmethod or kind is staticmethod:
        return _is_link(value.__func__)
    if kind is types.BuiltinFunctionType:
        return _is_link(value.__self__)
    if kind is property:
        return all(map(_is_link, (value.fget, value.fset, value.fdel)))
    return kind in _LINKS or issubclass(kind, type)


def _rank(datum: Datum) -> tuple[int, int]:
    """Text first, bases before their subclasses, and last the variables, with their instances."""
    if type(datum.value) in (str, bytes):
        return 0, 0
    if issubclass(type(datum.holder), type):
        return 0, len(datum.holder.__mro__)
    return 2 if isinstance(datum.holder, Namespace) else 1, 0


def _begin(path: bytes) -> None:
    loading.append(path.decode())


def _end(*_: object) -> None:
    loading.pop()
