"""Watches a stream begin, for signs that it takes its own part for each lane and each rank.

No rank sees another's rows, so what the stream's code asks for is the only evidence there is.
"""

import contextlib
import functools
import itertools
import os
import re
import sys
import sysconfig
import threading
import types
from collections.abc import Iterator
from typing import Any

from feedline import _worker_info

_RANK_NAME = re.compile(
    r"rank|process_(index|count)|procid|world_?size|num_(replicas|nodes|hosts|processes)"
    r"|(host|node)_(id|index)|(task|completion)_(id|index)",
    re.IGNORECASE,
)
_RANK_FUNCTION = re.compile(r"(\w+_)?(rank|process_index)")
_SHUFFLES = frozenset({"shuffle", "permutation", "randperm", "sample"})
_DRAW = re.compile(r"rand(om|n|int|range)?|integers|choices?|uniform|(standard_)?normal|gauss")
_ENTROPY = frozenset({"urandom", "uuid4"})
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/")
_STANDARD_FOLDER = sysconfig.get_path("stdlib")
_MOST_OBJECTS, _MOST_FIELDS = 10_000, 64


class Signs:
    def __init__(self, needs_lane: bool, needs_rank: bool) -> None:
        self.asks_lane = not needs_lane
        self.asks_rank = not needs_rank
        self.has_own_seed = False  # One that differs from rank to rank.
        self._names: set[str] = set()  # Used by the user's code, and by whatever asks for the lane.
        self._seen: set[types.CodeType] = set()
        self._has_info = False
        self._is_watching = False
        self._reads_variable = getattr(type(os.environ).__getitem__, "__code__", None)

    @property
    def may_shuffle(self) -> bool:
        return bool(self._names & _SHUFFLES)

    @property
    def may_draw(self) -> bool:
        return any(map(_DRAW.fullmatch, self._names))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if sys.getprofile() is not None:  # A profiler must not be displaced.
            self.asks_lane = self.asks_rank = True
        if self.asks_lane and self.asks_rank:
            yield
            return
        for_threads, self._is_watching = threading.getprofile(), True
        threading.setprofile(self._observe)
        sys.setprofile(self._observe)
        try:
            yield
        finally:
            sys.setprofile(None)
            threading.setprofile(for_threads)
            self._is_watching = False

    def _observe(self, frame: types.FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        if not self._is_watching or (self.asks_lane and self.asks_rank):
            sys.setprofile(None)
        elif event == "call":
            if code.co_name in ("worker_info", "get_worker_info") and frame.f_back is not None:
                self._has_info = True
                self._note(frame.f_back, for_rank=code is _worker_info.worker_info.__code__)
            elif code not in self._seen:
                self._seen.add(code)
                self.asks_rank |= bool(_RANK_FUNCTION.fullmatch(code.co_name))
                # In an executor, the function that answers for JAX has another name.
                self.asks_rank |= "process_index" in code.co_names
                if not _is_a_librarys(code.co_filename):
                    self._note(frame, for_rank=True)
        elif event == "return" and code is self._reads_variable and value is not None:
            self.asks_rank |= bool(_RANK_NAME.search(str(frame.f_locals.get("key"))))

    def _note(self, frame: types.FrameType, for_rank: bool) -> None:
        if _is_ours(frame):
            return
        code = frame.f_code
        words = (each for each in code.co_consts if isinstance(each, str) and each.isidentifier())
        names = {*code.co_names, *code.co_freevars, *words}
        self._names |= names
        self.asks_lane |= self._has_info and "id" in self._names
        self.asks_rank |= for_rank and any(map(_RANK_NAME.search, names))
        self.has_own_seed |= bool(names & _ENTROPY) or (self._has_info and "seed" in self._names)


def _is_ours(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("feedline.")


def _is_a_librarys(path: str) -> bool:
    return path.startswith(("<frozen", _STANDARD_FOLDER)) or any(
        folder in path for folder in _LIBRARY_FOLDERS
    )


def holds_rank(stream: object, rank: int, world_size: int) -> bool:
    """Whether the trainer gave it both numbers, as Hugging Face's split_dataset_by_node() does."""
    found, seen = [stream], {id(stream)}
    for value in found:
        if type(value) is range and (value.start % value.step, value.step) == (rank, world_size):
            return True
        fields = _fields(value)
        numbers = {name: field for name, field in fields.items() if type(field) is int}
        if {rank, world_size} <= set(numbers.values()) and (
            _is_the_users(value)
            or (type(value) is tuple and value == (rank, world_size))
            or any(_RANK_NAME.search(str(name)) for name in numbers)
        ):
            return True
        for field in fields.values():
            if id(field) not in seen and len(found) < _MOST_OBJECTS:
                seen.add(id(field))
                found.append(field)
    return False


def _is_the_users(value: Any) -> bool:
    """Whether any of its fields may be the rank. A library's has many, but names it."""
    if isinstance(value, functools.partial):
        return True
    if isinstance(value, types.FunctionType):
        return not _is_a_librarys(value.__code__.co_filename)
    name = type(value).__module__
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    return name not in sys.builtin_module_names and not _is_a_librarys(path)


def _fields(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value[:_MOST_FIELDS]))
    if isinstance(value, dict):
        return dict(itertools.islice(value.items(), _MOST_FIELDS))
    if isinstance(value, functools.partial):
        return dict(enumerate([value.func, *value.args])) | value.keywords
    if isinstance(value, types.FunctionType):
        with contextlib.suppress(ValueError):  # A cell may be empty.
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return dict(enumerate([*cells, *(value.__defaults__ or ())]))
    elif not isinstance(value, type | types.ModuleType):
        with contextlib.suppress(Exception):
            return dict(vars(value))
    return {}
