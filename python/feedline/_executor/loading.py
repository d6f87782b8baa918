"""What a template does before it is forked: it imports libraries, and loads a job."""

import contextlib
import dataclasses
import importlib
import os
import pickle
import sys

from feedline import _task_loop
from feedline._batch import exceptions
from feedline._batch.job import GROWTH_SHARE, Job
from feedline._errors import SnapshotError
from feedline._snapshot import snapshot, versions
from feedline._snapshot.preamble import Preamble


class Loading:
    def __init__(self) -> None:
        self.differences: list[str] = []  # From the trainer's host; each ends a sentence.
        self._trainers_versions: versions.Versions | None = None  # If it may be on another host.

    def prepare(self, pickled: bytes) -> None:
        preamble: Preamble = pickle.loads(pickled)
        self._trainers_versions = preamble.versions
        sys.path += preamble.project_folders or []
        try:
            os.chdir(preamble.directory)
        except OSError as error:
            self.differences.append(
                f"cannot enter {preamble.directory!r} ({error.strerror}), so relative paths start "
                f"at {os.getcwd()!r}"
            )
        for name in preamble.libraries:
            # One that matters fails again when the job is loaded, which reports it.
            with contextlib.suppress(Exception), snapshot.without_collection():
                importlib.import_module(name)
        if preamble.versions is not None:
            self.differences += versions.differences(preamble.versions)

    def load(self, parts: list[int], executors: int) -> snapshot.Restored:
        """Raises only SnapshotError."""
        try:
            restored = snapshot.restore(parts, self._trainers_versions)
        except SnapshotError:
            raise
        except BaseException as failure:
            error = SnapshotError(
                f"an executor cannot load the dataset: {exceptions.summary(failure)}; it must "
                "unpickle, and its modules must import, in a new process with no GPU"
            )
            error.__notes__ = vars(failure).pop("__notes__", [])
            raise error from failure
        if self._trainers_versions is not None:
            restored.job = _fitted(restored.job, executors)
        return restored


def _fitted(job: Job, executors: int) -> Job:
    """With this worker's size in place of the trainer's."""
    return dataclasses.replace(
        job,
        num_workers=job.num_workers if job.has_lanes else executors,
        growth_limit_bytes=int(GROWTH_SHARE * _task_loop.memory_bytes() / executors),
    )
