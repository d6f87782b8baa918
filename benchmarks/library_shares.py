"""Says by `perf` which libraries the CPU time of this process and its children goes to."""

import collections
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import psutil

_LIBRARIES = {
    "codec": "libavcodec|_miniaudio",
    "demuxer": "libavformat",
    "resampling and colours": "soxr|libswresample|libswscale|libavfilter",
    "feedline's C++": "_native|feedline",
    "Python and its modules": "python",
    "kernel": r"\[kernel",
    "all else": "",
}


def during(work: Callable[[], None]) -> dict[str, float]:
    """In percent. The processes must have started before."""
    tree = psutil.Process(), *psutil.Process().children(recursive=True)
    pids = ",".join(str(process.pid) for process in tree)
    with tempfile.TemporaryDirectory() as folder:
        samples = str(Path(folder, "samples"))
        record = ["perf", "record", "-qN", "-e", "cpu-clock", "-F999", "-o", samples, "-p", pids]
        with subprocess.Popen(record) as recorder:
            try:
                work()
            finally:
                recorder.send_signal(signal.SIGINT)
        script = ["perf", "script", "-i", samples, "-F", "ip,dso"]
        lines = subprocess.check_output(script, text=True).splitlines()
    counts = collections.Counter(map(_group, lines))
    return {f"{group}, %": 100 * counts[group] / len(lines) for group in _LIBRARIES}


def _group(sample: str) -> str:
    library = sample.rpartition("/")[2]
    return next(group for group, names in _LIBRARIES.items() if re.search(names, library))
