"""Which part of each epoch this process takes. That changes as a launcher starts its ranks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from feedline import _arguments, _native
from feedline._imports import imported
from feedline._trainer.host_parts import HostParts, is_sharding

_NOT_A_MEMBER = (
    "this process is not a member of the {} that was given as shard; give each process the "
    "data-parallel one that it belongs to"
)


class Found(NamedTuple):
    shard: tuple[int, int]
    source: str  # Empty if nothing says that there are ranks.


def resolve(shard: object) -> tuple[int, int]:
    """The (rank, world_size) that the loader's `shard` argument means now."""
    if shard is None:
        return 0, 1
    if shard == "auto":
        return find().shard
    if is_sharding(shard):
        return HostParts.of(shard).rows().shard()
    if (found := _within_torch_group(shard)) is not None:
        return found
    if isinstance(shard, str) or not isinstance(shard, Sequence) or len(shard) != 2:
        raise ValueError(
            'shard must be (rank, world_size), "auto", a torch ProcessGroup or DeviceMesh, or a '
            f"JAX Sharding, got {shard!r}"
        )
    rank, size = shard
    return _arguments.whole("shard's rank", rank), _arguments.whole("shard's world_size", size)


def find() -> Found:
    """Asks only the frameworks that the trainer has imported and initialised itself."""
    if distributed := _torch_distributed():
        return Found((distributed.get_rank(), distributed.get_world_size()), "torch.distributed")
    if jax := _distributed_jax():
        return Found((jax.process_index(), jax.process_count()), "JAX")
    launch = _native.Launch.from_variables()
    return Found((launch.rank, launch.world_size), launch.source)


def frameworks_world_size() -> int:
    """C++ calls it for every loader, so unlike find() it does not start JAX's backends."""
    if distributed := _torch_distributed():
        return int(distributed.get_world_size())
    return (_jax_state().num_processes or 1) if _distributed_jax() else 1


def _within_torch_group(shard: Any) -> tuple[int, int] | None:
    """None if it is neither a process group nor a mesh."""
    if (distributed := imported("torch.distributed")) is None or not distributed.is_available():
        return None
    if isinstance(shard, distributed.ProcessGroup):
        return shard.rank(), shard.size()
    if isinstance(shard, int) and shard == distributed.GroupMember.NON_GROUP_MEMBER:
        raise ValueError(_NOT_A_MEMBER.format("process group"))
    meshes = imported("torch.distributed.device_mesh")
    if meshes is None or not isinstance(shard, meshes.DeviceMesh):
        return None
    if shard.ndim != 1:
        raise ValueError(
            f"shard must be a mesh of one dimension, and this has {shard.ndim}, with the names "
            f'{shard.mesh_dim_names!r}; pass the data-parallel one, as in mesh["dp"], or join '
            'several, as in mesh["replicate", "shard"]._flatten(), or pass a process group'
        )
    # Not the rank in the mesh's group, which torch may sort: peers share only their coordinate.
    if (coordinate := shard.get_coordinate()) is None:
        raise ValueError(_NOT_A_MEMBER.format("mesh"))
    return int(coordinate[0]), int(shard.size())


def _torch_distributed() -> Any:
    module = imported("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _distributed_jax() -> Any:
    if (jax := imported("jax")) is None:
        return None
    # JAX has the function from 0.5.1.
    is_initialized = getattr(jax.distributed, "is_initialized", lambda: _jax_state().client)
    return jax if is_initialized() else None


def _jax_state() -> Any:
    return imported("jax._src.distributed").global_state
