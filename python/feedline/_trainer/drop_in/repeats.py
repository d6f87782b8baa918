"""Warns when the workers of a loader draw the same random numbers as each other."""

from feedline._batch.worker_draws import DrawTrace
from feedline._trainer import log

_told: set[str] = set()


class Repeats:
    """For one set of workers."""

    def __init__(self) -> None:
        self._lanes: dict[tuple[str, bytes], int] = {}  # That first showed each sign.
        self._has_found = False

    def compare(self, lane: int, traces: list[DrawTrace]) -> None:
        names = [
            name
            for name, signs in traces
            if {self._lanes.setdefault((name, sign), lane) for sign in signs} != {lane}
        ]
        if names and not self._has_found and not _told.intersection(names):
            log.warn(
                f"the loader's workers repeat each other's random draws, as torch's do, since "
                f"each has {' and '.join(names)} in the same state. Seed that in worker_init_fn "
                'from get_worker_info().seed, or pass seeding="batch" (--seeding batch)'
            )
        self._has_found |= bool(names)
        _told.update(names)
