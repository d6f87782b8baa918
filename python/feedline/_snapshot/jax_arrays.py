"""JAX arrays as NumPy arrays, and back. Importing this imports JAX."""

import functools
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


def is_dense(array: jax.Array) -> bool:
    """False for random keys, which pickle as the array inside them."""
    return isinstance(array.dtype, np.dtype)


def host_device() -> Any:
    """The CPU, whatever the default device. None, which means that default, if JAX has no CPU."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def from_numpy(array: NDArray[Any]) -> jax.Array:
    placed: jax.Array = jax.device_put(array, host_device())
    return placed


def duplicate(array: jax.Array) -> jax.Array:
    """On the same device, with memory of its own. It only queues the copy."""
    twin: jax.Array = jax.device_put(array, may_alias=False) if _put_can_copy() else array.copy()
    return twin


@functools.cache
def _put_can_copy() -> bool:
    """Older JAX ignores may_alias on one device. Its copy() serves, but compiles for each shape."""
    original = from_numpy(np.zeros(1, np.float32))
    twin = jax.device_put(original, may_alias=False)
    original.delete()
    return not twin.is_deleted()


def reduce(array: jax.Array) -> Any:
    if is_dense(array) and not array.weak_type:
        return from_numpy, (np.asarray(array),)
    return array.__reduce_ex__(5)
