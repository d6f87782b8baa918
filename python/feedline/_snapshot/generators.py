"""Finds the random generators that a job holds, as it is pickled."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline._imports import imported


def kinds() -> tuple[type, ...]:
    """Of the libraries that have been imported."""
    torch = imported("torch")
    return (
        random.Random,
        np.random.RandomState,
        np.random.Generator,
        *([torch.Generator] if torch else []),
    )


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
    return random.random.__self__  # type: ignore[attr-defined]


def _numpys() -> Any:
    return np.random.random.__self__  # type: ignore[attr-defined]


def _torchs() -> Any:
    return imported("torch").default_generator
