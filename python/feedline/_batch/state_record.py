"""Notes what a job's objects hold, to tell later what has changed, and to put that back."""

import argparse
import collections
import contextlib
import ctypes
import dis
import functools
import gc
import io
import itertools
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline._batch import seeding
from feedline._batch.job import Job
from feedline._imports import imported
from feedline._snapshot import generators, long_lists, project

# A dataset may hold millions of objects. Those nearest to it are the ones that code rebinds.
_MOST_OBJECTS = 5000
_MOST_ITEMS = 100  # Of one container, that are looked into.
_MOST_NAMES = 1000  # A larger dict is noted as a whole.
_SMALL_ARRAY_BYTES = 1 << 20  # Larger ones are noted only if they could be indices.
_MOST_ARRAY_BYTES = 64 << 20
_GLIMPSED_ITEMS = 64

_LEAVES = frozenset({str, bytes, int, float, complex, bool, range, type(None)})
_CONTAINERS = dict, list, set, collections.deque, bytearray
_RECORDS = types.SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList
_CACHED = type(functools.cache(int))
_CODE = type, types.FunctionType, types.MethodType, types.ModuleType, functools.partial, _CACHED
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

ABSENT = object()
_NOT_HELD = object()


class Change(NamedTuple):
    place: "Place"
    name: Any  # Within the place, or None if it is noted as a whole.
    before: Any
    after: Any


class Place:
    """One object's variables or items."""

    size = 0  # In items, if comparing it could take long.

    def changes(self) -> list[Change]:
        raise NotImplementedError

    def undo(self, change: Change) -> None:
        raise NotImplementedError


class Variables(Place):
    def __init__(
        self,
        read: Callable[[], Mapping[Any, Any]],
        write: Callable[[Any, Any], object],
        delete: Callable[[Any], object],
    ) -> None:
        self._read, self._write, self._delete = read, write, delete
        found = dict(read())
        self._ids = list(map(id, found.values()))
        self._id_of = dict(zip(found, self._ids, strict=True))
        self.noted = found

    def let_go(self) -> None:
        """Of what must not outlive the trainer's own use of it."""
        self.noted = {name: it if _may_hold(it) else _NOT_HELD for name, it in self.noted.items()}

    def changes(self) -> list[Change]:
        now = self._read()
        if len(now) == len(self._ids) and list(map(id, now.values())) == self._ids:
            return []
        return [
            Change(self, name, self.noted.get(name, ABSENT), now.get(name, ABSENT))
            for name in {**self.noted, **now}
            if self._id_of.get(name) != id(now.get(name, ABSENT))
        ]

    def undo(self, change: Change) -> None:
        if change.before is ABSENT:
            self._delete(change.name)
        elif change.before is not _NOT_HELD:
            self._write(change.name, change.before)


class Entries(Variables):
    """Those of a dict that is no object's namespace."""


class _Items(Place):
    def __init__(self, container: Any, chunks: list[long_lists.Chunk] | None) -> None:
        self._container, self._chunks = container, chunks
        self._kind: Any = next(kind for kind in _CONTAINERS if isinstance(container, kind))
        self._noted = None if chunks else self._kind(container)
        self.size = len(container)

    def changes(self) -> list[Change]:
        if self._noted is None:
            self._noted = [item for chunk in self._chunks or () for item in chunk.items]
        noted, now = self._noted, self._container
        with contextlib.suppress(Exception):  # Two arrays in one place do not compare.
            if self._kind.__eq__(now, noted):
                return []
        return [Change(self, None, noted, now)]

    def undo(self, change: Change) -> None:
        self._container.clear()
        fill = self._container.update if self._kind in (dict, set) else self._container.extend
        fill(change.before)


class _Length(Place):
    def __init__(self, container: Any) -> None:
        self._container, self._noted = container, len(container)

    def changes(self) -> list[Change]:
        now = len(self._container)
        return [] if now == self._noted else [Change(self, None, self._noted, now)]


