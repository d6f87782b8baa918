"""What an epoch needs from whoever makes its batches: a pool's executors, or the trainer itself."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from feedline import _native
from feedline._batch.job import Reply
from feedline._batch.packing import Unpacker
from feedline._errors import Error
from feedline._snapshot.namesakes import Namesakes
from feedline._trainer.python_jobs.inputs import Input

# Says in words what a maker is doing, from its step.
Describe = Callable[[int | None], str]


class Overdue(Error, RuntimeError):
    """A batch has taken longer than a torch loader's `timeout`. It may still come."""


def overdue(timeout: float, story: str) -> Overdue:
    error = Overdue(f"DataLoader timed out after {timeout} seconds")  # In torch's words.
    error.add_note(story)
    return error


class Answer(NamedTuple):
    reply: Reply  # Its errors are exceptions, and its values are packed.
    unpacker: Unpacker | None


class Queue(Protocol):
    """Runs tasks, and gives their answers in order. Dropping it abandons them.

    Dropping a lane dismisses its executor. Dropping the last of those that share a stopwatch waits
    until they have all exited.
    """

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        """Raises feedline.Error, and supplies nothing, if the task cannot be sent."""

    def peek(self, describe: Describe | None) -> Answer | str | None:
        """The oldest task's answer, or why it has none. With `describe`, it waits."""

    def attend(self, describe: Describe) -> None:
        """For each 0.1 s of waiting outside peek(): relays output, and notices a stall."""

    def pid(self) -> int | None:
        """Of a lane's executor on this host. It waits for one that a supplied task is starting."""

    def drop(self) -> None:
        """Moves on to the next task."""


class Runner(Protocol):
    namesakes: Namesakes
    spare_inputs: list[Input]
    shares_with_trainer: bool  # Whether its executors may see the trainer's later writes.

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> Queue:
        """With `lanes`, one of that many, whose tasks all go to one new executor."""

    def discard(self) -> None:
        """The job could not start, so the next epoch is not to reuse it."""

    def is_stale(self) -> bool:
        """Whether its executors are unfit for another epoch."""

    def pids(self) -> list[int]:
        """Of its executors on this host that have started and have not been reaped."""

    def wind_down(self) -> None:
        """Stops its queues, dismisses its executors, and waits until they have exited.

        Each finishes its task and cleans up, or is killed after a few seconds. New queues work.
        """
