"""The progress cell of a task that is suspected of ending its workers."""

from feedline import _task_loop
from feedline._batch.maker import BATCH_STEP, NO_STEP


class AnnouncedProgress:
    """The cell dies with the worker, so the trainer is told of each step before it is taken."""

    def __init__(self, loop: _task_loop.TaskLoop, replayed: int) -> None:
        """A stream's first `replayed` samples have been made before, and may be millions."""
        self._loop = loop
        self._cell = loop.progress().data
        self._replayed = replayed

    def __getitem__(self, word: int) -> int:
        return int(self._cell[word])

    def __setitem__(self, word: int, value: int) -> None:
        if word == 0 and value != NO_STEP and value % BATCH_STEP >= self._replayed:
            self._cell[0] = NO_STEP  # The wait is no part of any sample's time.
            self._loop.announce(value)
        self._cell[word] = value
