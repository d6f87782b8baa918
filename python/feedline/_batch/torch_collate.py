"""Stacks tensors straight into the slot. Importing this imports torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as torch_collation

from feedline._batch import arena
from feedline._batch.packing import TensorToBe
from feedline._snapshot import torch_arrays

_COMMON_TYPES = frozenset(map(np.dtype, "?BbhilefdFD"))
_default_collate: Any = torch_collation.default_collate
_stock: dict[Any, Any] = {}  # torch's table of stackers, before the user's code has added to it.


def stack(tensors: Sequence[torch.Tensor]) -> Any:
    first = tensors[0]
    dtype = first.dtype
    if not torch_arrays.is_dense(first) or any(
        tensor.requires_grad or tensor.dtype is not dtype for tensor in tensors
    ):
        return torch.stack(list(tensors))
    model, type_name = torch_arrays.to_numpy(first)
    stacked = arena.empty((len(tensors), *model.shape), model.dtype)
    out = torch_arrays.from_numpy(stacked, type_name)
    if arena.is_worth_streaming(stacked, len(tensors)) and all(
        type(tensor) is torch.Tensor
        and torch_arrays.is_dense(tensor)
        and tensor.is_contiguous()
        and tensor.shape == first.shape
        for tensor in tensors
    ):
        arena.stream_rows(stacked, (torch_arrays.to_numpy(tensor)[0] for tensor in tensors))
        return out
    return torch.stack(list(tensors), out=out)


def _stack_as_in_a_worker(tensors: Sequence[torch.Tensor], *, collate_fn_map: Any = None) -> Any:
    """There torch stacks into the first tensor's type, where elsewhere it would promote."""
    first = tensors[0]
    if first.is_nested or first.layout is not torch.strided:
        return torch_collation.collate_tensor_fn(tensors, collate_fn_map=collate_fn_map)
    if any(getattr(tensor, "dtype", None) is not first.dtype for tensor in tensors):
        return torch.stack(list(tensors), out=first.new_empty((len(tensors), *first.shape)))
    return stack(tensors)


def _stack_arrays(arrays: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """torch would make a tensor of each first."""
    if collate_fn_map.get(torch.Tensor) is _stack_as_in_a_worker and _are_alike(arrays):
        return torch.from_numpy(arena.stack(arrays))
    return torch_collation.collate_numpy_array_fn(arrays, collate_fn_map=collate_fn_map)


def _are_alike(arrays: Sequence[Any]) -> bool:
    kind, shape, dtype = type(arrays[0]), arrays[0].shape, arrays[0].dtype
    if kind not in (np.ndarray, np.memmap) or dtype not in _COMMON_TYPES or not shape:
        return False
    for each in arrays:
        if type(each) is not kind or each.shape != shape or each.dtype != dtype:
            return False
    return True


def _collate_to_pack(samples: Any) -> Any:
    """default_collate, for a batch that only the packer will see, and which so needs no tensor."""
    if type(samples) is not list or torch_collation.default_collate_fn_map != _stock:
        return _default_collate(samples)
    if set(map(type, samples)) == {tuple}:
        if len(set(map(len, samples))) == 1:
            return [_column_to_pack(column) for column in zip(*samples, strict=True)]
    elif type(samples[0]) is dict:
        return {key: _column_to_pack([each[key] for each in samples]) for key in samples[0]}
    return _column_to_pack(samples)


def _column_to_pack(items: Any) -> Any:
    kind = type(items[0])
    if kind is np.ndarray and _are_alike(items):
        return TensorToBe(arena.stack(items))
    is_integer = kind is int and set(map(type, items)) == {int}
    if is_integer and (numbers := np.array(items)).dtype == np.int64:
        return TensorToBe(numbers)
    return _default_collate(items)


def quickened(collate_fn: Any) -> Any:
    return _collate_to_pack if collate_fn is _default_collate else collate_fn


def replace_torchs_own() -> None:
    """For an executor, where torch would put each stack in /dev/shm."""
    stackers = torch_collation.default_collate_fn_map
    if stackers.get(torch.Tensor) is torch_collation.collate_tensor_fn:
        stackers[torch.Tensor] = _stack_as_in_a_worker
    if stackers.get(np.ndarray) is torch_collation.collate_numpy_array_fn:
        stackers[np.ndarray] = _stack_arrays
    _stock.update(stackers)