class _Values(Place):
    def __init__(self, view: Callable[[], Any]) -> None:
        self._view, self._noted = view, view().copy()
        self.size = self._noted.size

    def changes(self) -> list[Change]:
        is_same = self._view().tobytes() == self._noted.tobytes()
        return [] if is_same else [Change(self, None, self._noted, None)]

    def undo(self, change: Change) -> None:
        if not _is_shared((array := self._view()).ctypes.data):
            array[...] = self._noted


class ArraySample(Place):
    """Of an array too large to copy. It shows a shuffle, but cannot undo it."""

    size = _GLIMPSED_ITEMS

    def __init__(self, view: Callable[[], Any]) -> None:
        self._view = view
        self._noted = self._read()

    def changes(self) -> list[Change]:
        is_same = self._read().tobytes() == self._noted.tobytes()
        return [] if is_same else [Change(self, None, self._noted, None)]

    def is_shuffled(self) -> bool:
        """Most items have moved, and are still there."""
        array, noted = self._view(), self._noted
        if np.count_nonzero(self._read() != noted) <= self.size // 2 or (noted == noted[0]).all():
            return False
        return not _is_shared(array.ctypes.data) and all((array == it).any() for it in noted[:4])

    def undo(self, change: Change) -> None:
        """There is nothing to put back."""

    def _read(self) -> Any:
        array = self._view()
        places = np.linspace(0, array.size - 1, self.size, dtype=np.int64)
        return array.flat[places] if array.size else np.zeros(self.size, array.dtype)


