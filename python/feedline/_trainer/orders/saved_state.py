"""Reads the saved state of the orders that Python has. It is a promise: see docs/reference.md."""

import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from feedline._mix.mix import MOST_SAMPLES

VERSION = 1
_MOST_RANKS = 1 << 20


def refuse(reason: str) -> NoReturn:
    raise ValueError(f"cannot load this loader state: {reason}")


def refuse_field(key: str) -> NoReturn:
    refuse(f'its "{key}" is missing or damaged; pass what state_dict() returned')


def field(state: Any, key: str, kind: type) -> Any:
    value = state.get(key) if isinstance(state, Mapping) else None
    if type(value) is not kind or (kind is int and not 0 <= value < 2**64):  # type: ignore[operator]
        refuse_field(key)
    return value


def count(state: Any, key: str) -> int:
    """Of samples."""
    value: int = field(state, key, int)
    return value if value <= MOST_SAMPLES else refuse_field(key)


def weight(state: Mapping[str, Any]) -> float:
    """JSON need not keep 1.0 apart from 1."""
    value = state.get("weight")
    is_weight = isinstance(value, int | float) and 0 <= value <= sys.float_info.max
    return float(value) if is_weight else refuse_field("weight")  # type: ignore[arg-type]


def legs(state: Any, key: str, width: int) -> list[list[Any]]:
    """A list whose entries begin with a number of ranks and what those took."""
    entries: list[list[Any]] = field(state, key, list)
    for entry in entries:
        match entry:
            case [int(ranks), int(taken), *_] if (
                len(entry) == width and 0 < ranks <= _MOST_RANKS and taken > 0
            ):
                pass
            case _:
                refuse_field(key)
    return entries


def check(state: Mapping[str, Any], order: str, **own: object) -> int:
    """Gives the epoch of a state that has this loader's kind of order and its `own` values."""
    if (version := field(state, "version", int)) != VERSION:
        refuse(
            f"it has format version {version} and this feedline reads version {VERSION}; upgrade "
            "feedline"
        )
    _require_same("order", state.get("order", "indices"), order)
    for key, value in own.items():
        _require_same(key, state.get(key), value)
    epoch: int = field(state, "epoch", int)
    return epoch


def check_blocks(state: Mapping[str, Any], digest: str, shuffle_bytes: int | None) -> None:
    """For a place in the midst of a block order. Unshuffled, that has no use for a window."""
    if shuffle_bytes is not None:
        _require_same("shuffle_bytes", state.get("shuffle_bytes"), shuffle_bytes)
    if field(state, "files", str) != digest:
        refuse(
            "it was saved with files of other counts or sizes, or in another order; use the "
            "same files, or start an epoch afresh with set_epoch()"
        )


def write_rows(digest: str | None) -> dict[str, str]:
    return {} if digest is None else {"rows": digest}


def check_rows(state: Mapping[str, Any], digest: str | None, name: str) -> None:
    """For a place in the midst of a pass over a Pack."""
    if digest is not None and state.get("rows", digest) != digest:
        refuse(
            f"it was saved when {name} was packed into other rows; give Pack the same examples in "
            "the same order, and the same length"
        )


def _require_same(key: str, saved: object, own: object) -> None:
    if saved != own:
        refuse(
            f"it was saved with {key} {saved!r}, and this loader has {own!r}; make them the "
            "same, or start an epoch afresh with set_epoch()"
        )
