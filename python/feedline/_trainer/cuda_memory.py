"""Fills and reads tensors of torch's own, whose allocator knows when reuse is safe."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from feedline import _native
from feedline._batch import packing
from feedline._errors import Error
from feedline._snapshot import torch_arrays
from feedline._trainer import log
from feedline._trainer.python_jobs.inputs import Input


class CudaMemory:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    def can_copy(self) -> bool:
        """Whether feedline's CUDA module serves. If not, torch copies, and it has warned once."""
        return self._copier is not None

    def stream(self) -> int:
        return int(torch.cuda.current_stream(self.device).cuda_stream)

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.device == self.device

    def allocate(self, dtype: str, shape: list[int]) -> tuple[torch.Tensor, int]:
        # A batch staged during validation may be used for training.
        with torch.inference_mode(False):
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
        return tensor, tensor.data_ptr()

    def hand_over(self, tensor: torch.Tensor) -> None:
        # The current stream may have changed since the tensor was allocated.
        tensor.record_stream(torch.cuda.current_stream(self.device))

    def upload(
        self, slot: _native.Slot | None, leaves: list[packing.Leaf]
    ) -> Callable[[], list[Any]] | None:
        """As Placement.send(), or None if that is left to torch."""
        if slot is None or (copier := self._copier_for(slot)) is None:
            return None
        tensors = [self._allocate_like(leaf) for leaf in leaves]
        pieces = [_piece(tensor, leaf) for tensor, leaf in zip(tensors, leaves, strict=True)]
        copied = copier.copy(True, slot, pieces, self.stream(), tensors)

        def arrive() -> list[Any]:
            copied.hold_back(self.stream())
            for tensor in tensors:
                self.hand_over(tensor)
            copier.release_finished()
            return tensors

        return arrive

    def download(
        self, tensors: list[tuple[torch.Tensor, packing.Leaf]], target: Input
    ) -> list[_native.Event]:
        """They are contiguous."""
        if (copier := self._copier_for(target.slot)) is not None:
            pieces = [_piece(tensor, leaf) for tensor, leaf in tensors]
            return [copier.copy(False, target.slot, pieces, self.stream(), tensors)]
        for tensor, leaf in tensors:
            packing.view(target.memory, leaf)[...] = torch_arrays.to_numpy(tensor)[0]
        return []

    def _allocate_like(self, leaf: packing.Leaf) -> torch.Tensor:
        _, type_name, shape, code, _, strides = leaf
        dtype = np.dtype(code)
        if strides is None:
            return self.allocate(type_name or dtype.name, list(shape))[0]
        flat, _ = self.allocate(type_name or dtype.name, [math.prod(shape)])
        return flat.as_strided(shape, [stride // dtype.itemsize for stride in strides])

    @functools.cached_property
    def _copier(self) -> _native.Copier | None:
        try:
            return _native.Copier(self.device.index)
        except Error as error:
            log.warn(f"torch will copy each batch while the trainer waits, since {error}")
            return None

    def _copier_for(self, slot: _native.Slot) -> _native.Copier | None:
        answer = self._copier.pin(slot) if self._copier else None
        if answer is _native.Pinning.first_refusal:
            log.warn("CUDA refused to pin shared memory, so the trainer waits for each copy")
        return self._copier if answer is _native.Pinning.pinned else None


def _piece(tensor: torch.Tensor, leaf: packing.Leaf) -> tuple[int, int, int]:
    return tensor.data_ptr(), leaf[4], tensor.nbytes
