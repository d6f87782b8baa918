"""Where batches go, and as which framework's arrays."""

import importlib
from collections.abc import Hashable
from typing import Any

from feedline import _arguments, _floors
from feedline._batch.host_arrays import HostArrays, as_numpy, require


class Placement(HostArrays):
    """Making one, or an engine with one, touches no device: a launcher may yet choose it, or fork.

    It keeps to the device that its argument meant at the first target() or the first use, both of
    which belong in a pass.
    """

    is_sent = False  # Whether a batch takes time to get there, and so is to start early.

    def target(self) -> Hashable:
        """Names the device that the argument means now. If that changes, make a new placement."""
        return "cpu"

    @property
    def looks_up(self) -> bool:
        """Whether it takes arrays as uint8 levels, and gives them their values on the device."""
        return False

    @property
    def device_memory(self) -> Any:
        """A CudaMemory, or None."""

    def for_whole_rows(self, shares: int) -> "Placement":
        """For batches that are one of so many shares of a global batch's rows, each row whole."""
        return self

    def take_wait(self) -> float:
        """For how long the trainer's own device has held it back, since the last call."""
        return 0.0

    def is_out_of_memory(self, error: Exception) -> bool:
        """Such a batch stays the next one, so that the trainer may make room and ask again."""
        return False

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
        f"feedline._trainer.devices.{framework}_placement"
    ).choose(device)
    return placement
