"""A set travels with the layout of its table, and so keeps its order."""

from typing import Any

from feedline import _set_tables

Contents = tuple[list[Any], bytes]

read = _set_tables.read


def reduce(items: set[Any] | frozenset[Any]) -> Any:
    """A set is made before its items are, since they may refer back to it."""
    if isinstance(items, frozenset):
        return freeze, (read(items),)
    return set, (), read(items), None, None, fill


def fill(target: set[Any], contents: Contents) -> None:
    set.clear(target)
    if not _set_tables.fill(target, *contents):
        set.update(target, contents[0])


def freeze(contents: Contents, kind: Any = frozenset) -> Any:
    frozen = frozenset.__new__(kind, iter(()))  # A new one, which nothing else has seen.
    return frozen if _set_tables.fill(frozen, *contents) else frozenset.__new__(kind, contents[0])
