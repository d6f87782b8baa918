"""What a function's code says about the names that it may use."""

import contextlib
import dis
import functools
import importlib.util
import re
import types
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

_LOAD_GLOBAL, _IMPORT_NAME = dis.opmap["LOAD_GLOBAL"], dis.opmap["IMPORT_NAME"]
_CACHE, _IS_OP, _LOAD_CONST = (dis.opmap[name] for name in ("CACHE", "IS_OP", "LOAD_CONST"))
_LOADS_NAME = {dis.opmap.get(name) for name in ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")}
# From Python 3.12 LOAD_ATTR also loads methods, and its argument holds a flag.
_HAS_OWN_METHOD_LOAD = dis.opmap.get("LOAD_METHOD", 256) < 256
_ATTRIBUTE_SHIFTS = (
    {dis.opmap["LOAD_ATTR"]: 0, dis.opmap["LOAD_METHOD"]: 0}
    if _HAS_OWN_METHOD_LOAD
    else {dis.opmap["LOAD_ATTR"]: 1}
) | {dis.opmap["STORE_ATTR"]: 0}


# Libraries' functions, as in pandas and numexpr, that read their caller's variables by name.
_EVALUATORS = frozenset({"eval", "evaluate", "query"})
_LOADS = {code for name, code in dis.opmap.items() if name.startswith("LOAD_")}


class Chain(NamedTuple):
    names: tuple[str, ...]  # A global, and the attributes that are taken of it in turn.
    may_be_indexed: bool
    is_identified: bool = False  # By `is`.


class Uses(NamedTuple):
    chains: tuple[Chain, ...]
    names: frozenset[str]  # Of globals, attributes and keyword arguments.
    imports: tuple[str, ...]  # As written, with each member as if it were a submodule.
    identified: frozenset[str]  # Constants that it compares by `is`.


@functools.lru_cache(1 << 15)
def uses(code: types.CodeType) -> Uses:
    """The functions and classes that it defines are included."""
    chains, names, imports = list(_chains(code)), set(code.co_names), list(_imports(code))
    identified = set(_identified(code))
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            inner = uses(constant)
            chains += inner.chains
            names |= inner.names
            imports += inner.imports
            identified |= inner.identified
        elif type(constant) is tuple:
            names.update(item for item in constant if type(item) is str)
        elif type(constant) is str and not _EVALUATORS.isdisjoint(code.co_names):
            words = r"@(\w+)" if "evaluate" not in code.co_names else r"\w+"
            chains += [Chain((word,), False) for word in re.findall(words, constant)]
    return Uses(
        tuple(dict.fromkeys(chains)), frozenset(names), tuple(imports), frozenset(identified)
    )


def names_in(code: types.CodeType) -> Iterator[str]:
    """Its globals and attributes, and then those of the functions and classes that it defines."""
    codes = [code]
    for each in codes:
        codes += (inner for inner in each.co_consts if type(inner) is types.CodeType)
        yield from each.co_names


def of_annotation(annotation: Any) -> Iterator[Chain]:
    """For the parts that are text, which libraries evaluate among the module's variables."""
    kind = type(annotation)
    if kind is str or kind is typing.ForwardRef:
        yield from _of_expression(annotation if kind is str else annotation.__forward_arg__)
    elif kind.__module__ in ("types", "typing") and typing.get_origin(annotation) not in _OPAQUE:
        for argument in getattr(annotation, "__args__", ()):
            yield from of_annotation(argument)


_OPAQUE = None, typing.Literal


@functools.lru_cache(1 << 15)
def _of_expression(text: str) -> tuple[Chain, ...]:
    try:
        return tuple(_chains(compile(text, "<annotation>", "eval", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return ()


def imports(code: types.CodeType, package: str | None) -> Iterator[str]:
    """The full names of what its import statements may import, and of their parents."""
    for name in uses(code).imports:
        with contextlib.suppress(ImportError):
            parts = importlib.util.resolve_name(name, package).split(".")
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def _chains(code: types.CodeType) -> Iterator[Chain]:
    """dis takes fifty times as long."""
    chain: list[str] = []
    high, words = 0, code.co_code
    for operation, low in zip(words[::2], words[1::2], strict=True):
        if operation == _CACHE:
            continue
        argument, high = high | low, 0
        if operation == dis.EXTENDED_ARG:
            high = argument << 8
        elif chain and operation in _ATTRIBUTE_SHIFTS:
            chain.append(code.co_names[argument >> _ATTRIBUTE_SHIFTS[operation]])
        else:
            if chain:
                yield Chain(tuple(chain), operation in _LOADS, operation == _IS_OP)
            if operation == _LOAD_GLOBAL:
                chain = [code.co_names[argument >> 1]]
            else:
                chain = [code.co_names[argument]] if operation in _LOADS_NAME else []


def _identified(code: types.CodeType) -> Iterator[str]:
    words = code.co_code
    operations = words[::2]
    for found in re.finditer(re.escape(bytes([_LOAD_CONST, _IS_OP])), operations):
        place = found.start()
        high = words[2 * place - 1] if place and operations[place - 1] == dis.EXTENDED_ARG else 0
        if type(constant := code.co_consts[high << 8 | words[2 * place + 1]]) is str:
            yield constant


def _imports(code: types.CodeType) -> Iterator[str]:
    if _IMPORT_NAME not in code.co_code[::2]:
        return
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[place - 2].argval, steps[place - 1].argval
            yield (module := "." * level + step.argval)
            yield from (module + "." * bool(step.argval) + member for member in members or ())
