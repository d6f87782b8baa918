"""Learns from finished tasks what limits a Python job, and how many batches to put in one."""

import collections
import statistics

from feedline import _native
from feedline._batch.job import Effort

# Quick batches share a task, whose round trip would otherwise cost more than they do.
_TASK_SECONDS = 0.003
_TASK_BYTES = 4 << 20
_MOST_BATCHES_PER_TASK = 64
# Batches in one task wait for each other, so they must first show that they are always quick.
_PROOF_BATCHES = 128

_SLOW_FACTOR = 20  # A slow sample takes this many times the usual, and no less than _SLOW_SECONDS.
_SLOW_SECONDS = 0.01


class Diagnosis:
    def __init__(self, desk: _native.Desk, is_stream: bool) -> None:
        self._desk = desk
        self._is_stream = is_stream
        self._recent: collections.deque[Effort] = collections.deque(maxlen=1024)
        self._batches = 0
        self._batch_seconds = 0.0
        self._task_bytes = min(_TASK_BYTES, desk.prefetch_bytes // (4 * max(desk.executors, 1)))
        self.batches_per_task = 1

    def add(self, effort: Effort) -> None:
        if not effort.batches:
            return
        seconds = effort.code_seconds + effort.transfer_seconds
        batch_bytes = effort.bytes // effort.batches
        self._desk.count_work(effort.batches, effort.bytes, seconds, effort.sample_seconds)
        if effort.files is not None:
            self._desk.count_files(*effort.files)
        effort.sample_seconds = []  # Not worth keeping among the recent.
        if effort.is_first or not effort.samples:
            return
        self._recent.append(effort)
        self._batches += effort.batches
        self._batch_seconds += (seconds / effort.batches - self._batch_seconds) / 8
        if self._batches >= _PROOF_BATCHES and self._desk.executors:
            fitting = min(_TASK_SECONDS / self._batch_seconds, self._task_bytes / (batch_bytes + 1))
            self.batches_per_task = max(1, min(int(fitting), _MOST_BATCHES_PER_TASK))

    def explain(self) -> str:
        """Why executors do not keep up, supposing that they do not."""
        efforts = list(self._recent)
        if not efforts:
            return "The limit is start-up: each executor has made only one batch."
        code = sum(effort.code_seconds for effort in efforts)
        transfer = sum(effort.transfer_seconds for effort in efforts)
        usual = statistics.median(effort.code_seconds / effort.samples for effort in efforts)
        slow = [e for e in efforts if e.slowest_seconds > max(_SLOW_FACTOR * usual, _SLOW_SECONDS)]
        slow_share = sum(effort.slowest_seconds for effort in slow) / (code + transfer)
        if slow_share > 1 / 3:
            worst = max(slow, key=lambda effort: effort.slowest_seconds)
            return (
                f"The limit is a few slow samples: {len(slow)} of the last "
                f"{sum(effort.samples for effort in efforts)} took {slow_share:.0%} of the "
                f"executors' time. The slowest, sample {worst.slowest_sample}, took "
                f"{worst.slowest_seconds:.2f} s, and the usual is {1000 * usual:.2f} ms. Speed "
                f"those up, or {'add workers' if self._desk.is_remote else 'raise num_workers'}."
            )
        if transfer > code:
            megabytes = sum(e.bytes for e in efforts) / sum(e.batches for e in efforts) / 1e6
            return (
                f"The limit is the transfer: executors spend {transfer / (code + transfer):.0%} of "
                f"their time stacking and packing batches of {megabytes:.3g} MB. Return smaller "
                "types, such as uint8, and arrays in place of many Python objects; if batches are "
                "tiny, raise batch_size."
            )
        executors = self._desk.pool_executors()
        return f"The limit is the dataset's code, on {executors} executor(s). {self._advice()}"

    def _advice(self) -> str:
        executors, cpus = self._desk.executors, self._desk.cpus
        split = ", and have the stream split itself by worker_info()" if self._is_stream else ""
        if self._desk.is_remote:
            return f"Raise num_workers{split}." if self._is_stream else "Add workers to the pool."
        if executors >= cpus:
            return (
                f"This rank has {cpus} core(s): profile the code with num_workers=0, or add cores. "
                "If it waits for storage or a network, raise num_workers."
            )
        return f"Raise num_workers to {cpus}{split}."
