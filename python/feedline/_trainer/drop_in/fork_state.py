"""Lets a late fork of the trainer be as one would have been when its epoch began."""

import contextlib
import os

from feedline._batch.job import Job
from feedline._batch.state_record import StateRecord
from feedline._snapshot import long_lists


class ForkState:
    """What a fork would have inherited just now, as far as that can be noted cheaply."""

    def __init__(self, job: Job, chunks: long_lists.ByList | None = None) -> None:
        self._record = StateRecord(job, chunks=chunks)
        self._record.let_go()
        self._environment = os.environ.copy()
        self._directory = None
        with contextlib.suppress(OSError):
            self._directory = os.getcwd()

    def restore(self) -> None:
        """In a fork that was made later."""
        self._record.rewind()
        if os.environ != self._environment:
            os.environ.clear()
            os.environ.update(self._environment)
        with contextlib.suppress(OSError):
            os.chdir(self._directory or ".")
