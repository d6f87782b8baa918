"""The default collation."""

import copy
import dataclasses
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from feedline._batch import arena
from feedline._errors import Error
from feedline._imports import imported

_NUMBERS = (int, float, complex, np.number, np.bool_)
_REMEDY = "make them alike in the dataset, or pass a collate_fn that pads or lists them"


def collate(samples: Sequence[Any]) -> Any:
    """Stacks arrays, tensors and numbers through tuples, lists, mappings and dataclasses.

    Numbers become tensors if the sample holds one, and otherwise NumPy arrays. Anything else, such
    as strings, is listed. Packed rows have a collation of their own, which keeps documents apart.
    """
    return _collate(samples, "sample", "torch" in sys.modules and _holds_tensor(samples[0]))


def _collate(items: Sequence[Any], path: str, as_tensors: bool) -> Any:
    first = items[0]
    if isinstance(first, np.ndarray):
        return _stack_arrays(items, path)
    if isinstance(first, _NUMBERS):
        numbers = np.array(items)
        if numbers.dtype.kind in "fO" and all(isinstance(item, int | np.integer) for item in items):
            numbers = _wide_integers([int(item) for item in items], path)
        if numbers.dtype.kind not in "biufc":
            raise _unlike(path, "type", [type(item).__name__ for item in items])
        return sys.modules["torch"].from_numpy(numbers) if as_tensors else numbers
    if _is_a(first, "torch", "Tensor"):
        return _stack_tensors(items, path)
    if _is_a(first, "jax", "Array"):
        return sys.modules["jax"].numpy.stack(items)
    for kind in set(map(type, items)):
        if kind.__module__.startswith("feedline.") and hasattr(kind, "_collate"):
            return kind._collate(items)
    if (names := _names(first)) is None:
        return list(items)
    try:
        if isinstance(names, range):
            columns: Any = list(zip(*items, strict=True))
        elif dataclasses.is_dataclass(first):
            columns = [[getattr(item, name) for item in items] for name in names]
        elif any(len(item) != len(names) for item in items):
            raise ValueError
        else:
            columns = [[item[name] for item in items] for name in names]
    except (ValueError, TypeError, LookupError, AttributeError):
        raise _unlike(path, "structure", [_outline(item) for item in items]) from None
    values = [
        _collate(column, f"{path}[{name!r}]", as_tensors)
        for name, column in zip(names, columns, strict=True)
    ]
    return _like(first, names, values)


def _wide_integers(values: list[int], path: str) -> Any:
    """NumPy would round them to floats."""
    low, high = min(values), max(values)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.array(values, dtype)
    raise Error(
        f"the samples of a batch cannot be stacked: {path} runs from {low} to {high}, which no "
        "64-bit integer holds; return it as a string, or pass a collate_fn that lists it"
    )


def _names(item: Any) -> Sequence[Any] | None:
    """The fields of a container, or None for a leaf."""
    if isinstance(item, tuple | list):
        return range(len(item))
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return [field.name for field in dataclasses.fields(item)]
    return list(item) if isinstance(item, Mapping) else None


def _like(model: Any, names: Sequence[Any], values: list[Any]) -> Any:
    if hasattr(model, "_fields") and isinstance(model, tuple):
        return type(model)(*values)
    if not (dataclasses.is_dataclass(model) or isinstance(model, MutableMapping)):
        plain = values if isinstance(names, range) else dict(zip(names, values, strict=True))
        try:
            return type(model)(plain)
        except TypeError:  # It cannot hold arrays, as a torch.Size cannot.
            return plain
    clone: Any = copy.copy(model)
    for name, value in zip(names, values, strict=True):
        if dataclasses.is_dataclass(model):
            object.__setattr__(clone, name, value)
        else:
            clone[name] = value
    return clone


def _holds_tensor(item: Any) -> bool:
    if isinstance(item, (np.ndarray, str, *_NUMBERS)):
        return False
    if _is_a(item, "torch", "Tensor"):
        return True
    is_record = dataclasses.is_dataclass(item)
    return any(
        _holds_tensor(getattr(item, name) if is_record else item[name])
        for name in _names(item) or ()
    )


def _is_a(item: object, framework: str, kind: str) -> bool:
    module = imported(framework)
    return module is not None and isinstance(item, getattr(module, kind))


def _stack_arrays(arrays: Sequence[Any], path: str) -> Any:
    first = arrays[0]
    shape, dtype = first.shape, first.dtype
    is_uniform = True
    for array in arrays:
        if getattr(array, "shape", None) != shape:
            raise _unlike(path, "shape", [getattr(each, "shape", each) for each in arrays])
        is_uniform = is_uniform and array.dtype == dtype
    if isinstance(first, np.ma.MaskedArray):
        return np.ma.stack(arrays)
    if not is_uniform or not shape or dtype.hasobject:
        return np.stack(arrays)
    return arena.stack(arrays)


def _stack_tensors(tensors: Sequence[Any], path: str) -> Any:
    from feedline._batch import torch_collate

    try:
        return torch_collate.stack(tensors)
    except (RuntimeError, TypeError, AttributeError):
        shapes = [tuple(each.shape) if hasattr(each, "shape") else each for each in tensors]
        if any(shape != shapes[0] for shape in shapes):
            raise _unlike(path, "shape", shapes) from None
        raise


def _outline(item: Any) -> str:
    names = _names(item)
    fields = "" if names is None else f" of {len(names) if isinstance(names, range) else names}"
    return type(item).__name__ + fields


def _unlike(path: str, quality: str, values: list[Any]) -> Error:
    other = next((value for value in values if value != values[0]), values[0])
    return Error(
        f"the samples of a batch cannot be stacked: {path} has the {quality} {values[0]} in one "
        f"and {other} in another; {_REMEDY}"
    )
