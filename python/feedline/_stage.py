"""The steps that a batch takes after collation."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any


@dataclasses.dataclass(frozen=True, repr=False)
class Stage:
    function: Callable[[Any], Any]
    is_on_device: bool

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"a stage needs a function of a batch, got {self.function!r}")

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"{'on_device' if self.is_on_device else 'on_workers'}({name})"


def on_device(fn: Callable[[Any], Any]) -> Stage:
    """`fn` takes each batch on the loader's device. It runs on the training thread."""
    return Stage(fn, True)


def on_workers(fn: Callable[[Any], Any]) -> Stage:
    """`fn` takes each batch on the host. It runs in CPU-only executors."""
    return Stage(fn, False)


def checked(stages: Any) -> tuple[Stage, ...]:
    listed = tuple(stages) if isinstance(stages, Iterable) else None
    if listed is None or not all(isinstance(stage, Stage) for stage in listed):
        raise TypeError(
            "stages must be a list of feedline.on_device(fn) and feedline.on_workers(fn), got "
            f"{stages if listed is None else list(listed)!r}"
        )
    return listed
