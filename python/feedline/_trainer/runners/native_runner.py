"""Runs a source that needs no interpreter: on native executors, or with none on this thread."""

import functools
import os
from typing import Any

import numpy as np

from feedline import _native, _pillow_reader, _source_base
from feedline._batch import arena, packing
from feedline._batch.failures import Losses
from feedline._batch.keyed_task import BatchRequest
from feedline._batch.results import BatchResult, Reply, TaskCost
from feedline._batch.slot_arrays import ArrayInfo, FirstRows, Packed
from feedline._snapshot.class_table import ClassTable
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners import interpreter
from feedline._trainer.runners.executors import Executors
from feedline._trainer.runners.inputs import Input
from feedline._trainer.runners.pool_queue import PoolQueue
from feedline._trainer.runners.replies import RawResult
from feedline._trainer.runners.runner import Answer, Runner


class NativeRunner(Runner):
    is_native = True
    timeout = 0.0

    def __init__(
        self,
        source: _source_base.BatchSource,
        context: _native.LoaderContext,
        place: Placement,
        is_batched: bool,
    ) -> None:
        self.class_table = ClassTable()
        self.place = place
        structure = source._names() or "tuple"
        self.structure = structure if is_batched else FirstRows(structure)
        self._source: _native.Source = source._native_source()
        self._context = context
        self._pillow_settings = _pillow_reader.settings()
        self.executors = None
        if context.executors:
            python = [os.fsencode(word) for word in interpreter.command()]
            job = _native.Job(context, place.looks_up, self._source, self._pillow_settings, python)
            self.executors = Executors(job, context, set(), self)

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> PoolQueue:
        if self.executors is None:
            return _Queue(self, _native.Queue(self._context, self._source), stopwatch)
        return _Queue(self, self.executors.job.queue(0), stopwatch)

    def describe_step(self, step: int | None, requests: list[BatchRequest]) -> str:
        return self._source.describe_step(step, requests[0].keys[0])

    def is_stale(self) -> bool:
        is_open = self.executors is not None and self.executors.is_open()
        return not is_open or self._pillow_settings != _pillow_reader.settings()

    def close(self) -> None:
        if self.executors is not None:
            self.executors.close()


class _AlignedUnpacker(packing.Unpacker):
    """A source's arrays are aligned as in their slot, even if they are copied out of it."""

    def array(self, info: ArrayInfo) -> arena.Array:
        array = info.view(self.memory)
        if array.nbytes > self.copy_limit:
            return array
        copy: arena.Array = np.ndarray(info.shape, info.code, arena.heap(array.nbytes))
        copy[...] = array
        return copy


class _Queue(PoolQueue):
    """A task is one batch."""

    _UNPACKER = _AlignedUnpacker

    def _send(self, task: Any, batches: int, given: Input | None) -> None:
        (request,) = task.requests
        self._queue.supply_indices(request.keys, *request.seeds)

    def _read(self, raw: RawResult) -> Answer:
        record, fields = self._queue.native_accounts(len(self._answers))
        cost = tuple.__new__(TaskCost, fields)
        infos = [_describe_array(*tensor) for tensor in raw.tensors]
        losses = Losses(record, None, raw.worker) if record else None
        packed = Packed(self._runner.structure, infos)
        result = BatchResult(cost.samples or None, packed, raw.error, losses)
        return Answer(Reply([result], cost, True), self._unpacker(raw))


def _describe_array(dtype: str, shape: list[int], offset: int, lookup: Any) -> ArrayInfo:
    type_name, code = _numpy_type(lookup.dtype if lookup else dtype)
    return tuple.__new__(ArrayInfo, ("numpy", type_name, tuple(shape), code, offset, None, lookup))


@functools.cache
def _numpy_type(dtype: str) -> tuple[str | None, str]:
    return (dtype, "h") if dtype == "bfloat16" else (None, np.dtype(dtype).char)
