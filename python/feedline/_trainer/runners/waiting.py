"""What the trainer does while it waits for executors: it warns of a stall, and keeps a timeout."""

import time

from feedline import _native
from feedline._errors import SnapshotError
from feedline._trainer import log
from feedline._trainer.runners.executors import Executors
from feedline._trainer.runners.runner import Describe, batch_timeout

START_SECONDS = 60.0  # Executors' start does not count against a timeout, up to this long.
_STUCK_SECONDS = 2.0  # For an answer, once an executor has used what only a fork has.


def attend(
    queue: _native.Queue,
    executors: Executors,
    stopwatch: _native.Stopwatch,
    timeout: float,
    describe: Describe,
) -> None:
    """`timeout` is for each batch, unless it is 0."""
    is_stalled, waited = stopwatch.is_stalled(), stopwatch.stalled_seconds()
    if executors.needs_fork and waited > _STUCK_SECONDS:
        raise SnapshotError(executors.needs_fork)
    if is_stalled:
        log.warn(f"still waiting after {waited:.0f} s{queue.explain_wait(describe)}")
    if executors.started_at is None:
        waited -= START_SECONDS
    else:
        waited = min(waited, time.monotonic() - executors.started_at)
    if 0 < timeout < waited:
        raise batch_timeout(timeout, f"It was waiting{queue.explain_wait(describe)}")
