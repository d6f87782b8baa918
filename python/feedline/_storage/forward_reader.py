"""What every file that Storage.open() gives has in common."""

import io
from typing import Any


class ForwardReader(io.RawIOBase):
    def __init__(self, start: int, stop: int) -> None:
        self._position, self._stop = start, stop

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self.closed:
            raise ValueError("the file is closed")
        count = self._read_into(memoryview(buffer).cast("B")[: self._stop - self._position])
        self._position += count
        return count

    def _read_into(self, view: memoryview) -> int:
        """From `_position`. The view is empty at the end."""
        raise NotImplementedError
