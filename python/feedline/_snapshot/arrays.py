"""Array views travel as views, so that shared bytes are sent once and mapped files not at all."""

import collections
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._snapshot import attributes, project
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.steps import Later

Array = NDArray[Any]

# A view's whole base is sent once its views add up to this part of it. Until then they are copied,
_WORTH_SENDING = 1 / 4
# unless the base has been sent already, or fits in this allowance for executors on this host.
_SPARE_BYTES = 64 << 20
_SMALL_BYTES = 1 << 20


class Views:
    def __init__(self, mapped: Mappings) -> None:
        self._mapped = mapped
        self._viewed_bytes: collections.Counter[int] = collections.Counter()
        self._sent: dict[int, Array] = {}  # Holding them keeps their ids from being reused.
        self._wholes: dict[int, Later] = {}
        self._spare_bytes = 0 if mapped.is_remote else _SPARE_BYTES

    def reduce(self, array: Array) -> Any:
        kind = type(array)
        if kind in (np.ndarray, np.memmap):
            reduction = self._reduce_plain(array)
            is_plain = reduction[0] is not _view or reduction[1][0] is not np.memmap
            if kind is np.memmap and is_plain and not self._mapped.is_remote:
                named = vars(array) | {"_mmap": None}
                return _unmapped, (np.ndarray.view(array, np.ndarray), named)
            return reduction
        if self._mapped.is_message or _has_library_hook(kind):
            return array.__reduce_ex__(5)
        state = attributes.read(array)
        plain = np.ndarray.view(array, np.ndarray)
        return np.ndarray.view, (plain, kind), state, None, None, attributes.write

    def _reduce_plain(self, array: Array) -> Any:
        if array.dtype.hasobject or not array.size:
            return self._reduce_copy(array)
        root = array
        owner: object = array
        while (base := getattr(owner, "base", None)) is not None:
            owner = base.obj if isinstance(base, memoryview) else base
            root = owner if isinstance(owner, np.ndarray) else root
        if owner is not root and (lender := self._find_lender(root, owner)):
            return _as_view(array, *lender)
        if root.flags.forc and root.flags.writeable and not self._mapped.is_message:
            # An array and a tensor may be two owners of the same bytes.
            root = self._mapped.owners.setdefault((root.ctypes.data, root.nbytes), root)
        is_usable = root is not array and root.flags.forc and not root.dtype.hasobject
        if is_usable and self._is_worth_sending(root, array):
            if type(root) is not np.ndarray:
                return self._reduce_in_subclass(array, root)
            return _as_view(array, root, root.ctypes.data)
        if root is array and array.flags.forc:
            self._sent[id(array)] = array
        return self._reduce_copy(array)

    def _find_lender(self, root: Array, owner: object) -> tuple[object, int] | None:
        """What travels for memory that no array owns, and its address: a shared tensor's, say."""
        mapped, place = self._mapped, (root.ctypes.data, root.nbytes)
        if isinstance(owner, mmap.mmap):
            if mapped.find_whole(owner):
                return owner, _bytes_of(owner).ctypes.data
            if mapped.is_out_of_reach(owner):
                raise TypeError("it lies in an anonymous map, whose memory only a fork can share")
        if mapped.is_remote or not root.flags.forc:
            mapped.has_copies |= hasattr(owner, "_wrapper")
            return None
        if type(owner) is bytearray and len(owner) <= max(_SMALL_BYTES, root.nbytes):
            return owner, _bytes_of(owner).ctypes.data
        region = mapped.find(*place, root)
        if region is None and root.nbytes >= _SMALL_BYTES:
            region = mapped.find_unchanged(*place)
        return None if region is None else (region, region.start)

    def _is_worth_sending(self, root: Array, view: Array) -> bool:
        self._viewed_bytes[id(root)] += view.nbytes
        if id(root) in self._sent or self._viewed_bytes[id(root)] >= _WORTH_SENDING * root.nbytes:
            return True
        if root.nbytes > self._spare_bytes:
            return False
        self._spare_bytes -= root.nbytes
        self._sent[id(root)] = root
        return True

    def _reduce_in_subclass(self, array: Array, root: Array) -> Any:
        """`root` travels as a view too, so both need a plain array that stands for its bytes."""
        plain = np.ndarray.view(root, np.ndarray)
        whole = self._wholes.setdefault(id(root), Later(plain.__reduce_ex__, 5))
        return _as_view(array, whole, root.ctypes.data)

    def _reduce_copy(self, array: Array) -> Any:
        plain = array.view(np.ndarray)
        if not plain.flags.forc and not plain.dtype.hasobject:
            plain = plain.copy("K")
        reduction = plain.__reduce_ex__(5)
        if array.flags.writeable or self._mapped.is_message:
            return reduction
        state = reduction[2] if len(reduction) > 2 else None
        return *reduction[:2], (state,), None, None, _make_read_only


def _has_library_hook(kind: type) -> bool:
    """Such a hook may keep the identity of a constant, or state that lies in C."""
    hooks = {"__reduce__", "__reduce_ex__"}
    return any(
        not hooks.isdisjoint(vars(each))
        and not project.is_own(each.__module__)
        and each.__name__ != "MaskedArray"
        for each in kind.__mro__
        if each not in (np.ndarray, object)
    )


def _unmapped(plain: Array, named: dict[str, Any]) -> Array:
    array = plain.view(np.memmap)
    vars(array).update(named)
    return array


def _make_read_only(array: Array, states: tuple[Any]) -> None:
    if states[0] is not None:
        array.__setstate__(states[0])
    array.flags.writeable = False


def _bytes_of(base: Array | mmap.mmap | bytearray) -> Array:
    if isinstance(base, np.ndarray):
        return base.ravel("K").view(np.uint8)
    return np.frombuffer(base, np.uint8)


def _as_view(array: Array, base: object, address: int) -> tuple[Any, ...]:
    offset = array.ctypes.data - address
    kind = type(array) if isinstance(base, mmap.mmap) else np.ndarray
    named = vars(array) if kind is np.memmap else {}
    layout = array.shape, array.dtype, offset, array.strides
    return _view, (kind, base, layout, array.flags.writeable, named)


def _view(
    kind: type[Array],
    base: Array | mmap.mmap,
    layout: tuple[Any, ...],
    writable: bool,
    named: dict[str, Any],
) -> Array:
    shape, dtype, offset, strides = layout
    array = np.ndarray.__new__(kind, shape, dtype, _bytes_of(base), offset, strides)
    if not writable:
        array.flags.writeable = False
    for name, value in named.items():
        setattr(array, name, value)
    return array
