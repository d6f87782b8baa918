"""What the trainer has registered with libraries, as calls that an executor makes again."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from feedline._imports import imported, when_imported

Calls = Iterator[tuple[str, tuple[Any, ...]]]  # Each a function of the module, and its arguments.
Entry = tuple[str, str, tuple[Any, ...]]


def _is_from(value: object, *packages: str) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] in packages


def _pillow(image: Any) -> Calls:
    for name, (factory, accept) in image.OPEN.copy().items():
        if not _is_from(factory, "PIL"):
            yield "register_open", (name, factory, accept)
            yield (
                "register_extensions",
                (name, [e for e, of in image.EXTENSION.copy().items() if of == name]),
            )
    for name, decoder in image.DECODERS.copy().items():
        if not _is_from(decoder, "PIL"):
            yield "register_decoder", (name, decoder)


def _collation(module: Any) -> Calls:
    for kind, function in module.default_collate_fn_map.copy().items():
        if not _is_from(function, "torch", "feedline"):
            yield "default_collate_fn_map.__setitem__", (kind, function)


def _safe_globals(module: Any) -> Calls:
    allowed = module.get_safe_globals()
    if added := sorted((each for each in allowed if not _is_from(each, "torch")), key=repr):
        yield "add_safe_globals", (added,)


_TABLE: dict[str, Callable[[Any], Calls]] = {
    "PIL.Image": _pillow,
    "torch.utils.data._utils.collate": _collation,
    "torch.serialization": _safe_globals,
}


def read() -> list[Entry]:
    return [
        (name, *call)
        for name, calls in _TABLE.items()
        if (module := imported(name))
        for call in calls(module)
    ]


def write(entries: list[Entry]) -> None:
    for module, function, arguments in entries:
        when_imported(module, functools.partial(_call, function, arguments))


def _call(function: str, arguments: tuple[Any, ...], module: Any) -> None:
    operator.attrgetter(function)(module)(*arguments)
