"""Weighs this process and all that it has started."""

import contextlib
import re
from pathlib import Path

import psutil


def _megabytes(file: str, field: str) -> float:
    return 1024e-6 * sum(map(int, re.findall(rf"^{field}: *(\d+)", Path(file).read_text(), re.M)))


_SHARED_BEFORE = _megabytes("/proc/meminfo", "Shmem")


def footprint() -> float:
    """The process tree's PSS in MB, plus the shared memory that PSS misses since no one maps it."""
    total = _megabytes("/proc/meminfo", "Shmem") - _SHARED_BEFORE
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            total += _megabytes(f"/proc/{process.pid}/smaps_rollup", "Pss_(?:Anon|File)")
    return total
