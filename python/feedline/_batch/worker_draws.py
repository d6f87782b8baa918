"""The random generators of one of torch's workers: their state, and signs that they repeat."""

import copy
import gc
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline._imports import imported
from feedline._snapshot import generators, paths

_GLOBAL_NAMES = "the `random` module", "np.random", "torch's default generator"
_MOST_GENERATORS = 256  # Any others count as the dataset's own state.
_PRINT_BYTES = 16
_SEARCHED_BYTES = 1 << 12, 1 << 20
_LAST_REVIEW = 256  # Batches.


class DrawTrace(NamedTuple):
    """A generator that a worker keeps drawing from. Workers with a common sign repeat it."""

    name: str
    signs: tuple[bytes, ...]


class WorkerDraws:
    def __init__(self, held: Iterable[Any], initialise: Callable[[], None] | None) -> None:
        """Calls `initialise`, which may seed these and the global generators, and make more."""
        getters = generators.global_ones().values()
        self._global = {name: get() for name, get in zip(_GLOBAL_NAMES, getters, strict=False)}
        found = [each for each in held if _is_generator(type(each))]
        if initialise is None:
            unchanged = set(map(id, self._global.values()))
        else:
            seeded = {id(each): _print_of(each) for each in self._global.values()}
            gc.freeze()  # So that only new objects are listed.
            initialise()
            found += _new_generators()
            unchanged = {
                id(each) for each in self._global.values() if _print_of(each) == seeded[id(each)]
            }
        every = {id(each): each for each in (*self._global.values(), *found)}
        # An executor that replaces this one knows them again by where they started.
        self._by_start: dict[bytes, list[Any]] = {}
        self._watched: list[_Watch] = []
        for generator in list(every.values())[:_MOST_GENERATORS]:
            start = _print_of(generator)
            self._by_start.setdefault(start, []).append(generator)
            if id(generator) not in unchanged:
                self._watched.append(_Watch(generator, _state_of(generator), start, start))

    def save(self) -> bytes:
        states = {start: list(map(_state_of, twins)) for start, twins in self._by_start.items()}
        return pickle.dumps(states, 5)

    def load(self, saved: bytes) -> None:
        for start, states in pickle.loads(saved).items():
            for generator, state in zip(self._by_start.get(start, ()), states, strict=False):
                _set_state(generator, state)

    def review(self, batches: int, roots: Mapping[str, object]) -> list[DrawTrace]:
        """After each batch. Draws in the first alone, as for a split, are meant to be common."""
        if batches & (batches - 1) or batches > _LAST_REVIEW:
            return []
        moved, watched = [], []
        for watch in self._watched:
            now = _print_of(watch.generator)
            if batches == 1 or now == watch.last:
                watched.append(watch._replace(last=now))
            else:
                signs = [watch.last + now, *[watch.start] * _has_only_advanced(watch, now)]
                moved.append((watch.generator, tuple(signs)))
        self._watched = watched
        names = self._names([generator for generator, _ in moved], roots) if moved else {}
        return [DrawTrace(names[id(generator)], signs) for generator, signs in moved]

    def _names(self, moved: list[Any], roots: Mapping[str, object]) -> dict[int, str]:
        names = {id(each): name for name, each in self._global.items()}
        names |= paths.find(roots, set(map(id, moved)) - set(names))
        for generator in moved:
            if id(generator) not in names:
                names[id(generator)] = _name_in_a_module(generator)
        return names


class _Watch(NamedTuple):
    generator: Any
    first_state: Any
    start: bytes
    last: bytes


def _has_only_advanced(watch: _Watch, now: bytes) -> bool:
    """False if it was seeded again, or has gone too far to tell."""
    return any(
        now in _upcoming(watch.generator, size, watch.first_state) for size in _SEARCHED_BYTES
    )


def _name_in_a_module(generator: object) -> str:
    for module_name, module in sys.modules.copy().items():
        for name, value in getattr(module, "__dict__", {}).items():
            if value is generator:
                return f"{module_name}.{name}"
    return f"a {type(generator).__module__}.{type(generator).__qualname__}"


def _is_generator(kind: type) -> bool:
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    is_torchs = kind is getattr(imported("torch"), "Generator", None)
    return is_torchs or issubclass(kind, np.random.RandomState | np.random.Generator)


def _new_generators() -> list[Any]:
    new = gc.get_objects()
    kinds = set(filter(_is_generator, set(map(type, new))))
    return [each for each in new if type(each) in kinds]


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state().numpy()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        random.Random.setstate(generator, state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(sys.modules["torch"].from_numpy(state.copy()))


def _print_of(generator: Any) -> bytes:
    """Tells states apart. The first word is left out, since NumPy may have had it in reserve."""
    return _upcoming(generator, 4 + _PRINT_BYTES)[4:]


def _upcoming(generator: Any, size: int, state: Any = None) -> bytes:
    """The next bytes that it would give, from `state` or its own.

    A twin draws them, since one of the dataset's threads may be using the generator.
    """
    twin: Any
    if isinstance(generator, random.Random):
        twin = random.Random(0)
    elif isinstance(generator, np.random.RandomState):
        twin = np.random.RandomState(copy.copy(generator._bit_generator))
    elif isinstance(generator, np.random.Generator):
        twin = np.random.Generator(copy.copy(generator.bit_generator))
    else:
        twin = sys.modules["torch"].Generator()
    _set_state(twin, _state_of(generator) if state is None else state)
    if isinstance(twin, random.Random):
        return twin.randbytes(size)
    if isinstance(twin, np.random.RandomState | np.random.Generator):
        return twin.bytes(size)
    torch = sys.modules["torch"]
    words = torch.empty(size // 4, dtype=torch.int32, device="cpu").random_(generator=twin)
    return bytes(words.numpy().tobytes())
