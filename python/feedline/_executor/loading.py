"""What a template does before it is forked: it imports libraries, and loads a job."""

import contextlib
import dataclasses
import importlib
import os
import pickle
import sys
from collections.abc import Collection

from feedline import _task_loop
from feedline._batch import exceptions
from feedline._batch.job import GROWTH_SHARE, CallJob, Job
from feedline._errors import SnapshotError
from feedline._executor import isolation, quiet_imports
from feedline._snapshot import baseline, descriptors, project, restoring, surroundings, versions
from feedline._snapshot.class_table import ClassTable
from feedline._snapshot.preamble import Imports, Preamble
from feedline._snapshot.snapshot import Restored, without_collection


class _Refusal:
    """A finder that keeps libraries from importing the project."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = set(names)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in self._names:
            raise ModuleNotFoundError(f"{name} is the trainer's, and is not run again", name=name)


class Loading:
    def __init__(self) -> None:
        self.differences: list[str] = []  # From the trainer's host; each ends a sentence.
        self._trainers_versions: versions.Versions | None = None  # If it may be on another host.
        self.has_opened_files = False  # Such as a database, whose content it may have cached.
        self._files: set[int] = set()  # Those that were open before any object was loaded.
        self._done: list[Imports] = []
        self._threaded: list[str] = []  # The packages whose import started a thread.

    @property
    def is_remote(self) -> bool:
        return self._trainers_versions is not None

    def prepare(self, pickled: bytes) -> None:
        preamble: Preamble = pickle.loads(pickled)
        self._trainers_versions = preamble.versions
        for imports in preamble.imports:
            if imports not in self._done:
                self._done.append(imports)
                with quiet_imports.importing_again(preamble.versions is None):
                    self._import(imports)
        if preamble.versions is not None:
            self.differences += versions.differences(preamble.versions)

    def load(self, parts: list[int], executors: int) -> Restored:
        """With no parts, its job gives a survey of the libraries. Raises only SnapshotError."""
        if not parts:
            with without_collection():
                answer = baseline.survey(list(sys.modules)), self._threaded
            job = CallJob(
                rank=0,
                world_size=1,
                num_workers=1,
                growth_limit_bytes=sys.maxsize,
                batch_size=None,
                function=lambda _: answer,
            )
            return Restored(job, [], ClassTable())
        try:
            restored = restoring.restore(parts, self._trainers_versions, self._enter)
        except SnapshotError:
            raise
        except BaseException as failure:
            error = SnapshotError(
                f"an executor cannot load the dataset: {exceptions.summary(failure)}; it must "
                "unpickle, and its libraries must import, in a new process with no GPU"
            )
            error.__notes__ = vars(failure).pop("__notes__", [])
            raise error from failure
        self.has_opened_files = not descriptors.open_numbers() <= self._files
        if self.is_remote:
            restored.job = _sized_for_worker(restored.job, executors)
        return restored

    def _enter(self, trainers: surroundings.Surroundings) -> None:
        if (difference := surroundings.enter(trainers)) is not None:
            self.differences.append(difference)
        isolation.watch(trainers.withheld or {})
        self._files = descriptors.open_numbers()

    def _import(self, imports: Imports) -> None:
        surroundings.enter(imports.surroundings)
        unsent: list[str] = []
        isolation.watch(imports.surroundings.withheld or {}, unsent.append)
        sys.meta_path.insert(0, refusal := _Refusal(imports.refused))
        failed: set[str] = set()
        threads = _count_threads()
        for name in imports.libraries:
            package = project.package_of(name)
            if name in sys.modules or package in failed:
                continue
            # One that matters fails again when the job is loaded, which reports it.
            with contextlib.suppress(Exception, SystemExit), without_collection():
                importlib.import_module(name)
            if package not in sys.modules:
                failed.add(package)
            if threads < (threads := _count_threads()):
                self._threaded.append(package)
        sys.meta_path.remove(refusal)
        self.differences += [
            f"imported its libraries without the variable {name}, which they read and this trainer "
            f"has; list {name} in FEEDLINE_FORWARD_ENV to send it, or -{name} to do without"
            for name in dict.fromkeys(unsent)
            if os.fsencode(name) not in os.environb
        ]


def _count_threads() -> int:
    return len(os.listdir("/proc/self/task"))


def _sized_for_worker(job: Job, executors: int) -> Job:
    """With this worker's size in place of the trainer's."""
    return dataclasses.replace(
        job,
        num_workers=job.num_workers if job.has_lanes else executors,
        growth_limit_bytes=int(GROWTH_SHARE * _task_loop.memory_bytes() / executors),
    )
