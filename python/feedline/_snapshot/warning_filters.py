"""Warning filters, with their categories by name, so that loading them imports no library."""

import sys
from typing import Any

Name = tuple[str, str]


class _ByName(type):
    """A category whose module has not been imported, or that the script has defined."""

    def __subclasscheck__(cls, category: type) -> bool:
        return _name(cls) in map(_name, category.__mro__)


def _name(category: type) -> Name:
    return category.__module__, category.__qualname__


def read(warnings: Any) -> list[tuple[Any, ...]]:
    return [
        (action, message, _name(category), module, line)
        for action, message, categories, module, line in list(warnings.filters)
        for category in (categories if isinstance(categories, tuple) else [categories])
    ]


def write(warnings: Any, rules: list[tuple[Any, ...]]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(
        (action, message, _category(*name), module, line)
        for action, message, name, module, line in rules
    )


def _category(module: str, name: str) -> type:
    if module == "builtins" and name in vars(sys.modules[module]):
        category: type = getattr(sys.modules[module], name)
        return category
    return _ByName(name, (Warning,), {"__module__": module, "__qualname__": name})
