"""What feedline costs beside its executors' work: start-up time, CPU and memory."""

import statistics
import time
from pathlib import Path

import psutil

from recipes import feedline_loader

_MEGABYTE = 1e6


def first_batch_seconds(root: Path) -> list[float]:
    """From before the folder is listed until the first batch, with no process running yet."""
    times = []
    for _ in range(7):
        start = time.perf_counter()
        with feedline_loader(root, normalize=True) as loader:
            next(iter(loader))
            times.append(time.perf_counter() - start)
    return times


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def report(root: Path, epochs: int) -> None:
    times = first_batch_seconds(root)
    print(f"First batch: median {statistics.median(times):.3f} s, worst {max(times):.3f} s")

    with feedline_loader(root, normalize=True) as loader:
        sum(1 for _ in loader)
        everyone = [psutil.Process(), *psutil.Process().children(recursive=True)]
        plumbing = [process for process in everyone if "executor" not in process.exe()]
        before = _cpu_seconds(plumbing), _cpu_seconds(everyone)
        megabytes = []
        measuring = 0.0
        for _ in range(epochs):
            sum(1 for _ in loader)
            start = time.thread_time()
            megabytes.append(sum(p.memory_full_info().pss for p in everyone) / _MEGABYTE)
            measuring += time.thread_time() - start
        used = _cpu_seconds(plumbing) - before[0] - measuring
        total = _cpu_seconds(everyone) - before[1] - measuring

    print(
        f"Broker, worker and the trainer's whole process: {100 * used / total:.2f}% of the CPU used"
    )
    tenth = max(epochs // 10, 1)
    medians = (statistics.median(megabytes[i : i + tenth]) for i in range(0, epochs, tenth))
    print(f"PSS of all processes in MB, by tenths of {epochs} epochs:", *map(round, medians))
