"""pin_memory=True. A batch that is ready is pinned on a thread while the trainer uses the last."""

import concurrent.futures
import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils import pin_memory

from feedline._batch.packing import Unpacker
from feedline._batch.slot_arrays import Packed


class Pinner:
    def __init__(self, kind: str | None) -> None:
        """`kind` is the loader's `pin_memory_device`, which only older releases of torch need."""
        self._kind = None
        set_device: Callable[[int], None]
        if hasattr(torch, "accelerator"):  # From torch 2.6.
            self._device = torch.accelerator.current_device_index()
            set_device = torch.accelerator.set_device_index
        else:
            self._kind, module = kind, getattr(torch, torch.device(kind or "cuda").type)
            self._device, set_device = module.current_device(), module.set_device
        self._thread = concurrent.futures.ThreadPoolExecutor(
            1, "feedline-pin", _prepare_thread, (set_device, self._device)
        )

    def start(self, unpacker: Unpacker, packed: Packed) -> Callable[[], Any]:
        return self._thread.submit(_pin, unpacker.start(packed), self._kind, self._device).result


def _prepare_thread(set_device: Callable[[int], None], device: int) -> None:
    _use_one_thread()
    set_device(device)


def _use_one_thread() -> None:
    """OpenMP's count is the calling thread's own, where torch.set_num_threads() is not.

    That also sets the count of each thread that has yet to use torch, perhaps the trainer's.
    """
    torch.get_num_threads()  # A thread's first call sets its count, so it must come first.
    for scope in (None, torch._C.__file__):  # In the order in which torch's own calls are bound.
        if set_count := getattr(ctypes.CDLL(scope), "omp_set_num_threads", None):
            set_count(1)
            return


def _pin(unpack: Callable[[], Any], kind: str | None, device: int) -> Any:
    batch = unpack()
    try:
        return pin_memory.pin_memory(batch, kind)  # type: ignore[no-untyped-call]
    except Exception:
        where = f"in pin memory thread for device {device}"
        wrapper = torch._utils.ExceptionWrapper(where=where)  # type: ignore[no-untyped-call]
    return wrapper.reraise()  # type: ignore[no-untyped-call]
