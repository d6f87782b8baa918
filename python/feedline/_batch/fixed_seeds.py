"""Finds which generators worker_init_fn gives a seed of its own.

Most such functions only pass the worker's seed on, which seeding by batch makes needless. Any other
seed is the user's choice, as for a validation set whose draws are to be the same each time.
"""

import contextlib
import random
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline._batch import seeding
from feedline._batch.seeder import Fixed
from feedline._imports import imported
from feedline._snapshot.generators import is_of_keras
from feedline._worker_info import WorkerInfo

_SETTERS = frozenset({"seed", "manual_seed", "setstate", "set_state"})
_READERS = frozenset({"initial_seed", "get_state"})
_SMALL_SEED = 1 << 16  # One that follows from the worker's is hardly ever as small.
# NumPy's methods cannot be watched. Seeding a RandomState clears this from a field that is unused.
_MARK = 0.123


class SeedWatch:
    def __init__(self, known: Iterable[Any]) -> None:
        self._known = {id(generator): generator for generator in known}
        self._marks = {
            number: _resume_point(generator) for number, generator in self._known.items()
        }
        self._seeded: set[int] = set()
        self._python_seeds: dict[int, object] = {}
        self._has_read_seed = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        torch_worker = imported("torch.utils.data._utils.worker")
        kinds: list[Any] = [WorkerInfo, *([torch_worker.WorkerInfo] if torch_worker else [])]

        def read(info: object, name: str) -> Any:
            self._has_read_seed |= name in ("seed", "epoch")
            return object.__getattribute__(info, name)

        profiler = sys.getprofile()
        for kind in kinds:
            kind.__getattribute__ = read
        sys.setprofile(self._notice)
        try:
            yield
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            for kind in kinds:
                del kind.__getattribute__

    def fixed(self, named: Mapping[str, Any]) -> Fixed:
        """Afterwards, of these generators, which include any new ones."""
        return {
            name: seeding.fingerprint(generator)
            for name, generator in named.items()
            if self._was_seeded(generator)
            and (not self._has_read_seed or self._has_small_seed(generator))
        }

    def _notice(self, frame: types.FrameType, event: str, function: Any) -> None:
        code = frame.f_code
        if event == "c_call" and function.__name__ in _SETTERS:
            self._seeded.add(id(function.__self__))
        elif event == "call" and code is random.Random.seed.__code__:
            self._python_seeds[id(frame.f_locals["self"])] = frame.f_locals["a"]
        elif event == "call" and code.co_name != "<module>":
            self._has_read_seed |= not _READERS.isdisjoint(code.co_names)

    def _was_seeded(self, generator: Any) -> bool:
        number = id(generator)
        if number not in self._known or number in self._seeded:
            return True
        return _read_mark(generator) != self._marks[number]

    def _has_small_seed(self, generator: Any) -> bool:
        seed: Any
        if isinstance(generator, random.Random):
            seed = self._python_seeds.get(id(generator))
        elif isinstance(generator, np.random.RandomState):
            seed = int(generator.get_state(legacy=False)["state"].get("key", [_SMALL_SEED])[0])
        elif isinstance(generator, np.random.Generator):
            seed = getattr(generator.bit_generator.seed_seq, "entropy", None)
        else:
            seed = generator._initial_seed if is_of_keras(generator) else generator.initial_seed()
        return isinstance(seed, int) and seed < _SMALL_SEED


def _resume_point(generator: Any) -> object:
    if isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
        if not state["has_gauss"]:
            generator.set_state(state | {"gauss": _MARK})
    return _read_mark(generator)


def _read_mark(generator: Any) -> object:
    """What seeding changes, and drawing seldom does."""
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)["gauss"]
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state["state"].get("inc")
    return None
