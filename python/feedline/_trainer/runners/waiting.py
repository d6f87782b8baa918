"""What the trainer does while it waits for workers: it warns of a stall, and keeps a timeout."""

import time
from collections.abc import Callable

from feedline import _native
from feedline._trainer import log
from feedline._trainer.runners.runner import BatchTimeout

START_SECONDS = 60.0  # Executors' start does not count against a timeout, up to this long.


def check(
    stopwatch: _native.Stopwatch,
    timeout: float,
    started_at: float | None,
    explain: Callable[[], str],
) -> None:
    """`timeout` is for each batch, unless it is 0. `started_at` is the newest worker's."""
    is_stalled, waited = stopwatch.is_stalled(), stopwatch.stalled_seconds()
    if is_stalled:
        log.warn(f"still waiting after {waited:.0f} s{explain()}")
    since_start = waited - START_SECONDS if started_at is None else time.monotonic() - started_at
    if 0 < timeout < min(waited, since_start):
        error = BatchTimeout(f"DataLoader timed out after {timeout} seconds")  # In torch's words.
        error.add_note(f"It was waiting{explain()}")
        raise error
