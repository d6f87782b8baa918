"""Array views travel as views, so that shared bytes are sent once and mapped files not at all."""

import collections
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._snapshot.files import MappedFiles

Array = NDArray[Any]

# A view's whole base is sent once its views add up to this part of it. Until then they are copied.
_WORTH_SENDING = 1 / 4


class Views:
    def __init__(self, files: MappedFiles) -> None:
        self._files = files
        self._viewed_bytes: collections.Counter[int] = collections.Counter()

    def reduce(self, array: Array) -> Any:
        if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject or not array.size:
            return array.__reduce_ex__(5)
        root = array
        owner: object = array
        while (base := getattr(owner, "base", None)) is not None:
            owner = base.obj if isinstance(base, memoryview) else base
            root = owner if isinstance(owner, np.ndarray) else root
        if isinstance(owner, mmap.mmap) and self._files.find(owner):
            return _as_view(array, owner)
        if root is not array and root.flags.forc and not root.dtype.hasobject:
            self._viewed_bytes[id(root)] += array.nbytes
            if self._viewed_bytes[id(root)] >= _WORTH_SENDING * root.nbytes:
                return _as_view(array, root)
        plain = array.view(np.ndarray)
        return (plain if plain.flags.forc else plain.copy("K")).__reduce_ex__(5)


def _bytes_of(base: Array | mmap.mmap) -> Array:
    if isinstance(base, np.ndarray):
        return base.ravel("K").view(np.uint8)
    return np.frombuffer(base, np.uint8)


def _as_view(array: Array, base: Array | mmap.mmap) -> tuple[Any, ...]:
    offset = array.ctypes.data - _bytes_of(base).ctypes.data
    kind = type(array) if isinstance(base, mmap.mmap) else np.ndarray
    attributes = vars(array) if kind is np.memmap else {}
    layout = array.shape, array.dtype, offset, array.strides
    return _view, (kind, base, layout, array.flags.writeable, attributes)


def _view(
    kind: type[Array],
    base: Array | mmap.mmap,
    layout: tuple[Any, ...],
    writable: bool,
    attributes: dict[str, Any],
) -> Array:
    shape, dtype, offset, strides = layout
    array = np.ndarray.__new__(kind, shape, dtype, _bytes_of(base), offset, strides)
    if not writable:
        array.flags.writeable = False
    for name, value in attributes.items():
        setattr(array, name, value)
    return array
