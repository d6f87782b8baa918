"""Samples what processes use, and says whether it has grown."""

import collections
import contextlib
import statistics

import psutil

from processes import has_ended

# What each may gain, beside a tenth of its earlier value.
SLACK = {"MB": 4, "descriptors": 4, "threads": 2, "processes": 2}


class Usage:
    def __init__(self):
        self._series = collections.defaultdict(list)  # By owner and unit.

    def sample(self, names):
        """`names` are by process id. The whole has every process under this one."""
        whole = collections.Counter(dict.fromkeys(SLACK, 0))
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if has_ended(process) and process.ppid() == psutil.Process().pid:
                    continue
                whole["processes"] += 1
                used = {
                    "MB": process.memory_full_info().pss / 1e6,
                    "descriptors": process.num_fds(),
                    "threads": process.num_threads(),
                }
                whole.update(used)
                if process.pid in names:
                    self._add(f"{names[process.pid]} {process.pid}", used)
        self._add("all", whole)

    def _add(self, owner, used):
        for unit, value in used.items():
            self._series[owner, unit].append(value)

    def trends(self):
        """For what lived a third of the run, the medians of its second fifth and of its last."""
        for (owner, unit), values in self._series.items():
            fifth = len(values) // 5
            if fifth and 3 * len(values) >= len(self._series["all", "MB"]):
                early = statistics.median(values[fifth : 2 * fifth])
                late = statistics.median(values[-fifth:])
                yield owner, unit, early, late, late <= 1.1 * early + SLACK[unit]
