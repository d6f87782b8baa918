"""What a trainer asks for of a map-style dataset."""

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


def brief(key: object) -> str:
    return _brief.repr(key)


class BatchRequest(NamedTuple):
    position: int  # In its epoch.
    keys: list[Any]
    # The groups of keys from which, in turn, to replace a failed one. With None, any index may.
    replacements: list[list[Any]] | None = None
    # What _native.sample_seeds() needs, if each sample's draws follow from its place in the epoch.
    seeds: tuple[int, int, int] | None = None
    plan: Any = None  # Under the block order, the fields of a _records.blocks.Plan.


class KeyedTask(NamedTuple):
    """With no requests, it asks which seeds worker_init_fn has fixed."""

    epoch: int
    requests: list[BatchRequest]
    fixed_seeds: Mapping[str, int] | None = None  # That answer, to use in place of a maker's own.

    def __reduce__(self) -> tuple[Any, ...]:
        """Each batch pays for this, and plain tuples pickle several times as fast."""
        return _rebuild, (self.epoch, list(map(tuple, self.requests)), self.fixed_seeds)


def _rebuild(epoch: int, requests: list[Any], fixed_seeds: Mapping[str, int] | None) -> KeyedTask:
    return KeyedTask(epoch, list(map(BatchRequest._make, requests)), fixed_seeds)
