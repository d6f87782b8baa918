"""Finds the random generators that a job holds, as it is pickled."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline._imports import imported

KERAS_MODULE = "keras.src.random.seed_generator"

# NumPy 1 pickles a generator without the sequence that it spawns from, and would make up another.
_LOSES_SEQUENCE = isinstance(np.random.PCG64(0).__reduce__()[2], dict)


def kinds() -> tuple[type, ...]:
    """Of the libraries that have been imported."""
    torch, keras = imported("torch"), imported(KERAS_MODULE)
    return (
        random.Random,
        np.random.RandomState,
        np.random.Generator,
        *([torch.Generator] if torch else []),
        *([keras.SeedGenerator] if keras else []),
    )


def is_of_keras(generator: Any) -> bool:
    keras = sys.modules.get(KERAS_MODULE)
    return keras is not None and isinstance(generator, keras.SeedGenerator)


def has_state(generator: Any) -> bool:
    """Whether it can be read and seeded here. Under JAX, fit() takes its model's states away."""
    if is_of_keras(generator):
        return generator.state._value is not None
    device = getattr(generator, "device", None)
    return not isinstance(generator, random.SystemRandom) and (not device or device.type == "cpu")


def global_ones() -> dict[int, Callable[[], Any]]:
    """By id, with the function that gives each in any process."""
    getters = [_pythons, _numpys, *([_torchs] if imported("torch") else [])]
    return {id(getter()): getter for getter in getters}


def table(held: list[Any]) -> list[tuple[Any, Callable[[Any], Any]]]:
    """The reducers, which add each generator to `held`."""
    getters = global_ones()

    def reduce(generator: Any) -> Any:
        if id(generator) in getters:
            return getters[id(generator)], ()
        if getattr(generator, "device", None) is not None and generator.device.type != "cpu":
            raise TypeError(f"it belongs to the device {generator.device}")
        held.append(generator)
        if _LOSES_SEQUENCE and isinstance(generator, np.random.Generator):
            return np.random.Generator, (generator.bit_generator,)
        return generator.__reduce_ex__(5)

    reducers: list[tuple[Any, Callable[[Any], Any]]] = [
        (random.SystemRandom, lambda generator: (type(generator), ())),
        (kinds(), reduce),
    ]
    if _LOSES_SEQUENCE:
        reducers.append((np.random.BitGenerator, lambda it: (type(it), (it.seed_seq,), it.state)))
    return reducers


def save_bits(bits: Any) -> Any:
    """The whole state of one of NumPy's bit generators, with the sequence that it spawns from."""
    return (bits.state, bits.seed_seq) if _LOSES_SEQUENCE else bits.__reduce__()[2]


def load_bits(bits: Any, saved: Any) -> None:
    if _LOSES_SEQUENCE and isinstance(saved, tuple):
        saved, sequence = saved
        if sequence is not bits.seed_seq:
            bits.__init__(sequence)  # Nothing else sets it.
    bits.__setstate__(saved)


def _pythons() -> Any:
    return vars(random)["_inst"]  # The script may have replaced the functions that are bound to it.


def _numpys() -> Any:
    return np.random.mtrand._rand


def _torchs() -> Any:
    return imported("torch").default_generator
