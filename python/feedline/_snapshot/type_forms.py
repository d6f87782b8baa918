"""Type variables and aliases by value. They pickle as names, which executors would not find."""

import functools
import sys
import typing
from typing import Any

_ALIAS: Any = getattr(typing, "TypeAliasType", None)  # From Python 3.12.
_INFERRED = ("infer_variance",) if sys.version_info >= (3, 12) else ()
_DEFAULT = ("default",) if sys.version_info >= (3, 13) else ()
_OPTIONS: dict[Any, tuple[str, ...]] = {
    typing.TypeVar: ("bound", "covariant", "contravariant", *_INFERRED, *_DEFAULT),
    typing.ParamSpec: (*_INFERRED, *_DEFAULT),
    typing.TypeVarTuple: (*(_INFERRED if sys.version_info >= (3, 15) else ()), *_DEFAULT),
}
KINDS = (*_OPTIONS, _ALIAS)


def reduce(form: Any) -> Any:
    kind: Any = type(form)
    name = form.__name__
    if kind is not _ALIAS:
        make = functools.partial(kind, **{it: getattr(form, f"__{it}__") for it in _OPTIONS[kind]})
        return make, (name, *getattr(form, "__constraints__", ()))
    if form.__type_params__ or not name.isidentifier():
        return _generic_alias, (name, form.__module__, form.__value__, form.__type_params__)
    held: list[object] = []  # Filled afterwards, since the value may hold the alias itself.
    return _alias, (name, form.__module__, held), (held, form.__value__), None, None, _fill


def _generic_alias(name: str, module: str, value: object, variables: object) -> object:
    """An alias takes its module from the code that makes it."""
    make = functools.partial(_ALIAS, name, value, type_params=variables)
    return eval("make()", {"__name__": module, "make": make})


def _alias(name: str, module: str, held: list[object]) -> object:
    """Only the statement makes one whose value is looked up later."""
    variables = {"__name__": module, f"{name}_value": held}
    exec(f"type {name} = {name}_value[0]", variables)
    return variables[name]


def _fill(_: object, state: tuple[list[object], object]) -> None:
    state[0].append(state[1])
