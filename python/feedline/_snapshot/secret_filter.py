"""Keeps from a pool what looks like a secret, where no code that may run there names it.

A class travels whole, with attributes and methods that only the trainer has any use for.
"""

import os
import re
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any

from feedline._snapshot import baseline, bytecode, project
from feedline._snapshot.definitions import Datum
from feedline._snapshot.reach import Namespace, Reach

_SECRET = re.compile(
    r"(^|[_-])(token|secret|password|passwd|credentials?|(api|access|private)[_-]?key)($|[_-])",
    re.IGNORECASE,
)
_SHORTEST = 8
_CALLED_BY_FEEDLINE = {"set_epoch", "state_dict", "load_state_dict"}


class SecretFilter:
    """Which code runs is known only at a snapshot's end, so one that lacks a secret is retaken."""

    def __init__(self) -> None:
        self._held_back: dict[str, Datum] = {}
        self._used: set[str] = set()
        self._variables = set(os.environ.values())

    def holds_back(self, datum: Datum) -> bool:
        if datum.path in self._used or not self._is_secret(datum):
            return False
        self._held_back[datum.path] = datum
        return True

    def release(self, sent: list[Any], dataset: object, reach: Reach) -> bool:
        """Lets go of those that the job uses after all, and tells whether there are any."""
        held_back, self._held_back = self._held_back, {}
        idle = _idle_methods(sent, dataset, reach) if held_back else set()
        running = [it for it in sent if type(it) is types.FunctionType and it not in idle]
        names = reach.texts.union(*(bytecode.uses(it.__code__).names for it in running))
        used = {path for path, it in held_back.items() if _is_used(it, names, idle)}
        self._used |= used
        return bool(used)

    def _is_secret(self, datum: Datum) -> bool:
        if datum.name in ("__defaults__", "__kwdefaults__"):
            code = datum.holder.__code__
            parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            return any(map(_SECRET.search, parameters))
        if not (isinstance(datum.holder, Namespace) or issubclass(type(datum.holder), type)):
            return False
        value = datum.value
        if type(value) in (dict, tuple, bytes):
            return bool(value and _SECRET.search(datum.name))
        if type(value) is not str or len(value) < _SHORTEST or datum.name.startswith("__"):
            return False
        is_a_tokenizers = value[0] in "<["
        return value in self._variables or bool(_SECRET.search(datum.name) and not is_a_tokenizers)


def arguments(reach: Reach) -> list[str]:
    """sys.argv, without the values of options such as --api-key unless the job reads it."""
    if any(map(reach.mentions, ("argv", "parse_args", "parse_known_args"))):
        return sys.argv
    kept = list(sys.argv)
    for place, word in enumerate(sys.argv[1:], 1):
        option, equals, _ = word.partition("=")
        if not _SECRET.search(option.rpartition(".")[2]):
            continue
        if equals:
            kept[place] = f"{option}=<withheld>"
        elif option.startswith("-") and not "".join(kept[place + 1 :][:1] or "-").startswith("-"):
            kept[place + 1] = "<withheld>"
    return kept


def _is_used(datum: Datum, names: Collection[str], idle: Collection[object]) -> bool:
    if type(datum.holder) is types.FunctionType:
        return datum.holder not in idle
    is_inherited = issubclass(type(datum.holder), type) and _in_a_library(datum.holder, datum.name)
    return is_inherited or datum.name in names or datum.path in names


def _idle_methods(sent: Iterable[Any], dataset: object, reach: Reach) -> set[object]:
    """Those that nothing calls by name, and the dataset's constructors if nothing makes another."""
    lineage = type(dataset).__mro__
    makers = ("__class__", "type", *(kind.__name__ for kind in lineage[:-1]))
    codes = (it.__code__ for it in sent if type(it) is types.FunctionType)
    is_made = any(name in bytecode.uses(code).names for code in codes for name in makers)
    return {
        method
        for kind in sent
        if issubclass(type(kind), type)
        for name, value in list(vars(kind).items())
        for method in [value.__func__ if type(value) in (classmethod, staticmethod) else value]
        if type(method) is types.FunctionType
        and (
            not is_made and any(kind is it for it in lineage)
            if name == "__init__"
            else not _may_be_called(kind, name, reach)
        )
    }


def _may_be_called(kind: type, name: str, reach: Reach) -> bool:
    is_implicit = name.startswith("__") or name in _CALLED_BY_FEEDLINE
    return is_implicit or reach.mentions(name) or _in_a_library(kind, name)


def _in_a_library(kind: type, name: str) -> bool:
    bases = (it for it in kind.__mro__ if not project.is_own(baseline.home_of(it)))
    return any(name in vars(base) for base in bases)
