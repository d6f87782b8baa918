"""The private members of torch's iterator that training code reads, and its handles of workers."""

import os
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import dataloader

from feedline._trainer.delivery.keyed_lane import KeyedLane
from feedline._trainer.delivery.stream_lane import StreamLane
from feedline._trainer.drop_in.lane_batches import LaneBatches
from feedline._trainer.drop_in.worker_handle import WorkerHandle
from feedline._trainer.runners.runner import Runner


class Weak:
    """A method that does not keep its iterator, whose executors must end as it is dropped."""

    def __init__(self, method: Any) -> None:
        self._method = weakref.WeakMethod(method)

    def __call__(self, *arguments: object) -> Any:
        return method(*arguments) if (method := self._method()) else None

    __next__ = __call__

    def __iter__(self) -> "Weak":
        return self


class _Size:
    def __init__(self, count: Callable[[], int]) -> None:
        self.qsize = count

    def empty(self) -> bool:
        return not self.qsize()


class TorchMembers(dataloader._BaseDataLoaderIter):
    _runner: Runner | None = None
    _stands_for: type = dataloader._MultiProcessingDataLoaderIter
    _lane_batches: object = None

    def __init__(self, loader: Any, workers: int | None) -> None:
        """`workers` takes the place of the loader's, unless it has none."""
        super().__init__(loader)
        if self._num_workers:
            self._num_workers = workers or self._num_workers
            if loader.prefetch_factor <= 0:
                raise AssertionError(
                    "prefetch_factor must be greater than 0 for MultiProcessingDataLoaderIter"
                )
        elif self._timeout:
            raise AssertionError("_SingleProcessDataLoaderIter requires timeout == 0")
        self._prefetch_factor = loader.prefetch_factor
        self._in_order = getattr(loader, "in_order", True)  # From torch 2.6 and torchdata 0.11.
        self._worker_init_fn = loader.worker_init_fn
        self._workers = [
            WorkerHandle(number, Weak(self._pid_of), Weak(self._is_open), Weak(self._end))
            for number in range(self._num_workers)
        ]
        self._pid = os.getpid()
        self._lanes: list[KeyedLane] = []
        self._streams: list[StreamLane] = []

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Trainers shut an iterator's workers down only if it is an instance of torch's class."""
        return self._stands_for

    @property
    def _shutdown(self) -> bool:
        return self._runner is None

    @property
    def _workers_status(self) -> list[bool]:
        return [self._is_open(number) for number in range(self._num_workers)]

    # Checkpointed samplers take the difference of these two from what they have given.
    @property
    def _rcvd_idx(self) -> int:
        batches = self._lane_batches
        return batches.delivered if isinstance(batches, LaneBatches) else self._num_yielded

    @property
    def _send_idx(self) -> int:
        return self._rcvd_idx + self._tasks_outstanding

    @property
    def _tasks_outstanding(self) -> int:
        return 0 if self._runner is None else self._count_due()

    @property
    def _data_queue(self) -> Any:
        """Only its size, which scripts log."""
        return _Size(self._count_ready)

    _worker_result_queue = _data_queue

    @property
    def _worker_pids_set(self) -> bool:
        return not self._shutdown

    @property
    def _workers_done_event(self) -> Any:
        return types.SimpleNamespace(is_set=lambda: self._shutdown)

    def _count_due(self) -> int:
        """The batches that torch would have asked for and not delivered."""
        raise NotImplementedError

    def _count_ready(self) -> int:
        raise NotImplementedError

    def _shutdown_workers(self) -> None:
        if self._runner is not None and self._pid == os.getpid():
            for handle in self._workers:
                handle.refresh(wait=False)
            self._runner.wind_down()
        self._runner = None
        for lane in self._feeds():
            lane.retire()

    def _feeds(self) -> Sequence[KeyedLane | StreamLane]:
        return self._streams or self._lanes

    def _pid_of(self, number: int, wait: bool) -> int | None:
        if self._runner is None or self._pid != os.getpid():
            return None
        pids = sorted(self._runner.pids())
        if not self._feeds():
            return pids[number] if number < len(pids) else None
        queue = self._feeds()[number].queue
        return queue.pid() if queue and (wait or len(pids) >= self._num_workers) else None

    def _is_open(self, number: int) -> bool:
        if self._runner is None:
            return False
        return not self._feeds() or self._feeds()[number].queue is not None

    def _end(self, number: int) -> None:
        if self._feeds():
            self._feeds()[number].close()
        else:
            self._shutdown_workers()
