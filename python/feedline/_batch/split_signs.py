"""Watches a stream begin, for signs that it takes its own part for each lane and each rank.

No rank sees another's rows, so what the stream's code asks for is the only evidence there is.
"""

import contextlib
import functools
import inspect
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
_ENTROPY = frozenset({"urandom", "uuid4"})
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/")
_MOST_OBJECTS = 10_000


class Signs:
    def __init__(self, needs_lane: bool, needs_rank: bool) -> None:
        self.asks_lane = not needs_lane
        self.asks_rank = not needs_rank
        self.is_unseeded = False  # It has a generator that differs from rank to rank.
        self._names: set[str] = set()  # Used by the user's code, and by whatever asks for the lane.
        self._seen: set[types.CodeType] = set()
        self._has_info = False
        self._is_watching = False
        self._reads_variable = getattr(type(os.environ).__getitem__, "__code__", None)

    @property
    def may_shuffle(self) -> bool:
        return bool(self._names & _SHUFFLES)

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
            elif code.co_name == "seed" and frame.f_globals.get("__name__") == "random":
                self.is_unseeded |= frame.f_locals.get("a") is None
            elif code not in self._seen:
                self._seen.add(code)
                self.asks_rank |= bool(_RANK_FUNCTION.fullmatch(code.co_name))
                self.asks_rank |= (
                    "process_index" in code.co_names
                )  # JAX's goes by another name here.
                self.is_unseeded |= code.co_qualname.startswith("SystemRandom.")
                if not _is_a_librarys(frame):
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
        self.is_unseeded |= bool(names & _ENTROPY) or (self._has_info and "seed" in self._names)


def _is_ours(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("feedline.")


def _is_a_librarys(frame: types.FrameType) -> bool:
    path = frame.f_code.co_filename
    return path.startswith(("<frozen", sysconfig.get_path("stdlib"))) or any(
        folder in path for folder in _LIBRARY_FOLDERS
    )


def holds_rank(stream: object, rank: int, world_size: int) -> bool:
    """Whether the trainer gave it both numbers, as Hugging Face's split_dataset_by_node() does."""
    found, seen = [stream], {id(stream)}
    for value in found:
        if isinstance(value, range) and (value.start % value.step, value.step) == (
            rank,
            world_size,
        ):
            return True
        parts, are_named = _parts(value)
        numbers = {part for part in parts if type(part) is int}
        if (are_named or len(parts) == 2) and {rank, world_size} <= numbers:
            return True
        for part in parts:
            if id(part) not in seen and len(found) < _MOST_OBJECTS:
                seen.add(id(part))
                found.append(part)
    return False


def _parts(value: Any) -> tuple[list[Any], bool]:
    """What an object holds, and whether those are fields and not rows."""
    if isinstance(value, list | tuple):
        return list(value[:64]), False
    if isinstance(value, dict):
        return (list(value.values()) if len(value) <= 64 else []), True
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()], True
    if isinstance(value, types.FunctionType):
        with contextlib.suppress(ValueError):  # A cell may be empty.
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [*cells, *(value.__defaults__ or ())], True
    elif not isinstance(value, type) and not inspect.ismodule(value):
        with contextlib.suppress(Exception):
            return list(vars(value).values()), True
    return [], False
