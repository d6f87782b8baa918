"""Snapshots a job, and opens it on the pool unless the last one is the same."""

import collections
import functools
import os

import xxhash

from feedline import _native
from feedline._batch.job import Job
from feedline._snapshot import snapshot
from feedline._trainer.placement import Placement
from feedline._trainer.python_jobs import interpreter
from feedline._trainer.python_jobs.pool_runner import PoolRunner

_WRITE_BYTES = 64 << 20  # At a time, so that Ctrl-C is prompt.
_MOST_ANCHORS = 4

_anchors: collections.OrderedDict[object, _native.Job] = collections.OrderedDict()


def take_snapshot(job: Job, is_remote: bool = False) -> snapshot.Snapshot:
    roots = {
        "dataset": job.dataset,
        "collate_fn": job.collate_fn,
        "worker_init_fn": job.worker_init_fn,
        "function": job.function,
    }
    return snapshot.take(job, roots, _native.MAX_ATTACHMENTS, _native.find_own_functions, is_remote)


def open_runner(
    job: Job, desk: _native.Desk, place: Placement, last: PoolRunner | None
) -> PoolRunner:
    """Snapshots the job. Gives `last`, with its executors, if nothing has changed since."""
    taken = take_snapshot(job, desk.is_remote)
    digests = [_digest(part) for part in taken.parts]
    python = interpreter.describe(taken.libraries, desk.is_remote)
    if job.is_routed and not desk.is_remote:
        _anchor(desk, python)
    if last is not None and last.is_reusable_for(python, digests):
        return last
    known = dict(last.parts) if last is not None else {}
    parts = [
        (digest, known.get(digest) or _native.Sealed(functools.partial(_write, part), digest))
        for digest, part in zip(digests, taken.parts, strict=True)
    ]
    differences = last.differences if last is not None else set()
    return PoolRunner(desk, place, python, parts, taken, differences)


def _digest(part: snapshot.Part) -> bytes:
    hasher = xxhash.xxh3_128()
    for piece in part:
        hasher.update(piece)
    return hasher.digest()


def _write(part: snapshot.Part, file: int) -> None:
    for piece in part:
        while piece:
            piece = piece[os.write(file, piece[:_WRITE_BYTES]) :]


def _anchor(desk: _native.Desk, python: interpreter.Interpreter) -> None:
    key = tuple(python.command), tuple(python.environment), python.preamble
    anchor = _anchors.pop(key, None)
    _anchors[key] = anchor if anchor and anchor.is_ours() else _native.Job(desk, *python, [])
    if len(_anchors) > _MOST_ANCHORS:
        _anchors.popitem(last=False)


def find_generators(job: Job) -> list[object]:
    """Those that the job's executors would seed, in their order."""
    return take_snapshot(job).generators
