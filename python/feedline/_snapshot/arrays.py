"""Array views travel as views, so that shared bytes are sent once and mapped files not at all."""

import collections
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._snapshot.mappings import Mappings

Array = NDArray[Any]

# A view's whole base is sent once its views add up to this part of it. Until then they are copied.
_WORTH_SENDING = 1 / 4


class Views:
    def __init__(self, mapped: Mappings) -> None:
        self._mapped = mapped
        self._viewed_bytes: collections.Counter[int] = collections.Counter()

    def reduce(self, array: Array) -> Any:
        if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject or not array.size:
            return array.__reduce_ex__(5)
        root = array
        owner: object = array
        while (base := getattr(owner, "base", None)) is not None:
            owner = base.obj if isinstance(base, memoryview) else base
            root = owner if isinstance(owner, np.ndarray) else root
        if isinstance(owner, mmap.mmap) and self._mapped.find_whole(owner):
            return _as_view(array, owner, _bytes_of(owner).ctypes.data)
        if owner is not root and root.flags.forc:  # Such as a shared tensor, or a ctypes array.
            if self._mapped.is_remote:
                self._mapped.has_copies |= hasattr(owner, "_wrapper")
            elif region := self._mapped.find(root.ctypes.data, root.nbytes, root):
                return _as_view(array, region, region.start)
        if root is not array and root.flags.forc and not root.dtype.hasobject:
            self._viewed_bytes[id(root)] += array.nbytes
            if self._viewed_bytes[id(root)] >= _WORTH_SENDING * root.nbytes:
                return _as_view(array, root, root.ctypes.data)
        plain = array.view(np.ndarray)
        return (plain if plain.flags.forc else plain.copy("K")).__reduce_ex__(5)


def _bytes_of(base: Array | mmap.mmap) -> Array:
    if isinstance(base, np.ndarray):
        return base.ravel("K").view(np.uint8)
    return np.frombuffer(base, np.uint8)


def _as_view(array: Array, base: object, address: int) -> tuple[Any, ...]:
    offset = array.ctypes.data - address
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
