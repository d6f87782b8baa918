"""Fills and reads tensors of torch's own, whose allocator knows when reuse is safe."""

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

Arrive = Callable[[], list[Any]]


class CudaMemory:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._copier: _native.Copier | None = None  # Its slots are pinned for as long as it lasts.
        self._has_module = True  # Until it is found otherwise.
        self._has_told_of_refusal = False

    def can_copy(self) -> bool:
        """Whether feedline's CUDA module serves. If not, torch copies."""
        return self._open_copier() is not None

    def release(self) -> None:
        """Waits for the copies and unpins every slot. A later copy pins its slot again."""
        self._copier = None

    def stream(self) -> int:
        return int(torch.cuda.current_stream(self.device).cuda_stream)

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.device == self.device

    def allocate(self, dtype: str, shape: list[int]) -> tuple[torch.Tensor, int]:
        # A batch staged during validation may be used for training.
        with torch.inference_mode(False):
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
        return tensor, tensor.data_ptr()

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        """torch's own copy, which the trainer waits for."""
        with torch.inference_mode(False):
            return tensor.to(self.device)

    def hand_over(self, tensor: torch.Tensor) -> None:
        # The current stream may have changed since the tensor was allocated.
        tensor.record_stream(torch.cuda.current_stream(self.device))

    def upload(self, slot: _native.Slot | None, leaves: list[packing.Leaf]) -> Arrive | None:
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
            if (current := self._copier) is not None:
                current.release_finished()
            return tensors

        return arrive

    def keep(self, tensors: list[torch.Tensor]) -> Arrive:
        """As Placement.send(), for tensors that move() has just given."""
        made_on = self.stream()

        def arrive() -> list[Any]:
            if self.stream() != made_on:
                for tensor in tensors:
                    self.hand_over(tensor)
            return tensors

        return arrive

    def download(
        self, tensors: list[tuple[torch.Tensor, packing.Leaf]], target: Input
    ) -> list[_native.Event]:
        """They are contiguous, and are read as they are at this point of the current stream."""
        if (copier := self._copier_for(target.slot)) is not None:
            pieces = [_piece(tensor, leaf) for tensor, leaf in tensors]
            copied = copier.copy(False, target.slot, pieces, self.stream(), tensors)
            # The stream's later work may change them, as a step does the weights.
            copied.hold_back(self.stream())
            return [copied]
        for tensor, leaf in tensors:
            packing.view(target.memory, leaf)[...] = torch_arrays.to_numpy(tensor)[0]
        return []

    def _allocate_like(self, leaf: packing.Leaf) -> torch.Tensor:
        _, type_name, shape, code, _, strides = leaf
        dtype = np.dtype(code)
        if strides is None:
            return self.allocate(type_name or dtype.name, list(shape))[0]
        flat, _ = self.allocate(type_name or dtype.name, [math.prod(shape)])
        with torch.inference_mode(False):
            return flat.as_strided(shape, [stride // dtype.itemsize for stride in strides])

    def _open_copier(self) -> _native.Copier | None:
        if self._copier is None and self._has_module:
            try:
                self._copier = _native.Copier(self.device.index)
            except Error as error:
                self._has_module = False
                cause = str(error).removesuffix(", or leave `device` out")
                log.warn(f"torch will copy each batch while the trainer waits, since {cause}")
        return self._copier

    def _copier_for(self, slot: _native.Slot) -> _native.Copier | None:
        if (copier := self._open_copier()) is None:
            return None
        answer = copier.pin(slot)
        if answer is _native.Pinning.first_refusal and not self._has_told_of_refusal:
            self._has_told_of_refusal = True
            log.warn("CUDA refused to pin shared memory, so the trainer waits for each copy")
        return copier if answer is _native.Pinning.pinned else None


def wait_if_pinned(tensor: torch.Tensor, device: torch.device | None) -> None:
    """A non-blocking copy on that device's current stream may still be filling the tensor."""
    if torch.cuda.is_initialized() and tensor.is_pinned():  # type: ignore[no-untyped-call]
        torch.cuda.current_stream(device).synchronize()


def _piece(tensor: torch.Tensor, leaf: packing.Leaf) -> tuple[int, int, int]:
    return tensor.data_ptr(), leaf[4], tensor.nbytes
