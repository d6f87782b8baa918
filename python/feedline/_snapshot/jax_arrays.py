"""JAX arrays as NumPy arrays, and back. Importing this imports JAX."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


def is_dense(array: jax.Array) -> bool:
    """False for random keys, which pickle as the array inside them."""
    return isinstance(array.dtype, np.dtype)


def from_numpy(array: NDArray[Any]) -> jax.Array:
    """On the CPU, whatever the default device."""
    placed: jax.Array = jax.device_put(array, jax.local_devices(backend="cpu")[0])
    return placed


def reduce(array: jax.Array) -> Any:
    if is_dense(array) and not array.weak_type:
        return from_numpy, (np.asarray(array),)
    return array.__reduce_ex__(5)
