"""Batches as torch tensors. Importing this imports torch."""

import functools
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

    def __init__(self, requested: torch.device) -> None:
        self._requested = requested

    def target(self) -> torch.device:
        _ = self.device_memory
        return self._resolve()

    @functools.cached_property
    def device_memory(self) -> CudaMemory:
        return CudaMemory(self._resolve())

    def _resolve(self) -> torch.device:
        if not torch.cuda.is_available():
            raise Error(
                f'device="{self._requested}" needs a usable GPU, and torch finds none; check '
                "nvidia-smi, CUDA_VISIBLE_DEVICES and that torch is a CUDA build, or leave "
                "`device` out"
            )
        index = self._requested.index
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)

    def stream(self) -> int:
        return self.device_memory.stream()

    def send(self, source: Unpacker, leaves: list[Leaf]) -> Callable[[], list[Any]]:
        return self.device_memory.upload(source.slot, leaves) or super().send(source, leaves)

    def move(self, tensor: Any) -> Any:
        return tensor.to(self.device_memory.device) if isinstance(tensor, torch.Tensor) else tensor


def choose(device: object) -> Placement:
    name = "cpu" if device is None else str(device)
    kind, colon, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise ValueError(
            f'device must be "cpu", "cuda", "cuda:N" or such a torch.device, got {device!r}'
        )
    return TorchOnCuda(torch.device(name)) if kind == "cuda" else TorchOnHost()
