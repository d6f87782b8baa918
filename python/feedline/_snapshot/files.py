"""Open files travel as their paths, and are opened again."""

import fcntl
import io
import os
import stat
import sys
from pathlib import Path
from typing import IO, Any

from feedline._snapshot import mappings, placeholder

Reduction = tuple[Any, ...]

FILE_TYPES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)


def reduce_file(file: Any) -> Reduction:
    for name in ("stdout", "stderr"):
        if file is getattr(sys, name) or file is getattr(sys, f"__{name}__"):
            return getattr, (sys, name)
    binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
    raw = getattr(binary, "raw", binary)
    if type(raw) is not io.FileIO or not stat.S_ISREG((status := os.fstat(raw.fileno())).st_mode):
        raise TypeError("it is not an ordinary file")
    path = f"/proc/{os.getpid()}/fd/{raw.fileno()}"
    if status.st_nlink > 0:
        path = os.readlink(path)
    flags = fcntl.fcntl(raw, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
    options: dict[str, Any] = {"mode": raw.mode, "buffering": -1}
    if file is not binary:
        options.update(mode=raw.mode.replace("b", ""), encoding=file.encoding, errors=file.errors)
    # Executors are killed, not closed, and several may write.
    if file is raw or file.writable():
        options["buffering"] = 0 if file is binary else 1
    if not file.readable():
        flags |= os.O_APPEND
    position = file.tell() if file.readable() else 0
    name = raw.name if isinstance(raw.name, str) else path
    return _reopen, (name, path, flags, options, position, status.st_ino)


# The inode makes the snapshot differ when another file has taken the path.
def _reopen(
    name: str, path: str, flags: int, options: dict[str, Any], position: int, _inode: int
) -> IO[Any] | placeholder.Placeholder:
    if mappings.is_forbidden(path):
        return placeholder.make(mappings.FORBIDDEN)
    if not os.path.exists(path):
        return placeholder.make(
            f"the trainer has {path!r} open and the dataset's code used it, but the executor finds "
            "no such file; on a pool, mount the data at the same path on every worker"
        )
    file: IO[Any] = open(name, opener=lambda *_: os.open(path, flags), **options)  # noqa: SIM115
    file.seek(position)
    return file


def separate_positions() -> None:
    """Gives a forked executor its own place in each open file; a fork shares its parent's."""
    for link in list(Path("/proc/self/fd").iterdir()):
        number = int(link.name)
        if number > 2 and link.is_file() and not os.readlink(link).startswith("/memfd:"):
            flags = fcntl.fcntl(number, fcntl.F_GETFL)
            if flags & os.O_ACCMODE != os.O_WRONLY:
                own = os.open(link, flags & (os.O_ACCMODE | os.O_APPEND))
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, number, inheritable=os.get_inheritable(number))
                os.close(own)
