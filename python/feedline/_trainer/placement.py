"""Where batches go, and as which framework's arrays."""

import importlib
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from feedline import _arguments, _floors
from feedline._batch.host_arrays import HostArrays, as_numpy, require

if TYPE_CHECKING:
    from feedline._trainer.cuda_memory import CudaMemory


class Placement(HostArrays):
    """Making one, or an engine with one, touches no device: a launcher may yet choose it, or fork.

    It keeps to the device that its argument meant at the first target() or the first use, both of
    which belong in a pass. A native engine is made for the host, and learns of the device then.
    """

    is_sent = False  # Whether a batch takes time to get there, and so is to start early.

    def target(self) -> Hashable:
        """Names the device that the argument means now. If that changes, make a new placement."""
        return "cpu"

    @property
    def device_memory(self) -> "CudaMemory | None":
        return None

    def stream(self) -> int:
        """The CUDA stream on which the next batch will be used."""
        return 0

    def release(self) -> None:
        """Waits for copies, and gives back what it holds of the device. It may be used again."""


class NumpyOnHost(Placement):
    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        return as_numpy(array, type_name)


def choose(device: object, framework: str | None) -> Placement:
    if framework is None:
        if device is None:
            return Placement()
        framework = "jax" if type(device).__module__.startswith("jax") else "torch"
    if _arguments.choice("framework", framework, ("numpy", "torch", "jax")) == "numpy":
        if device is not None and str(device) != "cpu":
            raise ValueError(f'NumPy arrays cannot be on device={device!r}; pass framework="torch"')
        return NumpyOnHost()

    require(framework, "output to a device or as tensors", "leave `device` and `framework` out")
    importlib.import_module(framework)
    _floors.require(framework)
    placement: Placement = importlib.import_module(
        f"feedline._trainer.{framework}_placement"
    ).choose(device)
    return placement
