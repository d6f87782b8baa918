"""The Python side of the task loop. A process is a template until it is given a task."""

import faulthandler
import gc
import logging
import os
import socket
import sys
from collections.abc import Callable

from feedline import _pillow, _task_loop
from feedline._batch import arena, exceptions, levels, packing
from feedline._batch.results import Reply
from feedline._errors import SnapshotError
from feedline._executor import ending, fork_notice, isolation, mpi, signals
from feedline._executor.loading import Loading
from feedline._executor.output import Output
from feedline._executor.tasks import Tasks
from feedline._imports import when_imported
from feedline._snapshot import descriptors, hashing, sharing, snapshot
from feedline._snapshot.class_table import ClassTable

_log = logging.getLogger("feedline")


class Program:
    def __init__(self, loop: _task_loop.TaskLoop) -> None:
        self._loop = loop
        self._output = Output(loop.tell)
        self._restored: snapshot.Restored | None = None
        self._class_table = ClassTable()
        self._load_error: exceptions.Packed | None = None
        self._loaded_by = 0
        self._pid = 0  # Once it is an executor.
        self._tasks: Tasks | None = None
        self._mirror_worker_info: Callable[[], None] = lambda: None
        self._last_bytes = 0
        self._name = ""
        self._loading = Loading()
        self._report_stacks()
        isolation.pin_hidden_devices()
        when_imported("torch", lambda _: self._adopt_torch())
        when_imported("mpi4py.MPI", mpi.stand_in)

    def prepare(self, pickled: bytes) -> None:
        self._take_name("feedline-libs")
        self._loading.prepare(pickled)
        self._prepare_to_fork()

    def open(self, parts: list[int], executors: int) -> None:
        self._take_name("feedline-job")
        self._loaded_by = os.getpid()
        try:
            self._restored = self._loading.load(parts, executors)
            self._class_table = self._restored.class_table
            if getattr(self._restored.job, "native", False):
                _pillow.install()
        except SnapshotError as error:
            self._load_error = exceptions.pack(error, self._class_table)
        self._prepare_to_fork()

    def fork(self) -> int:
        try:
            return os.fork()
        except OSError:
            return -1

    def on_forked(self) -> None:
        self._report_stacks()
        descriptors.separate_positions()
        sharing.after_fork()

    def make(
        self,
        payload: bytes,
        given: tuple[int, int] | None,
        number: int,
        executor_number: int,
        fatal_steps: dict[int, bytes],
    ) -> tuple[int, bool, list[levels.Levels]]:
        """Gives the bytes in the slot, whether to replace this executor, and the narrowed arrays.

        `given` is the file and the size of the task's input.
        """
        if not self._pid:
            self._become_executor()
        slot = arena.Arena(self._loop.slot(), self._loop.replace_slot, self._last_bytes)
        verdicts = {step: text.decode(errors="replace") for step, text in fatal_steps.items()}
        narrowed, widest = list[levels.Levels](), 0
        try:
            if self._tasks is None or self._restored is None:
                reply = Reply([], setup_error=self._load_error)
            else:
                reply = self._tasks.run(payload, given, number, executor_number, verdicts, slot)
                if self._restored.job.sends_levels:
                    widest, narrowed = slot.used, levels.narrow(reply.results, slot)
                    reply.cost = reply.cost._replace(size=slot.used)
                    if not self._loading.is_remote:  # All that was written counts as prefetched.
                        slot.used = widest
            trailer = reply.dumps(self._class_table)
        except fork_notice.ForkNeeded as need:
            trailer = Reply([], needs_fork=str(need)).dumps(self._class_table)
        except Exception as failure:
            error = exceptions.pack(failure, self._class_table)
            trailer, narrowed = Reply([], setup_error=error).dumps(self._class_table), []
        if os.getpid() != self._pid:
            os._exit(1)  # A fork by the dataset's code has returned into ours.
        packing.write_trailer(slot, trailer)
        self._last_bytes = max(slot.used, widest)
        is_spent = self._tasks is not None and self._tasks.is_spent()
        sharing.flush()
        self._output.flush()
        return slot.used, is_spent, narrowed

    def end(self) -> None:
        if self._pid == os.getpid():
            fork_notice.uninstall()
            ending.finish(self._close_tasks)
            sharing.flush()
            self._output.flush()

    def _close_tasks(self) -> None:
        if self._tasks is not None:
            self._tasks.close()
        self._tasks = None  # And with them a stream's iterator, but not the dataset.

    def _become_executor(self) -> None:
        self._pid = os.getpid()
        ending.disown_inheritance()
        signals.survive()
        self._take_name("feedline-exec")
        _task_loop.keep_freed_memory()
        arena.stream_copy = _task_loop.stream_copy
        self._output.start(self._restored.job.loggers if self._restored else ())
        self._output.send("started", self._loading.has_opened_files)
        for difference in self._loading.differences:
            self._output.send("difference", (socket.gethostname(), difference))
        if self._loaded_by == self._pid:
            _log.info("loading the dataset starts a thread, so each executor loads it for itself")
        if self._restored is not None:
            if self._restored.job.may_fork:
                fork_notice.install(self._output.send)
            self._tasks = Tasks(
                self._loop.progress().data,
                self._restored,
                lambda: self._mirror_worker_info(),
                self._loop,
            )

    def _take_name(self, name: str) -> None:
        self._name = name
        _task_loop.name_process(name)

    def _adopt_torch(self) -> None:
        from feedline._executor import torch_worker

        if self._name:  # torch 2.4 renames the thread that imports it.
            _task_loop.name_process(self._name)
        torch_worker.adopt()
        self._mirror_worker_info = torch_worker.mirror_worker_info

    def _report_stacks(self) -> None:
        file = self._loop.stack_file()
        faulthandler.enable(file)
        faulthandler.register(_task_loop.STACK_SIGNAL, file)
        _task_loop.survive_job_signal(_task_loop.STACK_SIGNAL)

    # Forks must not inherit unwritten text, nor copy pages by collecting what they hold.
    def _prepare_to_fork(self) -> None:
        self._output.flush()
        gc.freeze()
        _task_loop.survive_job_signals()  # A library may have set handlers as it was imported.


def main() -> None:
    hashing.match_trainer()
    loop = _task_loop.TaskLoop(*descriptors.reserve_low_numbers())
    del sys.argv[1:]
    loop.serve(program := Program(loop))
    try:
        program.end()
    finally:
        os._exit(0)  # The interpreter's own exit would run what belongs to the trainer's.
