"""Finds the random generators that a job holds, as it is pickled."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline._imports import imported

KERAS_MODULE = "keras.src.random.seed_generator"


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
        return generator.__reduce_ex__(5)

    return [(random.SystemRandom, lambda generator: (type(generator), ())), (kinds(), reduce)]


def _pythons() -> Any:
    return vars(random)["_inst"]  # The script may have replaced the functions that are bound to it.


def _numpys() -> Any:
    return np.random.mtrand._rand


def _torchs() -> Any:
    return imported("torch").default_generator
