"""A slot's values as each framework's arrays."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from feedline._batch.slot_arrays import ArrayInfo, SlotArrays
from feedline._errors import Error


class HostArrays:
    """Leaves each array as the kind that its maker gave, on the host."""

    def convert(self, framework: str, array: Any, type_name: str | None) -> Any:
        """The user's array, from one that `framework` made. On the host it is no copy.

        If NumPy lacks the values' type, they come as integers, with that type's name.
        """
        if framework == "torch":
            return torch_side().from_numpy(array, type_name)
        if framework == "jax":
            from feedline._snapshot import jax_arrays

            return jax_arrays.from_numpy(as_numpy(array, type_name))
        return as_numpy(array, type_name)

    def send(self, source: SlotArrays, infos: list[ArrayInfo]) -> Callable[[], list[Any]]:
        """Starts a batch's arrays on their way. The result gives them, ready for use."""
        return [self.convert(it.framework, source.array(it), it.type_name) for it in infos].copy

    def move(self, tensor: Any) -> Any:
        """The same for a sparse tensor or the like, which keeps its framework."""
        return tensor


@functools.cache
def torch_side() -> Any:
    """An import statement would cost more than the rest of a small array's way."""
    return importlib.import_module("feedline._snapshot.torch_arrays")


def as_numpy(array: Any, type_name: str | None) -> Any:
    if type_name is None:
        return array
    require_numpy_type(type_name)
    return array.view(getattr(importlib.import_module("ml_dtypes"), type_name))


def require_numpy_type(type_name: str) -> None:
    require("ml_dtypes", f"NumPy has no {type_name} of its own, so it", 'pass framework="torch"')


def require(package: str, subject: str, alternative: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Error(f"{subject} needs {package}; `pip install {package}`, or {alternative}")
