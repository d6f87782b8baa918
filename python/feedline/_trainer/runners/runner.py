"""What an epoch needs from whoever makes its batches: a pool's executors, or the trainer itself."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from feedline import _native
from feedline._batch import keyed
from feedline._batch.keyed_task import BatchRequest
from feedline._batch.packing import Unpacker
from feedline._batch.results import Reply
from feedline._errors import Error
from feedline._snapshot.class_table import ClassTable
from feedline._trainer.runners.inputs import Input

STALL_WARNING_SECONDS = 30.0

# Says in words what a maker is doing, from its step.
Describe = Callable[[int | None], str]


class BatchTimeout(Error, RuntimeError):
    """A batch has taken longer than a torch loader's `timeout`. It may still come."""


class Answer(NamedTuple):
    reply: Reply  # Its errors are exceptions, and its values are packed.
    unpacker: Unpacker | None


class Queue:
    """Runs tasks, and gives their answers in order. Dropping it abandons them.

    Dropping a lane dismisses its executor. Dropping the last of those that share a stopwatch waits
    until they have all exited.
    """

    stopwatch: _native.Stopwatch

    def supply(self, task: Any, batches: int, given: Input | None = None) -> None:
        """Raises feedline.Error, and supplies nothing, if the task cannot be sent."""
        raise NotImplementedError

    def peek(self, describe: Describe | None) -> Answer | str | None:
        """The oldest task's answer, or why it has none. With `describe`, it waits."""
        raise NotImplementedError

    def arrived(self) -> Iterator[Answer]:
        """The answers that have come, from the oldest on. It changes nothing."""
        return iter(())

    def attend(self, describe: Describe) -> None:
        """For each 0.1 s of waiting outside peek(): relays output, and notices a stall."""

    def pid(self) -> int | None:
        """Of a lane's executor on this host. It waits for one that a supplied task is starting."""
        return None

    def drop(self) -> None:
        """Moves on to the next task."""
        raise NotImplementedError


class Runner:
    class_table: ClassTable
    is_native = False  # Then a task is one batch, and runs no code of the user's.
    shares_with_trainer = False  # Whether its executors may see the trainer's later writes.

    @functools.cached_property
    def spare_inputs(self) -> list[Input]:
        return []

    def queue(self, stopwatch: _native.Stopwatch, lanes: int = 0) -> Queue:
        """With `lanes`, one of that many, whose tasks all go to one new executor."""
        raise NotImplementedError

    def describe_step(self, step: int | None, requests: list[BatchRequest]) -> str:
        """What is being done at this step of a KeyedTask."""
        return keyed.describe_step(step, requests)

    def discard(self) -> None:
        """The job could not start, so the next epoch is not to reuse it."""

    def is_stale(self) -> bool:
        """Whether its executors are unfit for another epoch."""
        return False

    def may_run_ahead(self, context: _native.LoaderContext) -> bool:
        """Whether its executors could begin on the next epoch."""
        return bool(context.executors) and not self.shares_with_trainer and not self.is_stale()

    def pids(self) -> list[int]:
        """Of its executors on this host that have started and have not been reaped."""
        return []

    def wind_down(self) -> None:
        """Stops its queues, dismisses its executors, and waits until they have exited.

        Each finishes its task and cleans up, or is killed after a few seconds. New queues work.
        """


class WrappingRunner(Runner):
    """Its tasks go to the last of some other runners."""

    def __init__(self, first: Runner) -> None:
        self.runners = [first]
        self.class_table = first.class_table
        self.shares_with_trainer = first.shares_with_trainer

    def discard(self) -> None:
        self.runners[0].discard()

    def is_stale(self) -> bool:
        return any(runner.is_stale() for runner in self.runners)

    def pids(self) -> list[int]:
        return [pid for runner in self.runners for pid in runner.pids()]

    def wind_down(self) -> None:
        for runner in self.runners:
            runner.wind_down()
