"""Fills and reads tensors of torch's own, whose allocator knows when reuse is safe."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline import _native
from feedline._batch.arena import Array
from feedline._batch.slot_arrays import ArrayInfo, SlotArrays
from feedline._errors import Error
from feedline._snapshot import torch_arrays
from feedline._trainer import log

Arrive = Callable[[], list[Any]]


class Piece(NamedTuple):
    """With a `lookup`, what is copied is levels, and a kernel then writes their `values`."""

    on_host: int
    size: int
    on_device: int
    lookup: _native.TableLookup | None = None
    values: int = 0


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

    def take_wait(self) -> float:
        """It also lets go of what finished copies held."""
        if (copier := self._copier) is None:
            return 0.0
        seconds, was_refused = copier.release_finished()
        if was_refused and not self._has_told_of_refusal:
            self._has_told_of_refusal = True
            log.warn(_native.PINNING_REFUSED)
        return seconds

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        """torch's own copy, which the trainer waits for."""
        with torch.inference_mode(False):
            return tensor.to(self.device)

    def hand_over(self, tensor: torch.Tensor) -> None:
        # The current stream may have changed since the tensor was allocated.
        tensor.record_stream(torch.cuda.current_stream(self.device))

    def upload(self, source: SlotArrays, infos: list[ArrayInfo]) -> Arrive | None:
        """As Placement.send(), or None if that is left to torch."""
        if source.slot is None or (copier := self._open_copier()) is None:
            return None
        tensors = [self._allocate(info) for info in infos]
        owners, pieces, host = tensors.copy(), [], source.memory.ctypes.data
        for tensor, info in zip(tensors, infos, strict=True):
            if info.lookup is not None:
                owners.append(self._allocate(info.of_levels()))
            copy = tensor if info.lookup is None else owners[-1]
            span = host + info.offset, copy.nbytes, copy.data_ptr()
            pieces.append(Piece(*span, info.lookup, tensor.data_ptr()))
        copied = copier.copy(True, source.slot, pieces, self.stream(), owners)

        def arrive() -> list[Any]:
            copied.hold_back(self.stream())
            for tensor in tensors:
                self.hand_over(tensor)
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
        self, tensors: list[tuple[torch.Tensor, ArrayInfo]], slot: _native.Slot, memory: Array
    ) -> list[_native.Event]:
        """They are contiguous, and are read as they are at this point of the current stream."""
        if (copier := self._open_copier()) is not None and copier.pin(slot):
            host = memory.ctypes.data
            pieces = [Piece(host + info.offset, it.nbytes, it.data_ptr()) for it, info in tensors]
            copied = copier.copy(False, slot, pieces, self.stream(), tensors)
            # The stream's later work may change them, as a step does the weights.
            copied.hold_back(self.stream())
            return [copied]
        for tensor, info in tensors:
            info.view(memory)[...] = torch_arrays.to_numpy(tensor)[0]
        return []

    def _allocate(self, info: ArrayInfo) -> torch.Tensor:
        dtype = np.dtype(info.code)
        shape = list(info.shape) if info.strides is None else [math.prod(info.shape)]
        # A batch staged during validation may be used for training.
        with torch.inference_mode(False):
            tensor = torch.empty(
                shape, dtype=getattr(torch, info.type_name or dtype.name), device=self.device
            )
            if info.strides is None:
                return tensor
            return tensor.as_strided(
                info.shape, [stride // dtype.itemsize for stride in info.strides]
            )

    def _open_copier(self) -> _native.Copier | None:
        if self._copier is None and self._has_module:
            try:
                self._copier = _native.Copier(self.device.index)
            except Error as error:
                self._has_module = False
                cause = str(error).removesuffix(", or leave `device` out")
                log.warn(f"torch will copy each batch while the trainer waits, since {cause}")
        return self._copier


def wait_if_pinned(tensor: torch.Tensor, device: torch.device | None) -> None:
    """A non-blocking copy on that device's current stream may still be filling the tensor."""
    if torch.cuda.is_initialized() and tensor.is_pinned():  # type: ignore[no-untyped-call]
        torch.cuda.current_stream(device).synchronize()
