"""Pickles a value to nowhere as a snapshot would, to learn whether it is worth sending."""

import pickle
import threading
import types
from typing import Any, NamedTuple

from feedline._snapshot import baseline
from feedline._snapshot.job_pickler import JobPickler
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.reach import Reach

MOST_BYTES = 1 << 20


class Verdict(NamedTuple):
    failure: Exception | None = None  # Why some part of it cannot travel.
    is_large: bool = False
    modules: frozenset[str] = frozenset()  # Those that it mentions.


class _TooLarge(BaseException):
    """A reducer's errors only make placeholders, and this must end the trial."""


class _Budget:
    def __init__(self) -> None:
        self.left = MOST_BYTES

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        self.spend(memoryview(data).nbytes)

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise _TooLarge


class SizeCheck(JobPickler):
    """It does not look into classes, functions and modules, whose parts are judged one by one."""

    def __init__(self, is_remote: bool, fresh: baseline.Baseline, reach: Reach) -> None:
        self._budget = _Budget()
        sink: Any = self._budget
        super().__init__(sink, sink.write, Mappings(is_remote), fresh, reach)

    def judge(self, value: Any) -> Verdict:
        if type(value) in (type(None), bool, int, float):
            return Verdict()
        self._budget.left = MOST_BYTES
        failure, is_large = None, False
        try:
            self.dump(value)
        except (_TooLarge, RecursionError):
            is_large = True
        except Exception as error:
            if is_race(error):
                raise
            failure = error.with_traceback(None)
        failure = self.left_behind[0][1] if self.left_behind else failure
        verdict = Verdict(failure, is_large, frozenset(self.modules))
        self.forget()
        for notes in (self.left_behind, self.modules, self.generators):
            notes.clear()
        return verdict

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, threading.Thread) and self._node_of(value) is None:
            return self.leave_behind(value, TypeError("a thread runs only in its own process"))
        if hasattr(kind, "__dlpack__") and _bytes_of(value) > self._budget.left:
            raise _TooLarge  # Its reducer would first copy it, perhaps from a device.
        self._budget.spend(8)  # Each costs time, however little is written.
        return super().reducer_override(value)

    def _reduce_container(self, container: Any) -> Any:
        is_variables = id(container) in self._reach.namespaces
        return (dict, ()) if is_variables else super()._reduce_container(container)

    def _reduce_list(self, whole: list[Any]) -> Any:
        return list, (), None, iter(whole)

    def _reduce_by_value(self, value: Any) -> Any:
        if type(value) is not types.CellType:
            self.modules[baseline.home_of(value)] = None
        return tuple, ()

    def _reduce_own_module(self, variables: dict[str, Any]) -> Any:
        return tuple, ()


def is_race(error: Exception) -> bool:
    """Whether another thread changed a container while it was being pickled."""
    return type(error) is RuntimeError and str(error).endswith("during iteration")


def _bytes_of(array: Any) -> int:
    try:
        return int(array.nbytes)
    except (AttributeError, RuntimeError, TypeError):  # It is sparse, deleted or not an array.
        return 0
