"""Notices when the way in which records are being read does not suit their files."""

import contextlib
import logging
import resource
import time
from collections.abc import Iterator, Sequence

from feedline._records.blocks import Block

_SLOW_RECORD_SECONDS = 0.00025
_TIMED_RECORDS, _SLOW_SPELLS = 64, 3
_WASTE = 20  # Records that are read for each one that is used.
_LEAST_USED = 16  # Fewer are someone's look at the data.

_log = logging.getLogger("feedline")


class Pace:
    """Whether reading single records has kept waiting, as it does on a network's file system."""

    def __init__(self) -> None:
        self.is_slow = False
        self._seconds, self._waits, self._records, self._spells = 0.0, 0, 0, 0

    @contextlib.contextmanager
    def timing(self, records: int) -> Iterator[None]:
        start, waits = time.monotonic(), _waits()
        yield
        self._seconds += time.monotonic() - start
        self._waits += _waits() - waits
        self._records += records
        if self._records >= _TIMED_RECORDS:
            is_late = self._seconds > _SLOW_RECORD_SECONDS * self._records
            self._spells = self._spells + 1 if is_late and self._waits >= self._records / 4 else 0
            self._seconds, self._waits, self._records = 0.0, 0, 0
            self.is_slow |= self._spells >= _SLOW_SPELLS


def _waits() -> int:
    """Parsing takes time too, and so does waiting for a core, but neither counts here."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class Waste:
    """Warns once if whole blocks are read for a few of their records."""

    def __init__(self) -> None:
        self._used = self._records = self._bytes = 0
        self._has_warned = False

    def add(self, used: int, read: Sequence[Block], most_records: int, most_bytes: int) -> None:
        """It judges each time that more than so many records or bytes have been read."""
        self._used += used
        self._records += sum(block.records for block in read)
        self._bytes += sum(block.cost for block in read)
        is_much = self._records > most_records or self._bytes > most_bytes
        if not is_much or self._used < _LEAST_USED:
            return
        if self._records > _WASTE * self._used and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%d records have been read to give %d, since Parquet and compressed files are read "
                "in blocks; give the source itself to feedline.Loader, with shuffle=True and no "
                "sampler, and split the data by files and not with Subset",
                self._records,
                self._used,
            )
        self._used = self._records = self._bytes = 0
