"""feedline.CpuPool. Each running call has a thread here, which waits for an executor."""

import concurrent.futures
import functools
import itertools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

from feedline import _arguments, _native
from feedline._batch.calls import Caller, call_each
from feedline._batch.job import CallJob
from feedline._errors import Error
from feedline._snapshot import bytecode, project
from feedline._snapshot.class_table import ClassTable, Sender
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners import call_jobs, jobs
from feedline._trainer.runners.pool_runner import PoolRunner
from feedline._trainer.runners.snapshot_jobs import open_runner

_P = ParamSpec("_P")
_T = TypeVar("_T")

_MOST_WORKERS = 1024
_DEFAULT_ON_A_POOL = 256


class CpuPool(concurrent.futures.Executor):
    """Runs functions in fresh, CPU-only processes. docs/cpu-pool.md describes it."""

    __module__ = "feedline"

    def __init__(self, max_workers: int | None = None, *, broker: str | None = None) -> None:
        if max_workers is not None:
            max_workers = _arguments.whole("max_workers", max_workers, range(1, _MOST_WORKERS + 1))
        options = _native.Options(
            num_workers=max_workers, broker=_arguments.text_or_none("broker", broker) or ""
        )
        self._context = _native.LoaderContext(options, False)
        self._context.unregister()  # It is no loader, so it has no place among their metrics.
        default = _DEFAULT_ON_A_POOL if self._context.is_remote else self._context.executors
        self._threads = concurrent.futures.ThreadPoolExecutor(max_workers or default, "feedline")
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._is_shut_down = False
        self._runner: PoolRunner | None = None
        self._code: dict[str, object] = {}  # What its snapshot is of, by name.

    def submit(
        self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> concurrent.futures.Future[_T]:
        if os.getpid() != self._pid:
            raise Error("this CpuPool belongs to the parent process; make one after the fork")
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            runner = self._runner_for([fn, *map(_code_of, (*args, *kwargs.values()))])
            return self._threads.submit(call_jobs.call, runner, self._context, (fn, args, kwargs))

    def map(
        self, fn: Callable[..., _T], *iterables: Iterable[Any], chunksize: int = 1, **options: Any
    ) -> Iterator[_T]:
        """As ProcessPoolExecutor's, where `chunksize` calls travel together."""
        if _arguments.whole("chunksize", chunksize, range(1, sys.maxsize)) == 1:
            return super().map(fn, *iterables, **options)
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(calls, chunksize)), [])
        results = super().map(functools.partial(call_each, fn), chunks, **options)
        return (result for chunk in results for result in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down = True
            runner, self._runner = self._runner, None  # Unfinished calls hold it too.
            self._code = {}
        self._threads.shutdown(wait, cancel_futures=cancel_futures)
        if wait and runner is not None:
            runner.close()

    def _runner_for(self, call: object) -> PoolRunner:
        """Takes a new snapshot if the call needs code of the project that the last lacks."""
        last = self._runner
        code, libraries = _named_code(
            call, last.class_table if last else ClassTable(is_trainers=True)
        )
        is_known = all(self._code.get(name) is item for name, item in code.items())
        if last is not None and is_known and not last.is_discarded:
            return last
        wanted = self._code | libraries | code
        caller = Caller(tuple(wanted.values()))
        job = jobs.describe(CallJob, self._context, Placement(), function=caller, batch_size=None)
        self._runner, self._code = open_runner(job, self._context, Placement(), last), wanted
        return self._runner


def _code_of(argument: object) -> object:
    return argument if isinstance(argument, type | types.FunctionType) else type(argument)


def _named_code(call: object, known: ClassTable) -> tuple[dict[str, object], dict[str, object]]:
    """The project's modules and top-level definitions that it uses; and libraries.

    Executors keep those, with their globals and whatever has been compiled from them.
    """
    with open(os.devnull, "wb") as nowhere:
        probe = Sender(nowhere, known)
        probe.dump(call)
    modules: dict[str, object] = {
        name: sys.modules[name] for name in probe.modules if name in sys.modules
    }
    code = {name: module for name, module in modules.items() if project.file_of(name)}
    for item in probe.by_value:
        holder = sys.modules.get(item.__module__)
        if project.is_own(item.__module__) and hasattr(holder, item.__qualname__):
            code[f"{item.__module__}:{item.__qualname__}"] = item
        elif type(item) is types.FunctionType:
            code |= {path: sys.intern(path) for path in _paths_in(item)}
    return code, modules


def _paths_in(function: types.FunctionType) -> Iterator[str]:
    """The variables that it takes of the project's modules, which a snapshot sends if named."""
    for first, *others in (chain.names for chain in bytecode.uses(function.__code__).chains):
        value = function.__globals__.get(first)
        for name in others:
            if type(value) is not types.ModuleType or not project.file_of(value.__name__):
                break
            yield f"{value.__name__}.{name}"
            value = vars(value).get(name)
