"""Where batches go, and as which framework's arrays."""

import importlib.util
from typing import Any

from feedline import _arguments, _native
from feedline._errors import Error


class Placement:
    device_name = "cpu"
    device_memory: "_native.DeviceMemory | None" = None

    def stream(self) -> int:
        """The CUDA stream on which the next batch will be used."""
        return 0

    def convert(self, images: Any, labels: Any) -> tuple[Any, Any]:
        """The user's view of what the engine gave, with no copy."""
        return images, labels


class NumpyOnHost(Placement):
    def __init__(self, dtype: str) -> None:
        self._dtype: Any = dtype
        if dtype == "bfloat16":
            _require(
                "ml_dtypes", "NumPy has no bfloat16 of its own, so it", 'pass framework="torch"'
            )
            self._dtype = importlib.import_module("ml_dtypes").bfloat16

    def convert(self, images: Any, labels: Any) -> tuple[Any, Any]:
        return images.view(self._dtype), labels


def choose(device: object, framework: str | None, dtype: str) -> Placement:
    """`dtype` is that of the images."""
    if framework is None:
        framework = "numpy" if device is None else "torch"
    if _arguments.choice("framework", framework, ("numpy", "torch")) == "numpy":
        if device is not None and str(device) != "cpu":
            raise ValueError(f'NumPy arrays cannot be on device={device!r}; pass framework="torch"')
        return NumpyOnHost(dtype)

    _require("torch", "output to a device or as tensors", "leave `device` and `framework` out")
    from feedline._trainer import torch_placement

    return torch_placement.choose(device, dtype)


def _require(package: str, subject: str, alternative: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Error(f"{subject} needs {package}; `pip install {package}`, or {alternative}")
