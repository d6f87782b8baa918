"""JAX arrays as NumPy arrays, and back. Importing this imports JAX."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


def is_dense(array: jax.Array) -> bool:
    """False for random keys, which pickle as the array inside them."""
    return isinstance(array.dtype, np.dtype)


def host_device() -> jax.Device:
    """The CPU, whatever the default device. Where JAX_PLATFORMS leaves the CPU out, the default."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        default = jax.config.jax_default_device  # type: ignore[attr-defined]
        return default if isinstance(default, jax.Device) else jax.local_devices()[0]


def from_numpy(array: NDArray[Any]) -> jax.Array:
    placed: jax.Array = jax.device_put(array, host_device())
    return placed


def reduce(array: jax.Array) -> Any:
    if is_dense(array) and not array.weak_type:
        return from_numpy, (np.asarray(array),)
    return array.__reduce_ex__(5)
