"""A file that executors both write to and read from."""

import io
import os
from typing import Any


class SharedFile(io.FileIO):
    """Writes go on from the position that all share with the trainer, as after a fork.

    A seek and the reads after it use a position of this executor's own, so that readers do not
    disturb each other. The next write starts there, and moves the shared position.
    """

    _own: int | None = None

    # These two go through readinto(), as FileIO's own do not.
    def read(self, size: int | None = -1, /) -> bytes:
        return io.RawIOBase.read(self, -1 if size is None else size)

    def readall(self) -> bytes:
        return io.RawIOBase.readall(self)

    def readinto(self, buffer: Any, /) -> int:
        start = self.tell()
        size = os.preadv(super().fileno(), [buffer], start)
        self._own = start + size
        return size

    def write(self, data: Any, /) -> int:
        if self._own is None or "a" in self.mode:
            self._own = None
            return super().write(data)
        size = os.pwrite(super().fileno(), data, self._own)
        super().seek(self._own + size)
        self._own = None
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_CUR:
            return self.seek(self.tell() + offset) if offset else self.tell()
        if whence == os.SEEK_SET and offset >= 0:
            self._own = int(offset)
        else:
            position = super().seek(offset, whence)
            self._own = position if offset else None  # From the very end, all may append.
            return position
        return self._own

    def tell(self) -> int:
        return super().tell() if self._own is None else self._own

    def truncate(self, size: int | None = None, /) -> int:
        return super().truncate(self.tell() if size is None else size)

    def fileno(self) -> int:
        """The caller may go on from the descriptor's position."""
        if self._own is not None:
            super().seek(self._own)
        return super().fileno()
