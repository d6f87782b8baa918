"""The arguments that say what to load, checked against each other."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from feedline import _source_base
from feedline._mix.lengths import Lengths
from feedline._mix.mix import is_mix


@dataclasses.dataclass(frozen=True)
class DatasetSpec:
    dataset: Any
    batch_size: int | None
    shuffle: bool
    seed: int
    drop_last: bool
    sampler: Iterable[Any] | None
    batch_sampler: Any
    collate_fn: Callable[[Any], Any] | None
    worker_init_fn: Callable[[int], object] | None
    shard: tuple[int, int] | None
    on_error: str
    native: bool
    lengths: Lengths | None = None
    # The shard is a group's or a sharding's. Beside a sampler, it says which ranks draw alike.
    has_peers: bool = False

    def __post_init__(self) -> None:
        given = {
            "shuffle": self.shuffle,
            "shard": self.shard is not None and not self.has_peers,
            "sampler": self.sampler is not None,
            "batch_sampler": self.batch_sampler is not None,
            "batch_size": self.batch_size != 1,
            "drop_last": self.drop_last,
            "lengths": self.lengths is not None,
        }

        def refuse(owner: str, reason: str, *names: str) -> None:
            for name in names:
                if given[name]:
                    raise ValueError(
                        f"{name} cannot be given with {owner}, {reason}; leave {name} out"
                    )

        if self.is_stream:
            refuse(
                "an iterable dataset",
                "which orders itself",
                "shuffle",
                "sampler",
                "batch_sampler",
                "lengths",
            )
        for name in ("batch_sampler", "sampler"):
            if given[name]:
                _require_iterable(name, getattr(self, name))
                refuse(
                    f"a {name}", "which decides this rank's order", "shuffle", "shard", "lengths"
                )
        if given["batch_sampler"]:
            refuse(
                "a batch_sampler", "which forms the batches", "sampler", "batch_size", "drop_last"
            )

    @functools.cached_property
    def is_stream(self) -> bool:
        kind = type(self.dataset)
        if not issubclass(kind, str | bytes | os.PathLike | type):
            if _source_base.is_stream_class(kind):
                return True
            has_keys = hasattr(kind, "__len__") or self.user_order is not None
            if has_keys and (hasattr(kind, "__getitem__") or hasattr(kind, "__getitems__")):
                return False
            if hasattr(kind, "__iter__"):
                return True
        raise TypeError(
            "dataset must be one of feedline.sources, an object with __getitem__ and __len__, or "
            f"one with __iter__, got {kind.__module__}.{kind.__qualname__}"
        )

    @property
    def user_order(self) -> Any:
        """The batch sampler or the sampler, or None."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    @functools.cached_property
    def is_mixed(self) -> bool:
        """Whether the loader draws from a mixture's parts itself."""
        return is_mix(self.dataset) and self.user_order is None

    @property
    def keyed_dataset(self) -> Any:
        """What the order's keys are of."""
        return self.dataset._parts if self.is_mixed else self.dataset

    @property
    def replaces_within_batch(self) -> bool:
        """Any other sample might be too long for it."""
        return self.lengths is not None and self.on_error == "replace"

    @functools.cached_property
    def seeded_source(self) -> _source_base.BatchSource | None:
        """The dataset, if it is a source whose samples' draws follow from their places alone."""
        is_own_order = self.user_order is None and self.worker_init_fn is None
        is_by_place = is_own_order and not self.replaces_within_batch
        return _source_base.plain(self.keyed_dataset) if is_by_place else None

    @property
    def stored_blocks(self) -> Any:
        return _source_base.blocks_of(self.dataset)

    def set_epoch(self, epoch: int) -> None:
        parts = (self.keyed_dataset, self.user_order, getattr(self.batch_sampler, "sampler", None))
        _source_base.tell_epoch(parts, epoch)


def _require_iterable(name: str, value: Any) -> None:
    if not isinstance(value, Iterable) and not hasattr(type(value), "__getitem__"):
        raise TypeError(f"{name} must be iterable, got {value!r}")
