"""Reads the saved state of samplers and streams. It is a promise: see docs/reference.md."""

from collections.abc import Mapping
from typing import Any, NoReturn

VERSION = 1


def refuse(reason: str) -> NoReturn:
    raise ValueError(f"cannot load this loader state: {reason}")


def field(state: Any, key: str, kind: type) -> Any:
    value = state.get(key) if isinstance(state, Mapping) else None
    if type(value) is not kind or (kind is int and not 0 <= value < 2**64):  # type: ignore[operator]
        refuse(f'its "{key}" is missing or damaged; pass what state_dict() returned')
    return value


def check(state: Mapping[str, Any], order: str, **own: object) -> int:
    """Gives the epoch of a state that has this loader's kind of order and its `own` values."""
    if (version := field(state, "version", int)) != VERSION:
        refuse(
            f"it has format version {version} and this feedline reads version {VERSION}; upgrade "
            "feedline"
        )
    for key, value in {"order": order, **own}.items():
        saved = state.get(key, "indices" if key == "order" else None)
        if saved != value:
            refuse(
                f"it was saved with {key} {saved!r}, and this loader has {value!r}; make them the "
                "same, or start an epoch afresh with set_epoch()"
            )
    epoch: int = field(state, "epoch", int)
    return epoch
