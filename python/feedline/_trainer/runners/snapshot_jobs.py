"""Snapshots a job, and opens it on the pool unless the last one is the same."""

import atexit
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Iterator

import xxhash

from feedline import _native
from feedline._batch.job import Job
from feedline._errors import Error
from feedline._snapshot import project, snapshot
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners import libraries
from feedline._trainer.runners.libraries import Libraries, OwnLibraries
from feedline._trainer.runners.pool_runner import PoolRunner

_WRITE_BYTES = 64 << 20  # At a time, so that Ctrl-C is prompt.


class _Shared:
    """What the loaders of one process have in common."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.users: weakref.WeakKeyDictionary[PoolRunner, Libraries] = weakref.WeakKeyDictionary()
        # A framework's loaders come and go with each epoch, and these outlive them.
        self.lasting: Libraries | None = None
        self.own = OwnLibraries()
        self.unforkable: set[str] | None = None  # Once importing everything has gone wrong.


_shared = _Shared()
_inherited: list[_Shared] = []  # Freeing them would make a fork copy every page that they touch.


@atexit.register  # The collector cannot see what a baseline holds, which would outlive the exit.
def forget() -> None:
    """Lets the process that has the libraries end, once no job is open."""
    global _shared
    _shared = _Shared()
    _inherited.clear()


def _after_fork() -> None:
    global _shared
    _inherited.append(_shared)
    _shared = _Shared()


os.register_at_fork(after_in_child=_after_fork)


def open_runner(
    job: Job, context: _native.LoaderContext, place: Placement, last: PoolRunner | None
) -> PoolRunner:
    """Snapshots the job. Gives `last`, with its executors, if nothing has changed since."""
    if project.is_importing_again:  # The module then fails to import, and is sent by value.
        raise Error("a module that starts a loader is not imported again for executors")
    with _shared.lock, _libraries_for(job, context.is_remote) as shared:
        taken = _take(job, shared, context.is_remote)
        digests = [_digest(part) for part in taken.parts]
        python = shared.remote(taken.libraries) if context.is_remote else shared.local()
        if last is not None and last.is_reusable_for(python, digests):
            last.chunks = taken.chunks
            if job.is_routed:  # Its executors are new, and its last table has been let go of.
                last.class_table, last.generators = taken.class_table, taken.generators
            return last
        # Loaders of one array share one copy of it.
        known = dict(part for runner in _shared.users for part in runner.parts)
        parts = [
            (digest, known.get(digest) or _native.Sealed(functools.partial(_write, part), digest))
            for digest, part in zip(digests, taken.parts, strict=True)
        ]
        differences = last.differences if last is not None else set()
        runner = PoolRunner(context, place, python, parts, taken, differences)
        _shared.users[runner] = shared
        return runner


def find_generators(job: Job) -> list[object]:
    """Those that the job's executors would seed, in their order."""
    with _shared.lock:
        _shared.own.cover(libraries.of_the_script())
        return _take(job, _shared.own, False).generators


@contextlib.contextmanager
def _libraries_for(job: Job, is_remote: bool) -> Iterator[Libraries]:
    """A framework's workers would have all that the trainer has imported, so its executors do."""
    in_use = (it for runner, it in _shared.users.items() if not runner.executors.is_closed)
    shared = _shared.lasting or next(in_use, None) or Libraries()
    try:
        if job.is_routed and _shared.unforkable is None:
            try:
                shared.cover(libraries.of_the_process(), is_optional=True)
            except libraries.Unforkable as found:
                _shared.unforkable = set(found.packages)
                shared.let_go()
                shared = Libraries()
        if not job.is_self_contained:
            shared.cover(libraries.of_the_script().difference(_shared.unforkable or ()))
        if job.is_routed or _shared.lasting:
            _shared.lasting = shared
        yield shared
    finally:
        if shared is _shared.lasting and not is_remote:
            shared.hold()
        else:
            shared.let_go()


def _take(job: Job, shared: Libraries, is_remote: bool) -> snapshot.Snapshot:
    # Most of what a job needs shows in its roots, and finding out later costs a second snapshot.
    needed = {type(it).__module__.partition(".")[0] for it in job.roots.values()}
    while True:
        try:
            fresh = shared.cover(needed)
            return snapshot.take(job, fresh, _native.MAX_ATTACHMENTS, is_remote)
        except snapshot.LackingError as lacking:
            needed = lacking.packages


def _digest(part: snapshot.Part) -> bytes:
    hasher = xxhash.xxh3_128()
    for piece in part:
        hasher.update(piece)
    return hasher.digest()


def _write(part: snapshot.Part, file: int) -> None:
    for piece in part:
        while piece:
            piece = piece[os.write(file, piece[:_WRITE_BYTES]) :]
