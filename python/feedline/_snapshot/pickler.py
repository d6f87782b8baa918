"""cloudpickle that never fails on an object, and notes what it has met."""

import pickle
import types
from collections.abc import Callable
from typing import IO, Any

import cloudpickle

from feedline._snapshot import host_bound, patches, project, reducers
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.placeholder import Placeholder


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Successive dumps share one memo, so that they may refer to each other's objects."""

    def __init__(
        self,
        file: IO[bytes],
        keep_in_band: Callable[[pickle.PickleBuffer], bool] | None = None,
        patched: patches.Patches | None = None,
        mapped: Mappings | None = None,
    ) -> None:
        """Without `mapped`, it is for a message, whose sender keeps nothing alive or shared."""
        super().__init__(file, protocol=5, buffer_callback=keep_in_band)
        self.modules: dict[str, None] = {}  # That loading will import, in order.
        self.code: list[Any] = []  # Every class and function.
        self.by_value: list[Any] = []  # Classes and functions that no module holds.
        self.generators: list[Any] = []
        self.left_behind: list[tuple[object, Exception]] = []  # One for each placeholder.
        self.originals: list[str] = []  # The patched attributes whose old values are needed.
        self._patched = patched
        self._mapped = mapped
        self._table: list[tuple[reducers.Kinds, reducers.Reducer]] = []
        self._reducers: dict[type, reducers.Reducer] = {}

    @property
    def has_bytecode(self) -> bool:
        return types.CodeType in self._reducers

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        is_code = kind is types.FunctionType or issubclass(kind, type)
        if self._patched and (is_code or kind is types.BuiltinFunctionType):
            name = patches.name_of(value)
            if name in self._patched and not project.is_own_function(value):
                self.originals.append(name)
                self.modules[value.__module__] = None
                return patches.original, (name,)
            if kind is types.FunctionType and value is self._patched.get(name, self):
                return super().reducer_override(patches.copy_of(value))
        if is_code:
            return self._reduce_code(value)
        if issubclass(kind, types.ModuleType):
            self.modules[value.__name__] = None
        try:
            reduction = (self._reducers.get(kind) or self._choose_reducer(kind))(value)
            if isinstance(reduction, str):
                reducers.check_name(value)
                self.modules[getattr(value, "__module__", None) or kind.__module__] = None
        except RecursionError:
            raise
        except Exception as error:
            self.left_behind.append((value, error.with_traceback(None)))
            return Placeholder, (len(self.left_behind) - 1,)
        return reduction

    def _reduce_code(self, value: Any) -> Any:
        self.code.append(value)
        reduction = super().reducer_override(value)
        if reduction is NotImplemented:
            self.modules[value.__module__] = None
        elif len(reduction) > 2:  # Not one of the interpreter's own types, which have no state.
            self.by_value.append(value)
            if isinstance(value, type):
                # Pickling an instance adds this, which would make the next snapshot differ.
                reduction[2][0].pop("__slotnames__", None)
        return reduction

    def _choose_reducer(self, kind: type) -> reducers.Reducer:
        if not self._table:
            self._table = host_bound.table() if self._mapped and self._mapped.is_remote else []
            self._table += reducers.table(
                self.generators, self._mapped or Mappings(True, is_message=True)
            )
        own = (reducer for kinds, reducer in self._table if issubclass(kind, kinds))
        general = types.ModuleType if issubclass(kind, types.ModuleType) else kind
        reducer = next(own, None) or self.dispatch_table.get(general, reducers.general(kind))
        self._reducers[kind] = reducer
        return reducer
