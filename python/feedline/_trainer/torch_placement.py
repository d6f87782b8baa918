"""Batches as torch tensors. Importing this imports torch."""

from collections.abc import Callable
from typing import Any

import torch

from feedline._batch.packing import Leaf, Unpacker
from feedline._errors import Error
from feedline._snapshot import torch_arrays
from feedline._trainer.cuda_memory import CudaMemory
from feedline._trainer.placement import Placement


class TorchOnHost(Placement):
    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        return self.move(torch_arrays.from_numpy(array, type_name))


class TorchOnCuda(TorchOnHost):
    is_sent = True
    device_memory: CudaMemory

    def __init__(self, requested: torch.device) -> None:
        if not torch.cuda.is_available():
            raise Error(
                f'device="{requested}" needs a usable GPU, and torch finds none; check nvidia-smi, '
                "CUDA_VISIBLE_DEVICES and that torch is a CUDA build, or leave `device` out"
            )
        index = torch.cuda.current_device() if requested.index is None else requested.index
        self._device = torch.device("cuda", index)
        self.device_name = str(self._device)
        self.device_memory = CudaMemory(self._device)

    def stream(self) -> int:
        return self.device_memory.stream()

    def send(self, source: Unpacker, leaves: list[Leaf]) -> Callable[[], list[Any]]:
        return self.device_memory.upload(source.slot, leaves) or super().send(source, leaves)

    def move(self, tensor: Any) -> Any:
        return tensor.to(self._device) if isinstance(tensor, torch.Tensor) else tensor


def choose(device: object) -> Placement:
    name = "cpu" if device is None else str(device)
    kind, colon, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise ValueError(
            f'device must be "cpu", "cuda", "cuda:N" or such a torch.device, got {device!r}'
        )
    return TorchOnCuda(torch.device(name)) if kind == "cuda" else TorchOnHost()
