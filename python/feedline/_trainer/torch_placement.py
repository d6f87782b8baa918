"""Batches as torch tensors. Importing this imports torch."""

from typing import Any

import torch

from feedline._errors import Error
from feedline._snapshot import torch_arrays
from feedline._trainer.placement import Placement


class TorchOnHost(Placement):
    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        return self.move(torch_arrays.from_numpy(array, type_name))


class CudaMemory:
    """Lets the stager fill tensors of torch's own, whose allocator knows when reuse is safe."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def allocate(self, dtype: str, shape: list[int]) -> tuple[torch.Tensor, int]:
        # A batch staged during validation may be used for training.
        with torch.inference_mode(False):
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self._device)
        return tensor, tensor.data_ptr()

    def hand_over(self, tensor: torch.Tensor) -> None:
        # The current stream may have changed since the tensor was allocated.
        tensor.record_stream(torch.cuda.current_stream(self._device))


class TorchOnCuda(TorchOnHost):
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
        return int(torch.cuda.current_stream(self._device).cuda_stream)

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
