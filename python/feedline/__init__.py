"""A data loader whose workers are fresh, CPU-only processes."""

import importlib as _importlib
import typing as _typing

from feedline._errors import Error, SampleError, SnapshotError
from feedline._stage import on_device, on_workers
from feedline._worker_info import worker_info

if _typing.TYPE_CHECKING:
    from feedline import decode, ops, sources
    from feedline import torch as torch
    from feedline._mix.mix import Mix
    from feedline._patch import patch
    from feedline._tokens.pack import Pack
    from feedline._trainer.cpu_pool import CpuPool
    from feedline._trainer.loader import Loader
else:
    _HOMES = {
        "CpuPool": "_trainer.cpu_pool",
        "Loader": "_trainer.loader",
        "Mix": "_mix.mix",
        "Pack": "_tokens.pack",
        "patch": "_patch",
    }

    # Executors import this package too, and must not load the trainer's extension.
    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(_importlib.import_module(f"feedline.{_HOMES[name]}"), name)
        if name in (*__all__, "torch"):  # `import *` is not to import a framework.
            return _importlib.import_module(f"feedline.{name}")
        raise AttributeError(f"module 'feedline' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "CpuPool",
    "Error",
    "Loader",
    "Mix",
    "Pack",
    "SampleError",
    "SnapshotError",
    "decode",
    "on_device",
    "on_workers",
    "ops",
    "patch",
    "sources",
    "worker_info",
]
