"""A fork of the trainer that runs a job's tasks, for a job that executors cannot serve.

Each message either way is a memfd, so that neither side ever waits for the other to read.
"""

import contextlib
import ctypes
import dataclasses
import mmap
import os
import select
import signal
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedline import _pillow
from feedline._batch import arena, exceptions, packing
from feedline._batch.arena import Array
from feedline._batch.job import DatasetJob
from feedline._batch.maker import NO_STEP
from feedline._batch.results import Reply
from feedline._executor.tasks import Tasks
from feedline._imports import imported
from feedline._snapshot.class_table import ClassTable
from feedline._snapshot.snapshot import Restored

_WATCH_MILLISECONDS = 1000  # Between looks at whether the trainer lives.
_MAPPED_BYTES = 1 << 20  # A smaller message is copied, since a map holds a descriptor.
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)  # conda's Python has no os.memfd_create.


class Cell:
    """Memory that a worker shares with the trainer."""

    def __init__(self) -> None:
        self._words = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.uint64)
        self._words[:2] = NO_STEP, 1

    def progress(self) -> Array:
        """The maker's step, and its count of samples."""
        return self._words[:2]

    def dismiss(self) -> None:
        self._words[2] = 1

    def is_dismissed(self) -> bool:
        return bool(self._words[2])


class Work(NamedTuple):
    job: DatasetJob
    generators: list[Any]
    class_table: ClassTable
    rewind: Callable[[], None]  # Undoes what the trainer has changed since the job was opened.


def send(link: socket.socket, data: bytes | memoryview) -> None:
    if (file := _libc.memfd_create(b"feedline-message", _MFD_CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(file, "wb") as message:
        message.write(data)
        message.flush()
        socket.send_fds(link, [b"."], [file], socket.MSG_NOSIGNAL)


def receive(link: socket.socket) -> Array | None:
    """None once the other side has hung up."""
    try:
        mark, files, _, _ = socket.recv_fds(link, 1, 1)
    except ConnectionError:
        return None
    if not mark:
        return None
    if not files:
        raise OSError("too many files are open to take a batch from a worker; raise `ulimit -n`")
    with open(files[0], "rb") as message:
        if (size := message.seek(0, os.SEEK_END)) >= _MAPPED_BYTES:
            return np.frombuffer(mmap.mmap(files[0], size, access=mmap.ACCESS_COPY), np.uint8)
        message.seek(0)
        message.readinto((memory := arena.heap(size)).data)
        return memory


def serve(link: socket.socket, cell: Cell, work: Work, executor_number: int, trainer: int) -> None:
    # Ctrl-C reaches the whole group, and the trainer decides what becomes of it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *_: None)
    work.rewind()
    job = dataclasses.replace(work.job, may_fork=False)
    if job.native:
        _pillow.install()
    tasks = Tasks(
        cell.progress().data, Restored(job, work.generators, work.class_table), _adopt_torch()
    )
    readable = select.poll()
    readable.register(link, select.POLLIN)
    done = 0
    while os.getppid() == trainer:
        if readable.poll(_WATCH_MILLISECONDS):
            # The first task is always run, since torch's workers always call worker_init_fn.
            if (task := receive(link)) is None or (done and cell.is_dismissed()):
                return
            answer = _answer(tasks, work.class_table, task.tobytes(), done, executor_number)
            done += 1
            with contextlib.suppress(ConnectionError):
                send(link, answer.memory.data[: answer.used])


def _adopt_torch() -> Callable[[], None]:
    """Gives the function that tells torch of a new worker_info()."""
    if (torch := imported("torch")) is None:
        return lambda: None
    from feedline._batch import torch_collate
    from feedline._executor import torch_worker

    imported("torch.utils.data._utils.signal_handling")._set_worker_signal_handlers()
    torch.set_num_threads(1)
    torch_collate.replace_torchs_own()
    return torch_worker.mirror_worker_info


def _answer(
    tasks: Tasks, class_table: ClassTable, task: bytes, number: int, executor_number: int
) -> arena.Arena:
    pid, memory = os.getpid(), arena.Arena(None, arena.heap, 0)
    try:
        trailer = tasks.run(task, None, number, executor_number, {}, memory).dumps(class_table)
    except Exception as failure:
        trailer = Reply([], setup_error=exceptions.pack(failure, class_table)).dumps(class_table)
    if os.getpid() != pid:
        os._exit(1)  # A fork by the dataset's code has returned into ours.
    packing.write_trailer(memory, trailer)
    return memory
