"""cloudpickle that never fails on an object, and notes what it has met."""

import contextlib
import pickle
import sys
import threading
import types
from collections.abc import Callable
from typing import IO, Any

import cloudpickle

from feedline._snapshot import host_bound, project, reducers
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.placeholder import Placeholder

_registering = threading.RLock()  # cloudpickle's registry is the whole process's.


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Successive dumps share one memo, so that they may refer to each other's objects."""

    def __init__(
        self,
        file: IO[bytes],
        keep_in_band: Callable[[pickle.PickleBuffer], bool] | None = None,
        mapped: Mappings | None = None,
    ) -> None:
        """Without `mapped`, it is for a message, whose sender keeps nothing alive or shared."""
        super().__init__(file, protocol=5, buffer_callback=keep_in_band)
        self.sends_project = False  # By value, since the receiver cannot import it.
        self.modules: dict[str, None] = {}  # That loading will import.
        self.by_value: list[Any] = []  # Classes and functions that the receiver's modules lack.
        self.generators: list[Any] = []
        self.left_behind: list[tuple[object, Exception]] = []  # One for each placeholder.
        self._mapped = mapped
        self._table: list[tuple[reducers.Kinds, reducers.Reducer]] = []
        self._reducers: dict[type, reducers.Reducer] = {}

    @property
    def has_bytecode(self) -> bool:
        return types.CodeType in self._reducers

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType or issubclass(kind, type):
            return self._reduce_code(value)
        if issubclass(kind, types.ModuleType):
            self.modules[value.__name__] = None
        try:
            if (reducer := self._reducers.get(kind)) is None:
                reducer = self._reducers[kind] = self._choose_reducer(kind)
            reduction = reducer(value)
            return self._reduce_named(value, reduction) if type(reduction) is str else reduction
        except RecursionError:
            raise
        except Exception as error:
            return self.leave_behind(value, error)

    def leave_behind(self, value: object, cause: Exception) -> Any:
        self.left_behind.append((value, cause.with_traceback(None)))
        kind = f"{type(value).__module__}:{type(value).__qualname__}"
        return Placeholder, (len(self.left_behind) - 1, kind.encode(errors="replace"))

    def _reduce_named(self, value: Any, name: str) -> Any:
        reducers.check_name(value)
        self.modules[getattr(value, "__module__", None) or type(value).__module__] = None
        return name

    def _reduce_code(self, value: Any) -> Any:
        with contextlib.ExitStack() as stack:
            module = sys.modules.get(value.__module__)
            if self.sends_project and module is not None and project.is_own(value.__module__):
                stack.enter_context(_registering)
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            reduction = super().reducer_override(value)
        if reduction is NotImplemented:
            self.modules[value.__module__] = None
        elif len(reduction) > 2:  # Not one of the interpreter's own types, which have no state.
            self.by_value.append(value)
        return reduction

    def _choose_reducer(self, kind: type) -> reducers.Reducer:
        if not self._table:
            self._table = host_bound.table() if self._mapped and self._mapped.is_remote else []
            self._table += reducers.table(
                self.generators, self._mapped or Mappings(True, is_message=True)
            )
        own = (reducer for kinds, reducer in self._table if issubclass(kind, kinds))
        general = types.ModuleType if issubclass(kind, types.ModuleType) else kind
        return next(own, None) or self.dispatch_table.get(general, reducers.general(kind))
