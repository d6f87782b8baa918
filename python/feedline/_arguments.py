"""Checks the types of users' arguments. Values are checked in C++, for both interfaces."""

import numbers as _numbers
import operator
from collections.abc import Collection
from typing import Any

import numpy as np

INT64 = range(-(2**63), 2**63)
UINT64 = range(2**64)


def whole(name: str, value: Any, allowed: range = INT64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if number not in allowed:
        raise ValueError(f"{name} must be from {allowed.start} to {allowed.stop - 1}, got {number}")
    return number


def whole_or_none(name: str, value: Any) -> int | None:
    return None if value is None else whole(name, value)


def seconds_or_none(name: str, value: Any) -> float | None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, _numbers.Real)):
        raise TypeError(f"{name} must be a number of seconds, got {value!r}")
    return None if value is None else float(value)


def real(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, _numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not least <= (number := float(value)) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, got {value!r}")
    return number


def function_or_none(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, got {value!r}")
    return value


def flag(name: str, value: Any) -> bool:
    if value not in (None, False, True):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")
    return value


def numbers(name: str, value: Any) -> list[float]:
    """One number or a sequence of them, as a list; None gives an empty one."""
    if value is None:
        return []
    items = np.asarray(value, dtype=object).ravel()
    if not all(hasattr(item, "__float__") for item in items):
        raise TypeError(f"{name} must be a number or a sequence of numbers, got {value!r}")
    return [float(item) for item in items]


def text_or_none(name: str, value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{name} must be a string or None, got {value!r}")
    return value
