"""What the maker of a task answers."""

import array
import dataclasses
from typing import Any, NamedTuple

from feedline import _source_base, _traffic
from feedline._batch.failures import Losses
from feedline._batch.keyed_task import brief
from feedline._batch.slot_arrays import ArrayInfo, Packed
from feedline._snapshot.class_table import ClassTable


class BatchResult(NamedTuple):
    """One batch, or the error that takes its place. With neither, it is nothing."""

    samples: int | None  # None if there is no batch.
    value: Any = None
    error: Any = None
    losses: Losses | None = None
    bookmark: Any = None  # In a lane, the place after it.


class TaskCost(NamedTuple):
    """As trainer_client/monitoring/meters.hpp has it."""

    batches: int = 0
    samples: int = 0
    size: int = 0
    seconds: float = 0.0
    transfer_seconds: float = 0.0
    sample_seconds: bytes = b""  # As float32.
    slowest_seconds: float = 0.0
    slowest_sample: str = ""
    files: Any = None  # A _source_base.FileWork.
    is_first: bool = False
    storage: Any = None  # A _traffic.Counts.


class CostMeter:
    """What a maker notes during one task."""

    def __init__(self) -> None:
        self.sample_seconds = array.array("f")
        self.transfer_seconds = self.slowest_seconds = 0.0
        self.slowest_sample: Any = None  # Its key, or its number in a lane.

    def add_sample(self, key: object, seconds: float) -> None:
        self.sample_seconds.append(seconds)
        if seconds > self.slowest_seconds:
            self.slowest_seconds, self.slowest_sample = seconds, key

    def add_together(self, samples: int, seconds: float) -> None:
        self.sample_seconds += array.array("f", [seconds / max(samples, 1)]) * samples

    def total(
        self, results: list[BatchResult], size: int, seconds: float, is_first: bool = False
    ) -> TaskCost:
        return TaskCost(
            len(results),
            sum(result.samples or 0 for result in results),
            size,
            seconds,
            self.transfer_seconds,
            self.sample_seconds.tobytes(),
            self.slowest_seconds,
            brief(self.slowest_sample).encode(errors="backslashreplace").decode(),
            (files := _source_base.take_work()) and tuple(files),
            is_first,
            _traffic.take_claimed(),
        )


@dataclasses.dataclass
class Reply:
    results: list[BatchResult]
    cost: TaskCost = TaskCost()  # noqa: RUF009  It is a tuple.
    only_computes: bool = False  # Its maker has shown that no one could tell how far it is.
    setup_error: Any = None  # The job could not be started; every task of it will say so.
    lane_lost: dict[int, str] | None = None  # The task reached a new executor, with these verdicts.
    origin: Any = None  # Where a lane's pass began, with its first batch.
    needs_fork: str | None = None  # Names what the task used that only a fork has.
    # From a keyed lane:
    has_diverged: bool = False  # A batch of its replay came out otherwise.
    fatal_steps: dict[int, str] | None = None  # The verdicts under which the batch was made.
    traces: list[Any] | None = None

    def dumps(self, class_table: ClassTable) -> bytes:
        """As plain tuples, which the training thread loads several times as fast as records."""
        results = []
        for samples, value, *more in self.results:
            if samples is not None:
                value = value.structure, [*map(tuple, value.arrays)]
            results.append((samples, value, *more))
        _, cost, *others = vars(self).values()
        return class_table.dumps((results, tuple(cost), others))

    @classmethod
    def loads(cls, data: memoryview, class_table: ClassTable) -> "Reply":
        plain, cost, others = class_table.loads(data)
        results = []
        for samples, value, error, losses, bookmark in plain:
            if samples is not None:
                structure, arrays = value
                value = _new(Packed, (structure, [_new(ArrayInfo, each) for each in arrays]))
            results.append(_new(BatchResult, (samples, value, error, losses, bookmark)))
        return cls(results, _new(TaskCost, cost), *others)


_new: Any = tuple.__new__
