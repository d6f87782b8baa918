"""An open file travels layer by layer: its text wrapper, its buffer and its descriptor.

On the trainer's host the descriptor keeps its number. Elsewhere, and in a message, the file is
opened again by its path.
"""

import ctypes
import fcntl
import gc
import io
import logging
import operator
import os
import stat
import struct
import sys
import weakref
from typing import Any, NamedTuple

from feedline._snapshot import descriptors, mappings, placeholder
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.shared_file import SharedFile

Reduction = tuple[Any, ...]

_BUFFERED = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
FILE_TYPES = (io.TextIOWrapper, *_BUFFERED, io.FileIO)
_STREAMS = "stdin", "stdout", "stderr"
_ALIKE_EVERYWHERE = "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"

_written: "weakref.WeakSet[Any]" = weakref.WeakSet()  # In an executor.


class _Path(NamedTuple):
    path: str
    flags: int
    position: int
    inode: int  # It makes the snapshot differ when another file has taken the path.


def reduce(mapped: Mappings, file: Any) -> Reduction:
    if stream := standard_stream(file):
        return operator.attrgetter(stream), (sys,)
    base: Any = next(kind for kind in FILE_TYPES if isinstance(file, kind))
    raw = _raw(file)
    if not isinstance(raw, io.FileIO):
        raise TypeError("it is not an ordinary file")
    attributes = {name: value for name, value in vars(file).items() if name != "__IOBase_closed"}
    if raw.closed:
        return _closed, (type(file), base, raw.mode, attributes, vars(raw).get("name"))
    mode = os.fstat(raw.fileno()).st_mode
    is_pipe = stat.S_ISFIFO(mode) and not (mapped.is_remote or raw.readable())
    if not (stat.S_ISREG(mode) or is_pipe or is_alike_everywhere(raw)):
        mapped.descriptors.awaits_replies |= stat.S_ISFIFO(mode)
        raise TypeError("it is not an ordinary file")
    is_numbered = not mapped.is_remote and not stat.S_ISCHR(mode)
    position = file.tell() if raw.readable() and stat.S_ISREG(mode) else None
    if raw.writable() and not is_pipe:
        file.flush()  # What the trainer wrote first comes first, and can be read.
    if file is raw:
        if is_numbered:
            mapped.descriptors.add(raw.fileno(), raw)
        return _open, (type(raw), raw.fileno() if is_numbered else _path(raw), raw.mode, attributes)

    if position is not None and is_numbered and raw.writable():
        if position != raw.tell():
            file.seek(position)  # It gives back what it has read ahead.
        position = None
    if base is io.TextIOWrapper:
        options = file.encoding, file.errors, _newline(file), file.line_buffering
        arguments: tuple[Any, ...] = (file.buffer, *options, file.write_through)
    else:
        arguments = raw, base.__sizeof__(file) - type(file).__basicsize__
    return _wrap, (type(file), base, arguments, position, attributes)


def standard_stream(file: Any) -> str | None:
    """Its path from `sys`, if it stands for one of the executor's own streams."""
    for name in _STREAMS:
        if file is getattr(sys, name) or file is getattr(sys, f"__{name}__"):
            return name
    raw = _raw(file)
    if isinstance(raw, io.FileIO) and not raw.closed and raw.fileno() < len(_STREAMS):
        name = _STREAMS[raw.fileno()]
        return name if isinstance(file, io.TextIOWrapper) else f"{name}.buffer"
    return None


def is_alike_everywhere(file: Any) -> bool:
    return os.readlink(f"/proc/self/fd/{file.fileno()}") in _ALIKE_EVERYWHERE


def _raw(file: Any) -> Any:
    binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
    return binary.raw if isinstance(binary, _BUFFERED) else binary


def _newline(file: io.TextIOWrapper) -> str | None:
    """No attribute tells it. It lies between the decoder and `errors`."""
    memory = ctypes.string_at(id(file), io.TextIOWrapper.__basicsize__)
    words = [word for (word,) in struct.iter_unpack("P", memory)]
    _, encoding, _, _, newline, errors, *_ = words[words.index(id(file.buffer)) :]
    if (encoding, errors) != (id(file.encoding), id(file.errors)):
        raise TypeError("this Python does not show how the file ends its lines")
    found: str | None = {id(part): part for part in gc.get_referents(file)}.get(newline)
    return found


def _path(raw: io.FileIO) -> _Path:
    status = os.fstat(raw.fileno())
    path = f"/proc/{os.getpid()}/fd/{raw.fileno()}"
    if status.st_nlink > 0:
        path = os.readlink(path)
    flags = fcntl.fcntl(raw, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
    if not raw.readable():
        return _Path(path, flags | os.O_APPEND, 0, status.st_ino)  # Several may write.
    return _Path(path, flags, raw.tell(), status.st_ino)


def _open(kind: Any, source: int | _Path, mode: str, attributes: dict[str, Any]) -> Any:
    if isinstance(source, int):
        if not descriptors.is_placed(source):
            return placeholder.make(
                f"the trainer has {attributes.get('name')!r} open and the dataset's code used it, "
                "but it is a pipe, or was closed and removed before executors started; open it in "
                "worker_init_fn"
            )
        # The number outlives the object, since the script may hold it too.
        arguments = source, mode, False
        kind = SharedFile if kind is io.FileIO and "+" in mode else kind
        return _wrap(kind, io.FileIO, arguments, None, attributes)
    if mappings.is_forbidden(source.path):
        return placeholder.make(mappings.FORBIDDEN)
    if not os.path.exists(source.path):
        return placeholder.make(
            f"the trainer has {source.path!r} open and the dataset's code used it, but the "
            "executor finds no such file; on a pool, mount the data at the same path on every "
            "worker"
        )
    arguments = os.open(source.path, source.flags), mode, True
    return _wrap(kind, io.FileIO, arguments, source.position or None, attributes)


def _wrap(
    kind: Any, base: Any, arguments: tuple[Any, ...], position: int | None, attributes: Any
) -> Any:
    if issubclass(type(arguments[0]), placeholder.Placeholder):
        return arguments[0]
    file = base.__new__(kind)
    vars(file).update(attributes)  # A subclass's methods may be called from here on.
    base.__init__(file, *arguments)
    vars(file).update(attributes)
    if position is not None:
        base.seek(file, position)
    if base is not io.FileIO and base.writable(file):
        _written.add(file)
    return file


def _closed(kind: Any, base: Any, mode: str, attributes: dict[str, Any], name: object) -> Any:
    blank = os.open(os.devnull, os.O_RDWR)
    is_raw = base is io.FileIO
    inner = blank if is_raw else _wrap(io.FileIO, io.FileIO, (blank, mode), None, {"name": name})
    file = _wrap(kind, base, (inner, mode) if is_raw else (inner,), None, attributes)
    base.close(file)
    return file


def flush() -> None:
    """In an executor, with each batch, so that a crash loses no write of an earlier one."""
    for file in list(_written):
        try:
            file.flush()
        except ValueError:
            _written.discard(file)  # It is closed.
        except OSError as error:
            _written.discard(file)
            logging.getLogger("feedline").warning("cannot write to %r: %s", file.name, error)
