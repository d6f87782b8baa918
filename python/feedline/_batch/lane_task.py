"""What a trainer tells the executor of a map-style dataset's lane, and what it learns back."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Checkpoint(NamedTuple):
    """What is known of a lane after one of its batches. Each part comes only now and then."""

    state: dict[str, Any] | None = None  # The dataset's own, under "dataset".
    draws: bytes | None = None  # The generators'.
    digest: int | None = None  # Of that batch.
    keeps_state: bool | None = None  # Whether more than generators has been seen to change.


class EarlierBatch(NamedTuple):
    """A batch that an earlier executor of the lane has made."""

    pickled: bytes
    fatal_steps: dict[int, str] | None
    digest: int | None = None  # Which it must have again.


Replay = Sequence[Checkpoint | EarlierBatch]


class LaneStart(NamedTuple):
    """Goes with an executor's first task."""

    lane: int
    epoch: int
    state: dict[str, Any] | None  # To load after worker_init_fn, in place of the job's first.
    replay: Replay
    fatal_steps: dict[int, str]  # For the first batch, from the executor that the lane has lost.
    sees_trainer: bool  # Through memory or pipes, so a batch made again may differ.
    looks_for_repeats: bool


class LaneTask(NamedTuple):
    start: LaneStart | None
    pickled: bytes | None  # A KeyedTask of one request. With None, the lane only starts.
