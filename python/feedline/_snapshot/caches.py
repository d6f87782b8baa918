"""What functools.lru_cache remembers. Programs keep their settings and singletons there."""

import functools
import gc
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

KIND = type(functools.cache(len))


class Entry(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any


def entries(cached: Any) -> list[Entry]:
    if not cached.cache_info().currsize:
        return []
    own = vars(cached)
    table = next(
        it for it in reversed(gc.get_referents(cached)) if type(it) is dict and it is not own
    )
    is_typed = "cache_parameters" in own and cached.cache_parameters()["typed"]
    calls = [_call_of(key, is_typed) for key in list(table)]
    return [Entry(*call, cached(*call[0], **call[1])) for call in calls]


def _call_of(key: Any, is_typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A key is the arguments, then a mark and the keywords with their values, then the types."""
    if type(key) is not tuple:
        return (key,), {}
    mark = next((place for place, item in enumerate(key) if item is _KEYWORD_MARK), None)
    if mark is None:
        return key[: len(key) // 2] if is_typed else key, {}
    count = (len(key) - 1 - 2 * mark) // 3 if is_typed else (len(key) - 1 - mark) // 2
    pairs = key[mark + 1 : mark + 1 + 2 * count]
    return key[:mark], dict(zip(pairs[::2], pairs[1::2], strict=True))


_KEYWORD_MARK = next(it for it in gc.get_referents(functools.cache(len)) if type(it) is object)


def wrap(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def prime(cached: Any, known: Iterable[Entry]) -> None:
    """The only way in is a call, so for a moment the function only returns what is known."""
    function = cached.__wrapped__
    code = function.__code__
    result = types.SimpleNamespace()
    stub = (lambda *_, **__: "result".value).__code__  # type: ignore[attr-defined]
    constants = tuple(result if item == "result" else item for item in stub.co_consts)
    cached.cache_clear()
    function.__code__ = stub.replace(co_consts=constants, co_freevars=code.co_freevars)
    try:
        for arguments, keywords, result.value in known:
            cached(*arguments, **keywords)
    finally:
        function.__code__ = code


def can_prime(cached: Any) -> bool:
    return type(vars(cached).get("__wrapped__")) is types.FunctionType
