"""Runs commands, each in a process group of its own, so that none can outlast its time."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

_POLL_SECONDS = 0.05
_SECONDS_TO_PRINT_STACKS = 1


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    command: Sequence[str | Path]
    limit_seconds: float


@dataclasses.dataclass(frozen=True)
class Ending:
    task: Task
    status: int | None  # Negative for a signal. None if it was stopped, or never started.
    output: str
    seconds: float = 0
    why_not_started: str = ""


class _Running:
    def __init__(self, task: Task, end: float) -> None:
        self._task = task
        self._start = time.monotonic()
        self._end = min(self._start + task.limit_seconds, end)
        self._aborted_at: float | None = None
        # Not a pipe, which any process that it leaves behind would hold open.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            task.command,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def poll(self, must_stop: bool) -> Ending | None:
        """It never waits for the process, which a stuck driver may keep from dying."""
        now, status = time.monotonic(), self._process.poll()
        if self._aborted_at is None:
            if status is not None:
                return self._finish(status, now)
            if must_stop or now >= self._end:
                self._aborted_at = now
                self._process.send_signal(signal.SIGABRT)  # Python then prints its stacks.
        elif status is not None or now >= self._aborted_at + _SECONDS_TO_PRINT_STACKS:
            return self._finish(None, self._aborted_at)
        return None

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _finish(self, status: int | None, end: float) -> Ending:
        self.kill()
        with self._output:
            return Ending(self._task, status, _ends_of(self._output.fileno()), end - self._start)


def _ends_of(file: int, most: int = 200_000) -> str:
    if (size := os.fstat(file).st_size) <= most:
        data = os.pread(file, most, 0)
    else:
        gap = f"\n[{size - most} bytes are left out]\n".encode()
        data = os.pread(file, most // 2, 0) + gap + os.pread(file, most // 2, size - most // 2)
    return data.decode(errors="replace")


def run(
    tasks: Sequence[Task],
    end: float,
    is_interrupted: Callable[[], bool],
    width: int = 1,
    most_width: int = 1,
) -> Iterator[Ending]:
    """Gives each task's ending as it comes, the last about a second after `end` at the latest.

    `width` tasks run at a time. Hung ones would use up the time of those behind them, so while
    the starts are behind an even pace, up to `most_width` run.
    """
    begin, waiting = time.monotonic(), list(tasks)
    running: list[_Running] = []
    try:
        while waiting or running:
            while waiting:
                now, task = time.monotonic(), waiting[0]
                started_share = 1 - len(waiting) / len(tasks)
                is_late = now >= begin + started_share * (end - task.limit_seconds - begin)
                if is_interrupted() or now >= end:
                    why = "the run was interrupted" if is_interrupted() else "no time was left"
                    yield Ending(task, None, "", why_not_started=why)
                elif len(running) < (max(width, most_width) if is_late else width):
                    try:
                        running.append(_Running(task, end))
                    except OSError as error:
                        yield Ending(task, None, "", why_not_started=str(error))
                else:
                    break
                del waiting[0]
            time.sleep(_POLL_SECONDS)
            for each in list(running):
                if ending := each.poll(is_interrupted()):
                    running.remove(each)
                    yield ending
    finally:
        for each in running:
            each.kill()
