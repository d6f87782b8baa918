"""A hash of what batches hold. Saved state contains it, so it may never change."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from feedline._batch.packing import TensorToBe
from feedline._imports import imported

_DEEPEST = 12
_BYTES, _PRINTED = (bytes, bytearray), (str, int, float, complex)


def extend(digest: int, batch: object) -> int:
    hasher = xxhash.xxh3_64(seed=digest)
    _feed(hasher, batch, _DEEPEST)
    return hasher.intdigest() >> 11  # So that any reader of JSON keeps it exact.


def _feed(hasher: xxhash.xxh3_64, value: Any, depth: int) -> None:
    kind = type(value)
    if kind is TensorToBe:
        value, kind = value.array, np.ndarray
    if kind is np.ndarray and depth and value.dtype.kind in "biufc":
        hasher.update(value.ravel().data)
    elif kind is list or kind is tuple:
        for item in value if depth else ():
            _feed(hasher, item, depth - 1)
    elif isinstance(value, _BYTES):
        hasher.update(value)
    elif value is None or isinstance(value, _PRINTED):
        hasher.update(f"{value}\0".encode(errors="surrogatepass"))
    elif depth == 0 or callable(value):
        return
    elif isinstance(value, Mapping):
        _feed(hasher, list(value.items()), depth - 1)
    elif isinstance(value, list | tuple):
        for item in value:
            _feed(hasher, item, depth - 1)
    elif isinstance(value, set | frozenset):
        _feed(hasher, sorted(extend(0, item) for item in value), depth - 1)
    elif (torch := imported("torch")) and isinstance(value, torch.Tensor):
        from feedline._snapshot import torch_arrays

        if torch_arrays.is_dense(value):
            _feed(hasher, torch_arrays.to_numpy(value)[0], depth)
    else:
        _feed_object(hasher, value, depth)


def _feed_object(hasher: xxhash.xxh3_64, value: Any, depth: int) -> None:
    with contextlib.suppress(Exception):
        if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            array = np.asarray(value)
            if array.dtype.hasobject:
                _feed(hasher, array.tolist(), depth - 1)
            else:
                hasher.update(array.ravel().view(np.uint8).data)
        else:
            _feed(hasher, value.__reduce_ex__(4)[1:3], depth - 1)
