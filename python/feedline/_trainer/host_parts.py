"""Which part of a global array each process holds under a JAX sharding. It never imports JAX."""

import collections
from typing import Any, NamedTuple

from feedline._imports import imported

_Piece = tuple[int, ...]  # Where one device's part begins, on each axis.

_UNEVEN = (
    "under this sharding, processes {}, so no equal split of the samples suits it; arrange the "
    "mesh so that each process's devices form a block of one shape"
)


class HostParts(NamedTuple):
    pieces: dict[int, frozenset[_Piece]]  # Those of each process.
    own: int

    @classmethod
    def of(cls, sharding: Any) -> "HostParts":
        if not sharding.addressable_devices:
            raise ValueError(
                "this process has no device in the sharding, so it holds no rows; make the loader "
                "only in processes that have one"
            )
        own = next(iter(sharding.addressable_devices)).process_index
        if sharding.is_fully_addressable:
            return cls({own: frozenset({(0,)})}, own)
        if (axes := _count_axes(sharding)) is None:
            raise ValueError(f"shard cannot be read from {sharding!r}; pass a jax.NamedSharding")
        # Every way to split an axis divides the number of devices.
        indices = sharding.devices_indices_map((len(sharding.device_set),) * axes)
        pieces = collections.defaultdict(set)
        for device, index in indices.items():
            pieces[device.process_index].add(tuple(part.start or 0 for part in index))
        return cls({process: frozenset(held) for process, held in pieces.items()}, own)

    def rows(self) -> "HostParts":
        """Without the axes after the first. Raises unless processes share the rows evenly."""
        rows = {process: frozenset(it[:1] for it in held) for process, held in self.pieces.items()}
        shares = set(rows.values())
        if sum(map(len, shares)) != len(frozenset().union(*shares)):
            raise ValueError(_UNEVEN.format("hold rows that overlap only in part"))
        if len(set(map(len, shares))) > 1:
            raise ValueError(_UNEVEN.format("hold unequal shares of the rows"))
        return HostParts(rows, self.own)

    def peers(self) -> list[frozenset[int]]:
        """The processes that hold each distinct part, in the order of the parts."""
        holders = collections.defaultdict(set)
        for process, held in self.pieces.items():
            holders[held].add(process)
        return [frozenset(holders[held]) for held in sorted(holders, key=sorted)]

    def shard(self) -> tuple[int, int]:
        """The (rank, world_size) in which peers count as one."""
        peers = self.peers()
        return next(rank for rank, each in enumerate(peers) if self.own in each), len(peers)


def is_sharding(value: object) -> bool:
    return (jax := imported("jax")) is not None and isinstance(value, jax.sharding.Sharding)


def across_hosts(device: Any) -> HostParts | None:
    """None unless `device` is a sharding that can be read, over this process and others."""
    if not is_sharding(device) or device.is_fully_addressable or not device.addressable_devices:
        return None
    return HostParts.of(device) if _count_axes(device) else None


def _count_axes(sharding: Any) -> int | None:
    """A NamedSharding has a spec, and older JAX's PositionalSharding a shape."""
    axes = getattr(sharding, "spec", getattr(sharding, "shape", None))
    return None if axes is None else max(len(axes), 1)
