"""The seeds of Python jobs. Saved state depends on this arithmetic, so it may never change."""

import array
import contextlib
import random
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from feedline._imports import imported
from feedline._snapshot.generators import KERAS_MODULE, has_state, is_of_keras, load_bits, save_bits

_LOW_WORD, _INT32 = 0xFFFFFFFF, 0x7FFFFFFF
_KERAS_GLOBAL = "global_seed_generator"
UNSET = object()


def derive(*numbers: int) -> int:
    """A seed of 62 bits, so that torch's users may add to it."""
    return xxhash.xxh3_64_intdigest(struct.pack(f"<{len(numbers)}Q", *numbers)) >> 2


def seed_globals(seed: int, numpy_seed: list[int] | None = None) -> None:
    # All three are Mersenne twisters, and NumPy's and torch's take 32 bits: each gets other ones.
    random.seed(seed)
    np.random.seed(numpy_seed or derive(seed) & _LOW_WORD)
    if torch := imported("torch"):
        torch.default_generator.manual_seed(seed)


def seed_one(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        bits: Any = generator.bit_generator
        load_bits(bits, save_bits(type(bits)(seed)))
    elif isinstance(generator, random.Random | np.random.RandomState):
        generator.seed(seed & _LOW_WORD)
    elif is_of_keras(generator):
        generator.state.assign(np.array([seed & _INT32, seed >> 32 & _INT32 >> 1], np.int32))
    else:
        generator.manual_seed(seed)


def fingerprint(generator: Any) -> int:
    """Equal for generators that will give the same draws."""
    state: Any
    if isinstance(generator, np.random.Generator):
        state = ["numpy", generator.bit_generator.state["state"]]
    elif isinstance(generator, np.random.RandomState):
        state = ["legacy", generator.get_state(legacy=False)["state"]]
    elif isinstance(generator, random.Random):
        state = ["python", np.array(random.Random.getstate(generator)[1], np.uint32)]
    else:
        state = generator.state if is_of_keras(generator) else generator.get_state()
        state = ["other", state.numpy()]
    return xxhash.xxh3_64_intdigest(_as_bytes(state))


def _as_bytes(state: Any) -> bytes:
    if isinstance(state, dict | list):
        return b" ".join(map(_as_bytes, state.values() if isinstance(state, dict) else state))
    return state.tobytes() if isinstance(state, np.ndarray) else str(state).encode()


def swap_keras_global(generator: Any = UNSET) -> Any:
    """Gives the one that it replaces. Without one, Keras makes it from `random` on first use."""
    if (keras := sys.modules.get(KERAS_MODULE)) is None:
        return UNSET
    state = vars(keras.global_state.GLOBAL_STATE_TRACKER)
    former = state.pop(_KERAS_GLOBAL, UNSET)
    if generator is not UNSET:
        state[_KERAS_GLOBAL] = generator
    return former


def save_globals() -> dict[str, Any]:
    """The global generators' state, as plain JSON values."""
    _, words, gauss = random.getstate()
    numpy_state: Any = np.random.get_state()
    state = {
        "python": [array.array("I", words).tobytes().hex(), gauss],
        "numpy": [numpy_state[1].tobytes().hex(), *numpy_state[2:]],
    }
    if torch := imported("torch"):
        state["torch"] = [torch.get_rng_state().numpy().tobytes().hex()]
    return state


def load_globals(state: dict[str, Any]) -> None:
    words, gauss = state["python"]
    random.setstate((3, tuple(array.array("I", bytes.fromhex(words))), gauss))
    words, *rest = state["numpy"]
    numpy_state: Any = "MT19937", np.frombuffer(bytes.fromhex(words), np.uint32), *rest
    np.random.set_state(numpy_state)
    if "torch" in state and (torch := imported("torch")):
        words = bytearray.fromhex(state["torch"][0])
        torch.set_rng_state(torch.frombuffer(words, dtype=torch.uint8))


def save_held(generators: Sequence[Any]) -> list[Any]:
    return [_save(generator) if has_state(generator) else None for generator in generators]


def _save(generator: Any) -> Any:
    if is_of_keras(generator):
        return generator.state.numpy().copy()
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return save_bits(generator.bit_generator)
    return generator.__reduce__()[2]


def load_held(generators: Sequence[Any], states: Sequence[Any]) -> None:
    for generator, state in zip(generators, states, strict=True):
        if state is None or not has_state(generator):
            continue
        if is_of_keras(generator):
            generator.state.assign(state)
        elif isinstance(generator, np.random.Generator):
            load_bits(generator.bit_generator, state)
        else:
            generator.__setstate__(state)


@contextlib.contextmanager
def kept(generators: Sequence[Any]) -> Iterator[None]:
    """Afterwards the global generators, and these, are as they were."""
    torch = imported("torch")
    pythons, numpys, held = random.getstate(), np.random.get_state(), save_held(generators)
    torchs, of_keras = torch and torch.get_rng_state(), swap_keras_global()
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
        if torch:
            torch.set_rng_state(torchs)
        swap_keras_global(of_keras)
        load_held(generators, held)
