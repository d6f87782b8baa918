"""Loads a snapshot, in a template or an executor."""

import io
import itertools
import logging
import mmap
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feedline._errors import SnapshotError
from feedline._snapshot import (
    definitions,
    descriptors,
    edits,
    empty_modules,
    placeholder,
    project_text,
    registrations,
    settings,
    versions,
)
from feedline._snapshot.class_table import ClassTable
from feedline._snapshot.snapshot import Entry, Header, Restored, Role, without_collection
from feedline._snapshot.surroundings import Surroundings

# All that was loaded. In a fork, no destructor would run because an object was of no use.
_kept: list[object] = []


def restore(
    files: Sequence[int], trainers: versions.Versions | None, enter: Callable[[Surroundings], None]
) -> Restored:
    """Writes to the job's arrays stay in the process that makes them."""
    first, *others = (mmap.mmap(file, 0, access=mmap.ACCESS_COPY) for file in files)
    with first, without_collection():
        header: Header = pickle.load(first)
        if trainers is not None and header.has_bytecode:
            versions.require_same_bytecode(trainers)
        sys.argv[:] = header.argv
        descriptors.install(header.descriptors)
        enter(header.surroundings)
        empty_modules.install(header.outlines)
        project_text.install(header.sources, header.lines)
        placeholder.reasons[:] = header.reasons
        settings.write(header.settings)
        buffers = [memoryview(others[part])[at : at + size] for part, at, size in header.buffers]
        loaded = _Pickles(first, buffers).load_all(header.entries)
        _kept.append(loaded)
        # Only now, since references to the libraries' objects lead through their first state.
        _apply_edits(header.entries, loaded)
        by_role = {entry.role: value for entry, value in zip(header.entries, loaded, strict=True)}
        settings.write(header.settings)  # Loading may have imported what sets its own.
        if not isinstance(by_role[Role.registrations], _Failure):
            registrations.write(by_role[Role.registrations])
    if settings.missed and by_role[Role.job].may_fork:
        raise SnapshotError(settings.missed[0])
    placeholder.raised.clear()
    generators, by_value = by_role[Role.tables]
    held = [it for it in generators if not issubclass(type(it), placeholder.Placeholder)]
    return Restored(by_role[Role.job], held, ClassTable(by_value))


class _Failure(NamedTuple):
    reason: str


class _Pickles:
    """A run of pickles with one memo. Those that the job may not need may fail."""

    def __init__(self, file: mmap.mmap, buffers: list[memoryview]) -> None:
        self._file, self._start, self._buffers = file, file.tell(), buffers
        self._unpickler = _Unpickler(file, buffers=buffers)

    def load_all(self, entries: list[Entry]) -> list[Any]:
        loaded = [self._load(entry) for entry in entries]
        _kept.append(self._unpickler)
        return loaded

    def _load(self, entry: Entry) -> Any:
        try:
            return self._unpickler.load()[0]
        except BaseException as error:
            subject = definitions.loading[-1] if definitions.loading else entry.subject
            is_needed = entry.role in (Role.job, Role.needed, Role.tables)
            if is_needed or not isinstance(error, Exception):
                error.add_note(f"While loading {subject}.")
                raise
            failure = _Failure(
                f"{subject} cannot be sent to executors, where loading it raised "
                f"{type(error).__name__}: {error}; set it in worker_init_fn"
            )
        definitions.loading.clear()
        self._skip(entry, placeholder.make(failure.reason))
        return failure

    def _skip(self, entry: Entry, missing: object) -> None:
        """An unpickler's memo cannot be set, so a new one loads each item of the old."""
        memo = self._unpickler.memo.copy()
        items = (memo.get(number, missing) for number in itertools.count())
        step = pickle.NONE + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP
        program = pickle.PROTO + b"\5" + step * entry.memo_size + pickle.NONE + pickle.STOP
        reader = _Reader(io.BytesIO(program))
        self._unpickler = _Unpickler(reader, buffers=self._buffers[entry.buffer_count :])
        self._unpickler.items = items
        self._unpickler.load()
        self._unpickler.items = None
        self._file.seek(self._start + entry.end)
        reader.source = self._file


class _Reader:
    def __init__(self, source: Any) -> None:
        self.source = source

    def read(self, size: int) -> Any:
        return self.source.read(size)

    def readline(self) -> Any:
        return self.source.readline()


class _Unpickler(pickle.Unpickler):
    """A persistent id is the object itself, unless `items` has others to give."""

    items: Any = None

    def persistent_load(self, value: Any) -> Any:
        return value if self.items is None else next(self.items)


def _apply_edits(entries: list[Entry], loaded: list[Any]) -> None:
    for place, entry in enumerate(entries):
        if entry.role is not Role.target:
            continue
        if isinstance(target := loaded[place], _Failure):
            if entry.subject:
                logging.getLogger("feedline").warning("%s", target.reason)
            continue
        holder, keys, removed, order, is_remade = target
        values = loaded[place + 1]
        if isinstance(values, _Failure):
            if any(is_remade):
                continue
            values = [placeholder.withhold(values.reason.encode())] * len(keys)
        edits.apply(holder, list(zip(keys, values, strict=True)), removed, order)
