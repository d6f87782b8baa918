"""Batches as JAX arrays. Importing this imports JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from feedline._batch.host_arrays import as_numpy
from feedline._batch.slot_arrays import ArrayInfo, SlotArrays
from feedline._errors import Error
from feedline._snapshot import jax_arrays
from feedline._trainer.devices.placement import Placement


class JaxOnDevice(Placement):
    is_sent = True

    def __init__(self, requested: object, row_shares: int | None = None) -> None:
        self._requested = requested
        self._row_shares = row_shares

    def for_whole_rows(self, shares: int) -> Placement:
        return JaxOnDevice(self._requested, shares)

    def target(self) -> str:
        return str(self._target)

    @functools.cached_property
    def _target(self) -> Any:
        """To look a name up starts JAX's backends, which jax.distributed.initialize() precedes."""
        if isinstance(self._requested, jax.Device | jax.sharding.Sharding):
            return self._requested
        if self._requested is None:
            return jax_arrays.host_device()
        platform, colon, index = str(self._requested).partition(":")
        try:
            return jax.local_devices(backend=platform)[int(index) if colon else 0]
        except (RuntimeError, IndexError, ValueError) as error:
            raise ValueError(
                'device must be a JAX device, a Sharding or a name such as "cuda:0", and JAX has '
                f"no {self._requested!r}: {error}"
            ) from None

    @property
    def looks_up(self) -> bool:
        devices = getattr(self._target, "device_set", [self._target or jax.devices()[0]])
        return all(device.platform != "cpu" for device in devices)

    def send(self, source: SlotArrays, infos: list[ArrayInfo]) -> Callable[[], list[Any]]:
        arrays = super().send(source, [it.of_levels() if it.lookup else it for it in infos])()
        return [
            _look_up(array, info.of_levels().view(source.memory), info) if info.lookup else array
            for array, info in zip(arrays, infos, strict=True)
        ].copy

    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        values = as_numpy(array, type_name)
        if values.dtype.kind in "iu":
            _require_fit(values)
        if isinstance(self._target, jax.sharding.Sharding):
            return _spread(values, self._target, self._row_shares)
        return jax.device_put(values, self._target)


def _look_up(levels: Any, on_host: Any, info: ArrayInfo) -> Any:
    """Device by device, since another host may have other tables, or none."""
    bits = np.frombuffer(info.lookup.table, np.uint32).reshape(3, -1)
    table = as_numpy(
        bits.astype(f"u{np.dtype(info.code).itemsize}").view(info.code), info.type_name
    )
    axis = list(zip(on_host.shape, on_host.strides, strict=True)).index(
        (3, info.lookup.channel_stride)
    )
    parts = [_gather(it.data, table[it.index[axis]], axis) for it in levels.addressable_shards]
    return jax.make_array_from_single_device_arrays(levels.shape, levels.sharding, parts)


@functools.partial(jax.jit, static_argnums=2)
def _gather(levels: Any, table: Any, axis: int) -> Any:
    return table[jax.lax.broadcasted_iota("int32", levels.shape, axis), levels.astype("int32")]


def _spread(values: Any, sharding: jax.sharding.Sharding, row_shares: int | None) -> Any:
    """One Sharding serves all of a batch's arrays, so each uses as many axes of it as it has."""
    if isinstance(sharding, jax.NamedSharding) and len(sharding.spec) > values.ndim:
        if not values.ndim and not sharding.is_fully_addressable:
            raise Error("an array with no axes cannot be split among hosts; give it a batch axis")
        spec = jax.sharding.PartitionSpec(*tuple(sharding.spec)[: values.ndim])  # type: ignore[no-untyped-call]
        sharding = jax.NamedSharding(sharding.mesh, spec, memory_kind=sharding.memory_kind)
    # Left to infer the shape, JAX takes the values for this process's part on every axis.
    shape = None
    if row_shares is not None and values.ndim:
        shape = (row_shares * len(values), *values.shape[1:])
    try:
        return jax.make_array_from_process_local_data(sharding, values, shape)  # type: ignore[no-untyped-call]
    except ValueError as error:
        error.add_note(
            f"While placing an array of shape {values.shape}. Each must divide among the devices: "
            "choose batch_size to suit, and pass drop_last=True."
        )
        raise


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
    return JaxOnDevice(device)
