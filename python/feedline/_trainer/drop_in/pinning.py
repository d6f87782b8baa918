"""pin_memory=True. A batch that is ready is pinned on a thread while the trainer uses the last."""

import concurrent.futures
from typing import Any

import torch
from torch.utils.data._utils import pin_memory

from feedline._batch.packing import Packed, Started, Unpacks


class Pinner:
    def __init__(self) -> None:
        device = torch.accelerator.current_device_index()
        self._thread = concurrent.futures.ThreadPoolExecutor(
            1, "feedline-pin", torch.accelerator.set_device_index, (device,)
        )

    def start(self, unpacker: Unpacks, packed: Packed) -> Started:
        return Started(self._thread.submit(_pin, unpacker, packed).result)


def _pin(unpacker: Unpacks, packed: Packed) -> Any:
    batch = unpacker.unpack(packed)
    try:
        return pin_memory.pin_memory(batch)  # type: ignore[no-untyped-call]
    except Exception:
        where = f"in pin memory thread for device {torch.accelerator.current_device_index()}"
        wrapper = torch._utils.ExceptionWrapper(where=where)  # type: ignore[no-untyped-call]
    return wrapper.reraise()  # type: ignore[no-untyped-call]
