"""Batches as torch tensors. Importing this imports torch."""

from collections.abc import Callable
from typing import Any

import torch

from feedline._batch.slot_arrays import ArrayInfo, SlotArrays
from feedline._errors import Error
from feedline._snapshot import torch_arrays
from feedline._trainer.devices.cuda_memory import CudaMemory
from feedline._trainer.devices.placement import Placement


class TorchOnHost(Placement):
    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        return torch_arrays.from_numpy(array, type_name)


class TorchOnCuda(TorchOnHost):
    is_sent = True

    def __init__(self, requested: torch.device) -> None:
        self._requested = requested
        self._memory: CudaMemory | None = None

    def target(self) -> torch.device:
        device = self._resolve()
        self._memory = self._memory or CudaMemory(device)
        return device

    @property
    def device_memory(self) -> CudaMemory:
        self._memory = self._memory or CudaMemory(self._resolve())
        return self._memory

    def _resolve(self) -> torch.device:
        if not torch.cuda.is_available():
            raise Error(
                f'device="{self._requested}" needs a usable GPU, and torch finds none; check '
                "nvidia-smi, CUDA_VISIBLE_DEVICES and that torch is a CUDA build, or leave "
                "`device` out"
            )
        index = self._requested.index
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)

    @property
    def looks_up(self) -> bool:
        return self.device_memory.can_copy()

    def take_wait(self) -> float:
        return 0.0 if self._memory is None else self._memory.take_wait()

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, torch.cuda.OutOfMemoryError)

    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        return self.move(super().convert(framework, array, type_name))

    def send(self, source: SlotArrays, infos: list[ArrayInfo]) -> Callable[[], list[Any]]:
        memory = self.device_memory
        return memory.upload(source, infos) or memory.keep(super().send(source, infos)())

    def move(self, tensor: Any) -> Any:
        return self.device_memory.move(tensor) if isinstance(tensor, torch.Tensor) else tensor

    def release(self) -> None:
        if self._memory is not None:
            self._memory.release()


def choose(device: object) -> Placement:
    name = "cpu" if device is None else str(device)
    kind, colon, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise ValueError(
            f'device must be "cpu", "cuda", "cuda:N" or such a torch.device, got {device!r}'
        )
    return TorchOnCuda(torch.device(name)) if kind == "cuda" else TorchOnHost()
