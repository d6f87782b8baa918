"""The three kinds of Python job, as their makers get them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

# A loader's executors may together grow by this part of their rank's or worker's memory.
GROWTH_SHARE = 1 / 2


class FirstTask(NamedTuple):
    """A task that may be an executor's first, with the fields of its job that change each epoch.

    Those are kept out of the snapshot, so that one which is loaded can serve the next epoch too.
    """

    job_fields: dict[str, Any]
    task: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    rank: int
    world_size: int
    num_workers: int
    growth_limit_bytes: int  # For each executor.
    batch_size: int | None  # None gives single samples. A keyed task brings its own size.
    sends_levels: bool = False  # Whether images are to cross a network or a bus as uint8.
    # The trainer's loggers that are not as new: whether each has handlers, and propagates.
    loggers: tuple[tuple[str, bool, bool], ...] = ()
    is_routed: bool = False  # It is the drop-in's.
    # None of the user's code runs, and nothing that the trainer does can change a batch.
    is_self_contained: bool = False
    may_fork: bool = False  # The framework would have forked its workers, on this host.

    @property
    def roots(self) -> dict[str, Any]:
        """The user's own objects, by their names."""
        names = "dataset", "collate_fn", "worker_init_fn", "function"
        return {name: getattr(self, name, None) for name in names}

    @property
    def has_lanes(self) -> bool:
        return False


@dataclasses.dataclass(frozen=True, kw_only=True)
class CallJob(Job):
    """A worker stage's or a CpuPool's. Each task has an input."""

    function: Callable[[Any], Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetJob(Job):
    dataset: Any
    collate_fn: Callable[[Any], Any] | None = None
    worker_init_fn: Callable[[int], object] | None = None
    on_error: str = "raise"
    seed: int = 0
    native: bool = False  # Whether its executors do Pillow's heavier work natively.
    asks_state: bool = True  # Whether lanes call the dataset's state_dict().
    # The rest is for the drop-in.
    # For each lane, the seed of `random` and torch and that of NumPy. They are set only once.
    lane_seeds: tuple[tuple[int, list[int]], ...] | None = None
    # The name and identity that `multiprocessing` would give each worker of a torch DataLoader.
    torch_workers: tuple[tuple[str, tuple[int, ...]], ...] = ()
    trainer_pid: int = 0  # If it would be their parent, and is on their host.
    framework: Any = None  # One of its classes, so that executors start with it, as forks would.
    # For each lane, the states that its "dataset" and "iterator" are to load before its first pass.
    first_states: tuple[dict[str, Any], ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeyedJob(DatasetJob):
    """A map-style dataset's."""

    is_mixed: bool = False  # Its dataset is a Mix, and its keys count through the parts joined.
    in_lanes: bool = False  # Each of which stands for one of a framework's workers.
    state_every: int = 1  # Lanes ask only for the batches that end each so many, if any.
    may_run_ahead: bool = False  # Into the next epoch, if executors show that no one could tell.

    @property
    def has_lanes(self) -> bool:
        return self.in_lanes


@dataclasses.dataclass(frozen=True, kw_only=True)
class StreamJob(DatasetJob):
    """An iterable dataset's."""

    drop_last: bool = False

    @property
    def has_lanes(self) -> bool:
        return True
