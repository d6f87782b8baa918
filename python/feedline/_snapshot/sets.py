"""A set travels with the layout of its table, and so keeps its order."""

from typing import Any


def reduce(items: set[Any] | frozenset[Any]) -> Any:
    return items.__reduce_ex__(5)
