"""What a trainer asks of the makers of batches, and what they answer."""

import dataclasses
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline._batch.absence import Absence
from feedline._batch.images import FileWork

MAX_FAILURES_IN_A_ROW = 100
# A loader's executors may together grow by this part of their rank's or worker's memory.
GROWTH_SHARE = 1 / 2
_MAX_LISTED_LOSSES = 64

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


def brief(key: object) -> str:
    return _brief.repr(key)


@dataclasses.dataclass(frozen=True)
class Job:
    rank: int
    world_size: int
    num_workers: int
    growth_limit_bytes: int  # For each executor.
    batch_size: int | None  # None gives single samples. A keyed task brings its own size.
    dataset: Any = None
    collate_fn: Callable[[Any], Any] | None = None
    worker_init_fn: Callable[[int], object] | None = None
    is_stream: bool = False
    drop_last: bool = False
    on_error: str = "raise"
    seed: int = 0
    native: bool = False  # Whether its executors do Pillow's heavier work natively.
    function: Callable[[Any], Any] | None = None  # In place of a dataset; each task has an input.
    # The trainer's loggers that are not as new: whether each has handlers, and propagates.
    loggers: tuple[tuple[str, bool, bool], ...] = ()
    # The rest is for the drop-in.
    is_routed: bool = False
    may_fork: bool = False  # The framework would have forked its workers, on this host.
    has_keyed_lanes: bool = False  # A map-style dataset's batches are made in lanes too.
    # For each lane, the seed of `random` and torch and that of NumPy. They are set only once.
    lane_seeds: tuple[tuple[int, list[int]], ...] | None = None
    asks_state: bool = True  # Whether lanes call the dataset's state_dict().
    state_every: int = 1  # Keyed lanes do so only for the batches that end each so many, if any.
    # The name and identity that `multiprocessing` would give each worker of a torch DataLoader.
    torch_workers: tuple[tuple[str, tuple[int, ...]], ...] = ()
    trainer_pid: int = 0  # If it would be their parent, and is on their host.
    framework: Any = None  # One of its classes, so that executors start with it, as forks would.
    # For each lane, the states that its "dataset" and "iterator" are to load before its first pass.
    first_states: tuple[dict[str, Any], ...] = ()

    @property
    def has_lanes(self) -> bool:
        return self.is_stream or self.has_keyed_lanes


# A batch's position in its epoch, its keys, and the groups of keys from which, in turn, to replace
# a failed one, or None for any index of the dataset. A keyed task is an epoch and a list of these.
Order = tuple[int, list[Any], list[list[Any]] | None]


@dataclasses.dataclass
class Losses:
    """The samples that a batch skipped or replaced."""

    count: int = 0
    leading: int = 0  # How many came before the first good sample,
    trailing: int = 0  # and after the last: the trainer joins runs across batches.
    listed: list[tuple[Any, str]] = dataclasses.field(default_factory=list)
    absent: Absence | None = None  # The first thing that one of them found missing.
    _good_samples: int = 0

    def add(self, key: object, cause: str, good_samples: int) -> None:
        if good_samples != self._good_samples:
            self._good_samples, self.trailing = good_samples, 0
        self.count += 1
        self.leading += good_samples == 0
        self.trailing += 1
        if len(self.listed) < _MAX_LISTED_LOSSES:
            self.listed.append((key, f"sample {brief(key)}: {cause}"))

    def close(self, good_samples: int) -> "Losses | None":
        if good_samples != self._good_samples:
            self.trailing = 0
        return self if self.count else None


class Made(NamedTuple):
    """One batch, or the error that takes its place. With neither, it is nothing."""

    samples: int | None  # None if there is no batch.
    value: Any = None
    error: Any = None
    losses: Losses | None = None
    bookmark: Any = None  # In a lane, the place after it.


@dataclasses.dataclass(slots=True)
class Effort:
    """What one task cost."""

    batches: int = 0
    samples: int = 0
    bytes: int = 0
    code_seconds: float = 0
    transfer_seconds: float = 0
    sample_seconds: list[float] = dataclasses.field(default_factory=list)
    slowest_seconds: float = 0
    slowest_sample: Any = None  # Its key, or its number in a lane.
    files: FileWork | None = None
    is_first: bool = False  # An executor's first task also pays for what is set up lazily.


@dataclasses.dataclass
class Reply:
    made: list[Made]
    effort: Effort
    setup_error: Any = None  # The job could not be started; every task of it will say so.
    lane_lost: dict[int, str] | None = None  # The task reached a new executor, with these verdicts.
    origin: Any = None  # Where a lane's pass began, with its first batch.
    needs_fork: str | None = None  # Names what the task used that only a fork has.
    # From a keyed lane:
    has_diverged: bool = False  # A batch of its recap came out otherwise.
    condemned: dict[int, str] | None = None  # The verdicts under which the batch was made.
    trails: list[Any] | None = None
    is_quiet: bool = False  # It has shown that nothing outside could tell how far it has come.
