"""For code that goes by an object's identity, which a copy does not have."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any

# argparse's parsers hold it, and tell it by `is`.
SUPPRESS = "==SUPPRESS=="


def is_the_one(text: str) -> bool:
    """Whether it is the very string that code with an equal constant has."""
    if text == SUPPRESS:
        return text is getattr(sys.modules.get("argparse"), "SUPPRESS", None)
    return sys.intern(text) is text


def the_one(encoded: bytes) -> Any:
    """In an executor."""
    text = encoded.decode()
    return importlib.import_module("argparse").SUPPRESS if text == SUPPRESS else sys.intern(text)


def owners(table: Iterable[object], memo: Mapping[int, tuple[int, object]]) -> list[Any]:
    """The ids among its keys whose objects a pickler has sent, each with its object."""
    return [(key, memo[key][1]) for key in list(table) if type(key) is int and key in memo]


def rekey(table: dict[Any, Any], owned: list[tuple[int, object]]) -> None:
    """In an executor. Each id gives way to that of its object's copy."""
    new = {key: id(owner) for key, owner in owned}
    items = [(new.get(key, key), it) for key, it in table.items()]
    table.clear()
    table.update(items)