class StateRecord:
    """It follows the job's objects, and the globals and closures of the project's code.

    A library's object that wraps a handle is left out, since the handle could not be put back too.
    """

    def __init__(
        self, job: Job, *, copies: bool = True, chunks: long_lists.ByList | None = None
    ) -> None:
        """Without `copies`, it notes only a sample of each array, and the length of each list.

        `chunks`, from a snapshot just taken, serve as the copies of their lists.
        """
        self._copies, self._chunks = copies, chunks or {}
        self.places: list[Place] = []
        self.generators: dict[str, Any] = {}  # By path.
        self._array_bytes = 0
        self._kinds = generators.kinds()
        self._torch = imported("torch")
        seen: dict[int, object] = dict(generators.global_ones())
        queue = collections.deque(job.roots.items())
        while queue and len(seen) < _MOST_OBJECTS:
            path, value = queue.popleft()
            if type(value) not in _LEAVES and id(value) not in seen:
                seen[id(value)] = value
                # Another thread may be changing it, or its class may refuse to be read.
                with contextlib.suppress(Exception):
                    queue += self._note(path, value)
        self._states = seeding.save_held(list(self.generators.values()))

    def changes(self, places: Iterable[Place]) -> list[Change]:
        return [change for place in places for change in place.changes()]

    def undo(self, changes: Iterable[Change]) -> None:
        for change in changes:
            with contextlib.suppress(Exception):  # It has been made read-only, say.
                change.place.undo(change)

    def let_go(self) -> None:
        for place in self.places:
            if isinstance(place, Variables):
                place.let_go()

    def rewind(self) -> None:
        self.undo(self.changes(self.places))
        seeding.load_held(list(self.generators.values()), self._states)

    def _note(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        if issubclass(kind, self._kinds):
            if generators.has_state(value):
                while path in self.generators:
                    path += "'"
                self.generators[path] = value
        elif issubclass(kind, np.ndarray):
            self._note_array(functools.partial(np.asarray, value), issubclass(kind, np.memmap))
        elif self._torch and issubclass(kind, self._torch.Tensor):
            self._note_array(functools.partial(_view_of, value))
        elif issubclass(kind, _CODE):
            yield from self._note_code(path, value)
        elif issubclass(kind, (*_CONTAINERS, tuple)):
            yield from self._note_container(path, value)
        elif project.is_own(kind.__module__) or path == "dataset" or self._is_plain(value):
            yield kind.__qualname__, kind
            if (namespace := _namespace(value)) is not None:
                yield from self._watch(path, _of_dict(Variables, namespace))
            if slots := _slots(kind):
                yield from self._watch(path, _of_slots(value, slots))

    def _note_container(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict) and len(value) <= _MOST_NAMES:
            self.places.append(_of_dict(Entries, value))
        elif not isinstance(value, tuple):
            chunks = self._chunks.get(id(value))
            self.places.append(_Items(value, chunks) if self._copies else _Length(value))
        items = dict.items(value) if isinstance(value, dict) else enumerate(value)
        for key, item in itertools.islice(items, _MOST_ITEMS):
            if type(item) not in _LEAVES:
                yield f"{path}[{key!r}]" if type(key) in _LEAVES else f"{path}[...]", item

    def _note_code(self, path: str, code: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(code, types.MethodType):
            yield from ((f"{path}.__self__", code.__self__), (path, code.__func__))
        elif isinstance(code, functools.partial):
            yield from ((path, part) for part in (code.func, code.args, code.keywords))
        elif isinstance(code, types.ModuleType):
            return
        elif not project.is_own(code.__module__):
            for base in code.__mro__[:-1] if isinstance(code, type) else ():
                for name, member in vars(base).items():
                    if issubclass(type(member), self._kinds):
                        yield f"{base.__qualname__}.{name}", member
        elif isinstance(code, type):
            yield from ((base.__qualname__, base) for base in code.__bases__)
            yield from self._watch(code.__qualname__, _of_class(code))
            for name, member in vars(code).items():
                if isinstance(member, property | functools.cached_property):
                    yield name, member.fget if isinstance(member, property) else member.func
                elif isinstance(member, staticmethod | classmethod):
                    yield name, member.__func__
        elif isinstance(code, types.FunctionType):
            yield from self._note_function(code)
        else:
            self.places.append(_of_cache(code))
            yield path, code.__wrapped__

    def _note_function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        global_names, all_names = _names_in(function.__code__)
        namespaces = [function.__globals__]
        for namespace in namespaces:
            place = _of_names(namespace, global_names if namespace is namespaces[0] else all_names)
            yield from self._watch(namespace.get("__name__", "__main__"), place)
            for value in place.noted.values():
                is_own = type(value) is types.ModuleType and project.is_own(value.__name__)
                if is_own and not any(vars(value) is known for known in namespaces):
                    namespaces.append(vars(value))
        if function.__closure__:
            cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
            yield from self._watch(function.__qualname__, _of_cells(cells))
        yield function.__qualname__, (function.__defaults__, function.__kwdefaults__)

    def _note_array(self, view: Callable[[], Any], is_mapped: bool = False) -> None:
        array = view()
        could_index = array.ndim == 1 and array.dtype.kind in "iub"
        if not array.size or not array.flags.writeable:
            return
        fits = self._copies and self._array_bytes + array.nbytes <= _MOST_ARRAY_BYTES
        if fits and (could_index or array.nbytes <= _SMALL_ARRAY_BYTES):
            self._array_bytes += array.nbytes
            self.places.append(_Values(view))
        elif not is_mapped and not array.dtype.hasobject:
            self.places.append(ArraySample(view))

    def _watch(self, path: str, place: Variables) -> Iterator[tuple[str, Any]]:
        self.places.append(place)
        for name, value in place.noted.items():
            if type(value) not in _LEAVES:
                yield f"{path}.{name}", value

    def _is_plain(self, value: Any) -> bool:
        """Whether a library's object is written in Python, and holds no handle."""
        if issubclass(type(value), _RECORDS):
            return True
        if not _is_in_python(type(value)) or type(value).__module__.startswith("feedline._t"):
            return False
        return not _is_handle(value) and not any(
            map(_is_handle, (_namespace(value) or {}).values())
        )


def generators_in(job: Job, known: Iterable[Any] = ()) -> dict[str, Any]:
    """By path. A snapshot lacks those that an object makes as it loads, as Keras's layers do."""
    ids = set(map(id, known))
    found = StateRecord(job, copies=False).generators
    return {path: generator for path, generator in found.items() if id(generator) not in ids}


def _namespace(value: object) -> dict[str, Any] | None:
    """vars(), but it runs no __getattr__."""
    try:
        namespace: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return namespace


def _is_handle(value: object) -> bool:
    """Whether it stands for something outside Python, such as a file, a lock or a thread."""
    kind = type(value)
    if issubclass(kind, io.IOBase | types.GeneratorType) or hasattr(kind, "__del__"):
        return True
    return hasattr(kind, "__exit__") or (hasattr(kind, "close") and not _is_in_python(kind))


def _is_in_python(kind: type) -> bool:
    return all(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        for base in kind.__mro__[:-1]
        if base.__module__ != "typing"
    )


def _may_hold(value: object) -> bool:
    """The record must not put off the end of a file, an epoch or an array on a device."""
    kind = type(value)
    if kind in _LEAVES:
        return True
    if hasattr(kind, "__del__") or kind is enumerate or kind.__module__.startswith("jaxlib"):
        return False
    return getattr(value, "is_cpu", True) if hasattr(kind, "is_cpu") else True


def _view_of(tensor: Any) -> Any:
    """It is not to be kept, as the tensor may be resized, which numpy() would forbid for ever."""
    is_dense = tensor.is_cpu and tensor.layout is imported("torch").strided and not tensor.is_nested
    if not (is_dense and tensor.is_contiguous() and tensor.untyped_storage().nbytes()):
        return np.empty(0)
    if not tensor.data_ptr():  # A subclass that only wraps others.
        return np.empty(0)
    memory = (ctypes.c_char * (tensor.numel() * tensor.element_size())).from_address(
        tensor.data_ptr()
    )
    is_index = tensor.ndim == 1 and not (tensor.is_floating_point() or tensor.is_complex())
    values = np.frombuffer(memory, f"i{min(tensor.element_size(), 8)}")
    return values if is_index else values[None]


def _is_shared(address: int) -> bool:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, *_ = line.split()
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        if start <= address < end:
            return permissions.endswith(b"s")
    return False


@functools.lru_cache(_MOST_OBJECTS)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """Those of the globals that it uses, and those with the names of attributes too."""
    codes = [code]
    for each in codes:
        codes += [inner for inner in each.co_consts if isinstance(inner, types.CodeType)]
    steps = (step for each in codes for step in dis.get_instructions(each))
    global_names = dict.fromkeys(step.argval for step in steps if step.opname.endswith("_GLOBAL"))
    return list(global_names), list(dict.fromkeys(name for it in codes for name in it.co_names))


def _slots(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def _of_dict(kind: type[Variables], table: dict[Any, Any]) -> Variables:
    return kind(lambda: table, table.__setitem__, table.__delitem__)


def _of_cache(function: Any) -> Variables:
    """Only its new entries can be undone, since old ones may be links in a list."""
    tables = [part for part in gc.get_referents(function) if type(part) is dict]
    table = [each for each in tables if each is not vars(function)][-1]
    place = Entries(lambda: dict.fromkeys(table), lambda *_: None, table.__delitem__)
    place.size = len(table)
    return place


def _of_names(namespace: dict[str, Any], names: Collection[str]) -> Variables:
    return Variables(
        lambda: {name: namespace[name] for name in names if name in namespace},
        namespace.__setitem__,
        namespace.__delitem__,
    )


def _of_class(kind: type) -> Variables:
    return Variables(
        vars(kind).copy, functools.partial(setattr, kind), functools.partial(delattr, kind)
    )


def _of_slots(holder: object, slots: dict[str, Any]) -> Variables:
    return _of_descriptors({name: (slot, holder) for name, slot in slots.items()})


def _of_cells(cells: dict[str, types.CellType]) -> Variables:
    contents = vars(types.CellType)["cell_contents"]
    return _of_descriptors({name: (contents, cell) for name, cell in cells.items()})


def _of_descriptors(parts: dict[str, tuple[Any, object]]) -> Variables:
    """Each name has a descriptor, and the object that it is read from."""

    def read() -> dict[str, Any]:
        found = {}
        for name, (descriptor, holder) in parts.items():
            with contextlib.suppress(AttributeError, ValueError):  # It is unset.
                found[name] = descriptor.__get__(holder)
        return found

    return Variables(
        read,
        lambda name, value: parts[name][0].__set__(parts[name][1], value),
        lambda name: parts[name][0].__delete__(parts[name][1]),
    )
