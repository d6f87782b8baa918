"""Reads what executors have written: their replies, arrays and errors."""

import os
from typing import Any, NamedTuple

from feedline import _native
from feedline._batch import exceptions, packing
from feedline._batch.arena import Array
from feedline._batch.results import Reply
from feedline._errors import Error
from feedline._snapshot.class_table import ClassTable


class RawResult(NamedTuple):
    error: Error | None
    # Each one's type, shape, offset and lookup, as Outcome in actors/protocol/task.hpp lists them.
    tensors: list[tuple[str, list[int], int, _native.TableLookup | None]]
    memory: Array
    slot: _native.Slot | None
    copy_limit: int
    worker: str  # Its title, in a shared pool.


def read(trailer: memoryview, class_table: ClassTable, worker: str = "") -> Reply:
    """Its errors are exceptions again."""
    reply = Reply.loads(trailer, class_table)
    if reply.setup_error is not None:
        reply.setup_error = _unpack_error(reply.setup_error, class_table, worker)
    for number, result in enumerate(reply.results):
        if result.error is not None or result.losses is not None:
            reply.results[number] = result._replace(
                error=result.error and _unpack_error(result.error, class_table, worker),
                losses=result.losses and result.losses._replace(worker=worker),
            )
    return reply


def read_raw(raw: RawResult, class_table: ClassTable) -> Reply:
    (_, (size,), _, _), *narrowed = raw.tensors
    reply = read(packing.read_trailer(raw.memory, size), class_table, raw.worker)
    for result in reply.results if narrowed else ():
        infos: list[Any] = [] if result.samples is None else result.value.arrays
        for number, info in enumerate(infos):
            if info.lookup is not None:
                _, _, offset, lookup = raw.tensors[info.lookup]
                infos[number] = info._replace(offset=offset, lookup=lookup)
    return reply


def _unpack_error(packed: exceptions.Packed, class_table: ClassTable, worker: str) -> BaseException:
    error = exceptions.unpack(packed, class_table)
    if worker:
        path, variable = map(os.fsencode, packed.absent or ("", ""))
        error.add_note(f"{_native.explain_missing(path, variable, worker) or f'On {worker}'}.")
    return error
