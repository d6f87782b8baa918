"""Where batches go, and as which framework's arrays."""

import importlib
import importlib.util
from typing import Any

from feedline import _arguments, _native
from feedline._errors import Error


class Placement:
    """Leaves each array as the kind that the dataset made, on the host."""

    device_name = "cpu"  # Where the C++ stager is to put a native job's batches.
    device_memory: "_native.DeviceMemory | None" = None

    def stream(self) -> int:
        """The CUDA stream on which the next batch will be used."""
        return 0

    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        """The user's array, from one that `framework` made. On the host it is no copy.

        If NumPy lacks the values' type, they come as integers, with that type's name.
        """
        if framework == "torch":
            from feedline._snapshot import torch_arrays

            return torch_arrays.from_numpy(array, type_name)
        if framework == "jax":
            from feedline._snapshot import jax_arrays

            return jax_arrays.from_numpy(as_numpy(array, type_name))
        return as_numpy(array, type_name)

    def move(self, tensor: Any) -> Any:
        """The same for a sparse tensor or the like, which keeps its framework."""
        return tensor


class NumpyOnHost(Placement):
    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        return as_numpy(array, type_name)


def as_numpy(array: Any, type_name: str | None) -> Any:
    if type_name is None:
        return array
    require_numpy_type(type_name)
    return array.view(getattr(importlib.import_module("ml_dtypes"), type_name))


def require_numpy_type(type_name: str) -> None:
    _require("ml_dtypes", f"NumPy has no {type_name} of its own, so it", 'pass framework="torch"')


def choose(device: object, framework: str | None) -> Placement:
    if framework is None:
        if device is None:
            return Placement()
        framework = "jax" if type(device).__module__.startswith("jax") else "torch"
    if _arguments.choice("framework", framework, ("numpy", "torch", "jax")) == "numpy":
        if device is not None and str(device) != "cpu":
            raise ValueError(f'NumPy arrays cannot be on device={device!r}; pass framework="torch"')
        return NumpyOnHost()

    _require(framework, "output to a device or as tensors", "leave `device` and `framework` out")
    placement: Placement = importlib.import_module(
        f"feedline._trainer.{framework}_placement"
    ).choose(device)
    return placement


def _require(package: str, subject: str, alternative: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Error(f"{subject} needs {package}; `pip install {package}`, or {alternative}")
