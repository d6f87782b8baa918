"""Calls a job's function on an input from the trainer: a batch for a stage, or a CpuPool's call.

An input's slot holds its serial number, then its arrays, and last its packed form.
"""

import dataclasses
import mmap
import pickle
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline._batch import arena, packing
from feedline._batch.arena import Array
from feedline._batch.host_arrays import HostArrays
from feedline._batch.job import Job, Made
from feedline._batch.maker import Crash, Maker
from feedline._batch.seeder import Seeder, name_generators
from feedline._errors import Error
from feedline._snapshot.namesakes import Namesakes

SERIAL = struct.Struct("<Q")


CallTask = tuple[int, int, int]  # Its input's serial number, its epoch and its seed.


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


class CallMaker(Maker):
    def __init__(
        self,
        job: Job,
        progress: Any,
        announce: Callable[[], None],
        generators: Sequence[Any],
        namesakes: Namesakes,
    ) -> None:
        super().__init__(job, progress, announce)
        self._seeder = Seeder(name_generators(job, generators))
        self._namesakes = namesakes

    def make(self, worker: int, task: CallTask, memory: Array) -> Made:
        serial, epoch, seed = task
        if SERIAL.unpack_from(memory.data) != (serial,):
            return Made(None, None, Error("another executor has answered this task already"))
        self._enter(worker, epoch, seed)
        try:
            unpacker = packing.Unpacker(memory, 0, self._namesakes, HostArrays())
            given = unpacker.unpack(pickle.loads(packing.read_trailer(memory)))
            self._seeder.seed(seed)
            assert self._job.function is not None
            return Made(1, self._run_step(0, self._job.batch_size or 1, self._job.function, given))
        except Crash as crash:
            return Made(None, None, Error(str(crash)))
        except BaseException as failure:
            return Made(None, None, failure)
