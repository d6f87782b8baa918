"""Batches as JAX arrays. Importing this imports JAX."""

from typing import Any

import jax
import numpy as np

from feedline._errors import Error
from feedline._trainer.placement import Placement, as_numpy


class JaxOnDevice(Placement):
    def __init__(self, target: Any) -> None:
        self._target = target

    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        values = as_numpy(array, type_name)
        if values.dtype.kind in "iu":
            _require_fit(values)
        if isinstance(self._target, jax.sharding.Sharding):
            return jax.make_array_from_process_local_data(self._target, values)  # type: ignore[no-untyped-call]
        return jax.device_put(values, self._target)


def _require_fit(values: Any) -> None:
    kept = np.iinfo(jax.dtypes.canonicalize_dtype(values.dtype))
    if kept.dtype != values.dtype and values.size:
        for value in (int(values.min()), int(values.max())):
            if not kept.min <= value <= kept.max:
                raise Error(
                    f"a batch holds the {values.dtype} value {value}, which JAX would cut to "
                    f"{kept.dtype}; turn on jax_enable_x64, or keep such values out of arrays"
                )


def choose(device: object) -> Placement:
    if isinstance(device, jax.Device | jax.sharding.Sharding):
        return JaxOnDevice(device)
    platform, colon, index = ("cpu" if device is None else str(device)).partition(":")
    try:
        return JaxOnDevice(jax.local_devices(backend=platform)[int(index) if colon else 0])
    except (RuntimeError, IndexError, ValueError) as error:
        raise ValueError(
            f'device must be a JAX device, a Sharding or a name such as "cuda:0", and JAX has no '
            f"{device!r}: {error}"
        ) from None
