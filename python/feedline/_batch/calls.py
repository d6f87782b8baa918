"""Calls a job's function on an input from the trainer: a batch for a stage, or a CpuPool's call.

An input's slot holds its serial number, then its arrays, and last its packed form.
"""

import dataclasses
import mmap
import pickle
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._batch import arena, packing
from feedline._batch.arena import Array
from feedline._batch.host_arrays import HostArrays
from feedline._batch.job import CallJob
from feedline._batch.maker import Crash, Maker
from feedline._batch.results import BatchResult
from feedline._batch.seeder import Seeder, name_generators
from feedline._errors import Error
from feedline._snapshot.class_table import ClassTable

SERIAL = struct.Struct("<Q")


class CallTask(NamedTuple):
    serial: int  # Its input's.
    epoch: int
    seed: int


@dataclasses.dataclass(frozen=True)
class Chain:
    """Stages that follow one another on the workers."""

    functions: tuple[Callable[[Any], Any], ...]

    def __call__(self, batch: Any) -> Any:
        for function in self.functions:
            batch = function(batch)
        return batch


@dataclasses.dataclass(frozen=True)
class Caller:
    """A CpuPool's function. What it holds is thereby in the snapshot."""

    code: tuple[object, ...]

    def __call__(self, call: Any) -> Any:
        function, arguments, keywords = call
        return function(*arguments, **keywords)


def call_each(function: Callable[..., Any], chunk: Iterable[Any]) -> list[Any]:
    return [function(*arguments) for arguments in chunk]


def copy_input(slot: Array) -> Array:
    """The function may keep or change what it is given, and the trainer reuses the slot.

    The serial number is read last, since the trainer writes a new one first.
    """
    memory = arena.heap(len(slot))
    memory[:] = slot
    memory[: SERIAL.size] = slot[: SERIAL.size]
    return memory


def read_input(file: int, size: int) -> Array:
    with mmap.mmap(file, size, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ) as slot:
        return copy_input(np.frombuffer(slot, np.uint8))


def unpack_input(memory: Array, class_table: ClassTable) -> Any:
    unpacker = packing.Unpacker(memory, 0, class_table, HostArrays())
    return unpacker.unpack(pickle.loads(packing.read_trailer(memory)))


class CallMaker(Maker):
    _job: CallJob

    def __init__(
        self,
        job: CallJob,
        progress: Any,
        announce: Callable[[], None],
        generators: Sequence[Any],
        class_table: ClassTable,
    ) -> None:
        super().__init__(job, progress, announce)
        self._seeder = Seeder(name_generators(job, generators))
        self._class_table = class_table

    def make(self, worker: int, task: CallTask, memory: Array) -> BatchResult:
        serial, epoch, seed = task
        if SERIAL.unpack_from(memory.data) != (serial,):
            return BatchResult(None, None, Error("another executor has answered this task already"))
        self._enter(worker, epoch, seed)
        try:
            given = unpack_input(memory, self._class_table)
            self._seeder.seed(seed)
            return BatchResult(
                1, self._run_step(0, self._job.batch_size or 1, self._job.function, given)
            )
        except Crash as crash:
            return BatchResult(None, None, Error(str(crash)))
        except BaseException as failure:
            return BatchResult(None, None, failure)
