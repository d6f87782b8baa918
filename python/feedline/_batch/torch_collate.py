"""Stacks tensors straight into the slot. Importing this imports torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as torch_collation

from feedline._batch import arena
from feedline._snapshot import torch_arrays

_COMMON_TYPES = frozenset(map(np.dtype, "?BbhilefdFD"))


def stack(tensors: Sequence[torch.Tensor], *, collate_fn_map: object = None) -> Any:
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


def _stack_arrays(arrays: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """torch would make a tensor of each first."""
    kind, shape, dtype = type(arrays[0]), arrays[0].shape, arrays[0].dtype
    if (
        kind in (np.ndarray, np.memmap)
        and dtype in _COMMON_TYPES
        and shape
        and collate_fn_map.get(torch.Tensor) is stack
        and all(type(it) is kind and it.shape == shape and it.dtype == dtype for it in arrays)
    ):
        return torch.from_numpy(arena.stack(arrays))
    return torch_collation.collate_numpy_array_fn(arrays, collate_fn_map=collate_fn_map)


def replace_torchs_own() -> None:
    """For an executor, where torch would put each stack in /dev/shm."""
    stackers = torch_collation.default_collate_fn_map
    if stackers.get(torch.Tensor) is torch_collation.collate_tensor_fn:
        stackers[torch.Tensor] = stack
    if stackers.get(np.ndarray) is torch_collation.collate_numpy_array_fn:
        stackers[np.ndarray] = _stack_arrays
