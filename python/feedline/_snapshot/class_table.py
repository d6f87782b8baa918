"""Sends objects between a trainer and its executors with their classes resolved to the receiver's.

A class of the project exists in both, as an original and a copy. Sending it again by value would
overwrite the receiver's methods, so it goes as its number in a table that both keep.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, NoReturn

from feedline._errors import SnapshotError
from feedline._snapshot import pickler

Resolvers = Mapping[str, Callable[..., Any]]

_RECORD_MODULES = {f"feedline._batch.{it}_task" for it in ("keyed", "lane", "stream")} | {
    "feedline._batch.calls",
    "feedline._batch.job",
}
_PLAIN = 4  # The protocol of pickles that need no table, by which they are known.


def shared_class(number: int) -> NoReturn:
    """Stands in a pickle for a lookup in the receiver's table."""
    raise NotImplementedError


class ClassTable:
    def __init__(self, shared: Iterable[Any] = (), *, is_trainers: bool = False) -> None:
        self.is_trainers = is_trainers
        self._by_number = dict(enumerate(shared))
        # By id, those that the other side is known to have.
        self._numbers = {id(value): number for number, value in self._by_number.items()}

    def dumps(self, value: object, *, introduce: bool = False) -> bytes:
        """Raises SnapshotError if a part of `value` cannot travel.

        The trainer may `introduce` classes that the snapshot lacks, so that they can come back.
        """
        file = io.BytesIO()
        try:
            _PlainSender(file, _PLAIN).dump(value)
            return file.getvalue()
        except _NotPlainError:
            file = io.BytesIO()
        Sender(file, self).send(value, introduce=introduce)
        return file.getvalue()

    def loads(self, data: bytes | memoryview, resolvers: Resolvers | None = None) -> Any:
        """`resolvers` replace the functions of feedline's that have their names."""
        if data[1] == _PLAIN:
            return pickle.loads(data)
        file = io.BytesIO(data)
        receiver = _Receiver(file)
        receiver.resolvers = {"shared_class": self._by_number.__getitem__, **(resolvers or {})}
        value = receiver.load()
        if file.tell() < len(data):
            for number, new in receiver.load().items():
                self._by_number[number] = new
                self._numbers[id(new)] = number
        return value

    def number_of(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    # The table keeps it alive, so its id is a number that nothing else has.
    def introduce(self, value: object) -> int:
        self._by_number[id(value)] = value
        return id(value)


class LocalClassTable(ClassTable):
    """For objects that stay in this process, where every class is its own counterpart."""

    def number_of(self, value: object) -> int | None:
        if not isinstance(value, type) and type(value) is not type(shared_class):
            return None
        return None if value.__module__.startswith("feedline.") else self.introduce(value)


class Sender(pickler.Pickler):
    def __init__(self, file: IO[bytes], class_table: ClassTable) -> None:
        super().__init__(file)
        self._number_of = class_table.number_of
        self._introduce = class_table.introduce
        self.sends_project = class_table.is_trainers

    def send(self, value: object, *, introduce: bool = False) -> None:
        self.dump(value)
        if introduce and (classes := [new for new in self.by_value if isinstance(new, type)]):
            self.dump({self._introduce(new): new for new in classes})
        for part, cause in self.left_behind:
            if isinstance(cause, SnapshotError):
                raise cause
            raise SnapshotError(
                f"an object of type {type(part).__qualname__} cannot pass between the trainer and "
                f"an executor; leave it out of batches, calls, sampler keys and stream states. "
                f"Pickling it raised {type(cause).__name__}: {cause}"
            )

    def reset(self) -> None:
        """Forgets, and lets go of, all that it has sent."""
        self.clear_memo()
        for notes in (self.globals_ref, self.by_value, self.generators, self.left_behind):
            notes.clear()
        self._table, self._reducers = [], {}

    def reducer_override(self, value: Any) -> Any:
        if (number := self._number_of(value)) is not None:
            return shared_class, (number,)
        return super().reducer_override(value)


class _NotPlainError(Exception):
    pass


class _PlainSender(pickle.Pickler):
    """For feedline's own records of numbers, strings and their containers, as most messages are.

    A Sender is slow to make.
    """

    def reducer_override(self, value: Any) -> Any:
        kind = value if type(value) in (type, type(shared_class)) else type(value)
        if kind.__module__ not in _RECORD_MODULES:
            raise _NotPlainError
        return NotImplemented


class _Receiver(pickle.Unpickler):
    resolvers: Resolvers

    def find_class(self, module: str, name: str) -> Any:
        if name in self.resolvers and module.startswith("feedline."):
            return self.resolvers[name]
        return super().find_class(module, name)
