"""Which part of each epoch this process takes."""

from collections.abc import Sequence
from typing import Any

from feedline import _arguments, _native
from feedline._imports import imported


def resolve(shard: object) -> tuple[int, int]:
    """The (rank, world_size) that the loader's `shard` argument means."""
    if shard is None:
        return 0, 1
    if shard == "auto":
        return _detect()
    if isinstance(shard, str) or not isinstance(shard, Sequence) or len(shard) != 2:
        raise ValueError(f'shard must be (rank, world_size) or "auto", got {shard!r}')
    return _arguments.whole("shard's rank", shard[0]), _arguments.whole(
        "shard's world_size", shard[1]
    )


def _detect() -> tuple[int, int]:
    """Asks only the frameworks that the trainer has imported and initialised itself."""
    distributed = imported("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    jax = imported("jax")
    if jax and _is_distributed(jax):
        return jax.process_index(), jax.process_count()
    return _native.launcher_shard()


def _is_distributed(jax: Any) -> bool:
    if hasattr(jax.distributed, "is_initialized"):  # From JAX 0.5.1.
        return bool(jax.distributed.is_initialized())
    return imported("jax._src.distributed").global_state.client is not None
