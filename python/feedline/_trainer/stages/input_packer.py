"""Packs a batch for the workers. Its device arrays follow, without the trainer's waiting.

Workers get each array as it was when the batch was packed, whatever the trainer does to it next.
"""

import itertools
from typing import Any, Protocol

import numpy as np

from feedline._batch import packing
from feedline._batch.slot_arrays import ArrayInfo
from feedline._snapshot.class_table import ClassTable
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners.inputs import Input


class Download(Protocol):
    def has_happened(self) -> bool: ...

    def wait(self) -> None: ...


class InputPacker(packing.Packer):
    def __init__(self, class_table: ClassTable, place: Placement) -> None:
        super().__init__(class_table)
        self._memory = place.device_memory
        self._tensors: list[tuple[Any, ArrayInfo]] = []
        self._jax_arrays: list[tuple[_Shards, ArrayInfo]] = []

    def write(self, batch: object, target: Input) -> list[Download]:
        """`target` is whole once these have happened."""
        try:
            target.write(batch, self)
            downloads: list[Download] = [
                shards.aim(info.view(target.memory)) for shards, info in self._jax_arrays
            ]
            if self._memory is not None and self._tensors:
                downloads += self._memory.download(self._tensors, target.slot, target.memory)
            return downloads
        finally:
            self._tensors, self._jax_arrays = [], []

    def _reduce_values(self, tensor: Any) -> Any:
        from feedline._snapshot import torch_arrays
        from feedline._trainer.devices import cuda_memory

        if self._memory is None or not self._memory.holds(tensor):
            cuda_memory.wait_if_pinned(tensor, self._memory.device if self._memory else None)
            return super()._reduce_values(tensor)
        info = self._reserve("torch", tuple(tensor.shape), *torch_arrays.numpy_type(tensor.dtype))
        self._tensors.append((tensor.detach().resolve_conj().resolve_neg().contiguous(), info))
        return self._refer_to(info)

    def _reduce_jax(self, array: Any) -> Any:
        shards = _Shards(array)
        info = self._reserve("jax", shards.shape, *packing.plain_type(array.dtype))
        self._jax_arrays.append((shards, info))
        return self._refer_to(info)

    def _reserve(
        self, framework: str, shape: tuple[int, ...], dtype: np.dtype[Any], type_name: str | None
    ) -> ArrayInfo:
        return ArrayInfo(framework, type_name, shape, dtype.char, self._arena.reserve(shape, dtype))


class _Shards:
    """The part of a JAX array that is on this host, laid out as a loader would have given it.

    It keeps copies on the devices, since the step may donate the array before it has been read.
    """

    def __init__(self, array: Any) -> None:
        from feedline._snapshot import jax_arrays

        shards = {
            tuple(
                cut.indices(size)[:2] for cut, size in zip(it.index, array.shape, strict=True)
            ): it.data
            for it in array.addressable_shards
        }
        self._shards: dict[tuple[tuple[int, int], ...], Any] = {
            spans: jax_arrays.duplicate(data) for spans, data in shards.items()
        }
        self._cuts: list[dict[tuple[int, int], slice]] = []  # For each axis, where each span goes.
        for axis in range(array.ndim):
            spans = sorted({spans[axis] for spans in self._shards})
            ends = itertools.accumulate((stop - start for start, stop in spans), initial=0)
            self._cuts.append(
                dict(zip(spans, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))
            )
        self.shape = tuple(max(cut.stop for cut in cuts.values()) for cuts in self._cuts)

    def aim(self, target: Any) -> "_Shards":
        self._target = target
        for data in self._shards.values():
            data.copy_to_host_async()
        return self

    def has_happened(self) -> bool:
        return all(data.is_ready() for data in self._shards.values())

    def wait(self) -> None:
        for spans, data in self._shards.items():
            place = tuple(cuts[span] for cuts, span in zip(self._cuts, spans, strict=True))
            self._target[place] = np.asarray(data).view(self._target.dtype)
