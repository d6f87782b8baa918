"""The seeds of Python jobs. Saved state depends on this arithmetic, so it may never change."""

import array
import contextlib
import random
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from feedline._imports import imported

_LOW_WORD = 0xFFFFFFFF


def derive(*numbers: int) -> int:
    """A seed of 62 bits, so that torch's users may add to it."""
    return xxhash.xxh3_64_intdigest(struct.pack(f"<{len(numbers)}Q", *numbers)) >> 2


def seed_globals(seed: int, numpy_seed: list[int] | None = None) -> None:
    # All three are Mersenne twisters, and NumPy's and torch's take 32 bits: each gets other ones.
    random.seed(seed)
    np.random.seed(numpy_seed or derive(seed) & _LOW_WORD)
    if torch := imported("torch"):
        torch.default_generator.manual_seed(seed)


def seed_held(generators: Sequence[Any], seed: int) -> None:
    for number, generator in enumerate(generators):
        own = derive(seed, number)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        elif isinstance(generator, random.Random | np.random.RandomState):
            generator.seed(own & _LOW_WORD)
        else:
            generator.manual_seed(own)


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
    return [getattr(each, "bit_generator", each).__reduce__()[2] for each in generators]


def load_held(generators: Sequence[Any], states: Sequence[Any]) -> None:
    for generator, state in zip(generators, states, strict=True):
        getattr(generator, "bit_generator", generator).__setstate__(state)


@contextlib.contextmanager
def kept(generators: Sequence[Any]) -> Iterator[None]:
    """Afterwards the global generators, and these, are as they were."""
    torch = imported("torch")
    pythons, numpys, held = random.getstate(), np.random.get_state(), save_held(generators)
    torchs = torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
        if torch:
            torch.set_rng_state(torchs)
        load_held(generators, held)
