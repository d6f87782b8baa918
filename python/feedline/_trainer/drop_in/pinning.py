"""pin_memory=True. A batch that is ready is pinned on a thread while the trainer uses the last."""

import concurrent.futures
from typing import Any

import torch
from torch.utils.data._utils import pin_memory

from feedline._batch.job import Made
from feedline._batch.packing import Unpacks
from feedline._trainer.python_jobs.epoch import Batches


class Pinned:
    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._next: tuple[Made, _Pinning | None] | None = None
        self._error: Exception | None = None  # Met in looking ahead.
        self._thread = concurrent.futures.ThreadPoolExecutor(
            1, "feedline-pin", _start_thread, (torch.accelerator.current_device_index(),)
        )

    def peek(self, wait: bool = True) -> tuple[Made, Unpacks | None] | None:
        if self._error is not None:
            error, self._error = self._error, None
            raise error
        if self._next is None and (found := self._batches.peek(wait)) is not None:
            made, unpacker = found
            self._next = made, None
            if made.samples is not None and unpacker is not None:
                self._next = made, _Pinning(self._thread.submit(_pin, unpacker, made.value))
        return self._next

    def advance(self) -> None:
        self._next = None
        self._batches.advance()
        try:
            self.peek(wait=False)
        except Exception as error:
            self._error = error


class _Pinning:
    def __init__(self, future: concurrent.futures.Future[Any]) -> None:
        self._future = future

    def unpack(self, packed: bytes) -> Any:
        return self._future.result()


def _start_thread(device: int) -> None:
    torch.accelerator.set_device_index(device)


def _pin(unpacker: Unpacks, packed: bytes) -> Any:
    return pin_memory.pin_memory(unpacker.unpack(packed))  # type: ignore[no-untyped-call]
