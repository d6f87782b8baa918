"""`multiprocessing`'s values, locks and queues stay shared with executors on the trainer's host."""

import contextlib
import ctypes
import functools
import mmap
import os
import select
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline import _semaphores
from feedline._imports import imported
from feedline._snapshot import files, mappings
from feedline._snapshot.mappings import MappedFile, Mappings
from feedline._snapshot.placeholder import HostBoundError

_FLUSH_SECONDS = 5.0

_mapped_semaphores: list[mmap.mmap] = []  # In an executor, the memory of the locks,
_queues: list[Any] = []  # and the queues that write from a thread.


def table(mapped: Mappings) -> list[tuple[Any, Callable[[Any], Any]]]:
    found: list[tuple[Any, Callable[[Any], Any]]] = [
        (ctypes.Array.__base__, functools.partial(_reduce_value, mapped))
    ]
    for module, name, reducer in (
        ("synchronize", "SemLock", _reduce_lock),
        ("connection", "Connection", _reduce_pipe),
        ("queues", "Queue", _reduce_queue),
    ):
        if holder := imported(f"multiprocessing.{module}"):
            found.append((getattr(holder, name), functools.partial(reducer, mapped)))
    return found


@contextlib.contextmanager
def as_if_spawning() -> Iterator[None]:
    """`multiprocessing` lets its objects be pickled only for a process that it is starting."""
    context = imported("multiprocessing.context")
    if context is None:
        yield
        return
    before = context.get_spawning_popen()
    context.set_spawning_popen(object())
    try:
        yield
    finally:
        context.set_spawning_popen(before)


def after_fork() -> None:
    """Queues and managers' proxies let go of what is their parent's."""
    if util := imported("multiprocessing.util"):
        util._run_after_forkers()


def flush() -> None:
    """An executor may be killed, so what it has written or put on a queue goes with its batch."""
    files.flush()
    deadline = time.monotonic() + _FLUSH_SECONDS
    for queue in _queues:
        while (
            queue._thread is not None
            and queue._thread.is_alive()
            and not queue._notempty._waiters
            and select.select([], [queue._writer], [], 0)[1]
            and time.monotonic() < deadline
        ):
            time.sleep(0.0001)


def _reduce_value(mapped: Mappings, value: Any) -> Any:
    if mapped.is_remote and hasattr(value, "_wrapper"):
        raise HostBoundError("it is shared only within one host")
    address = ctypes.addressof(value)
    region = None if mapped.is_remote else mapped.find(address, ctypes.sizeof(value), value)
    if region is None and not isinstance(value, ctypes.Array):
        return value.__reduce_ex__(5)
    kind, lengths = type(value), list[int]()
    while hasattr(kind, "_length_"):  # An array's type has no name by which to find it.
        kind, lengths = kind._type_, [kind._length_, *lengths]
    if region is None:
        kind.from_buffer(bytearray(ctypes.sizeof(kind))).__reduce__()  # It refuses pointers.
        return _value_at, (kind, lengths, bytearray(value), 0)
    return _value_at, (kind, lengths, region, address - region.start)


def _value_at(kind: Any, lengths: list[int], memory: mmap.mmap | bytearray, offset: int) -> Any:
    for length in lengths:
        kind *= length
    return kind.from_buffer(memory, offset)


def _reduce_lock(mapped: Mappings, lock: Any) -> Any:
    inner, source = lock._semlock, None
    if inner.name is None:
        if type(inner).__module__ != _semaphores.__name__:
            raise TypeError(
                "it was made before feedline.patch(); call that first, or make it with "
                "multiprocessing.get_context('spawn')"
            )
        if inner not in _semaphores.descriptors:
            raise TypeError("the process has too many locks to keep a descriptor for each")
        source = mappings.source_of(_semaphores.descriptors[inner])
    mapped.kept.append(lock)
    return _lock, (type(lock), inner.kind, inner.maxvalue, inner.name, source)


def _lock(kind: Any, flavour: int, most: int, name: str | None, source: MappedFile | None) -> Any:
    address = 0
    if source is not None:
        _mapped_semaphores.append(mappings.map_again(0, 0, source, 0, mmap.ACCESS_WRITE))
        address = mappings.address_of(_mapped_semaphores[-1])
    lock = kind.__new__(kind)
    lock.__setstate__((address, flavour, most, name))
    return lock


def _reduce_pipe(mapped: Mappings, end: Any) -> Any:
    if not stat.S_ISFIFO(os.fstat(end.fileno()).st_mode):
        raise TypeError("it is a socket, which cannot be opened again; use Pipe(duplex=False)")
    mapped.kept.append(end)
    return _pipe, (type(end), mappings.source_of(end.fileno()), end.readable)


def _pipe(kind: Any, source: MappedFile, is_read: bool) -> Any:
    file = os.open(source.checked(), (os.O_RDONLY if is_read else os.O_WRONLY) | os.O_NONBLOCK)
    os.set_blocking(file, True)
    return kind(file, readable=is_read, writable=not is_read)


def _reduce_queue(_: Mappings, queue: Any) -> Any:
    return _queue, (type(queue),), queue.__getstate__()


def _queue(kind: Any) -> Any:
    _queues.append(kind.__new__(kind))
    return _queues[-1]
