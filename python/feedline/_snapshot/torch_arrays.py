"""Tensors as NumPy arrays, and back. Importing this imports torch."""

import ctypes
import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedline._snapshot import attributes
from feedline._snapshot.mappings import MappedFile, Mappings

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MOST_COPIED_BYTES = 64 << 10
_IN_NUMPY = frozenset(getattr(torch, np.dtype(code).name) for code in "?bhiqBHIQefdFD")


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is no more than an array of numbers in host memory."""
    return tensor.is_cpu and is_strided(tensor)


def is_strided(tensor: torch.Tensor) -> bool:
    """The same, on any device."""
    return (
        tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


def to_numpy(tensor: torch.Tensor) -> tuple[NDArray[Any], str | None]:
    """On the host it is a view. A type that NumPy lacks comes as integers, with its name."""
    if type(tensor) is not torch.Tensor:
        tensor = tensor.as_subclass(torch.Tensor)
    if tensor.dtype in _IN_NUMPY:
        return tensor.numpy(force=True), None
    bits = tensor.detach().view(_BITS[tensor.element_size()])
    return bits.numpy(force=True), str(tensor.dtype).removeprefix("torch.")


@functools.cache
def numpy_type(dtype: torch.dtype) -> tuple[np.dtype[Any], str | None]:
    model, type_name = to_numpy(torch.zeros(0, dtype=dtype, device="cpu"))
    return model.dtype, type_name


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Without its trimmings."""
    return tensor.as_subclass(torch.Tensor).detach()


def from_numpy(array: NDArray[Any], type_name: str | None) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor if type_name is None else tensor.view(getattr(torch, type_name))


def trimmings(tensor: torch.Tensor) -> tuple[type, bool, dict[str, Any]] | None:
    """What a dense tensor has beside its values, if anything, as arguments for trim()."""
    if type(tensor) is torch.Tensor and not tensor.requires_grad and not vars(tensor):
        return None
    return type(tensor), tensor.requires_grad, vars(tensor)


def trim(values: Any, kind: type, requires_grad: bool, named: dict[str, Any]) -> Any:
    if not isinstance(values, torch.Tensor):
        return values  # The loader was asked for another framework's arrays.
    tensor: torch.Tensor = values.as_subclass(kind)
    vars(tensor).update(named)
    return tensor.requires_grad_() if requires_grad else tensor


class Tensors:
    """Reduces the tensors of one snapshot, as views of their storage."""

    def __init__(self, mapped: Mappings) -> None:
        self._mapped = mapped
        self._storages: dict[tuple[int, int], _Storage] = {}

    def reduce(self, tensor: torch.Tensor) -> Any:
        """Its attributes come after it, since they may refer back to it."""
        gradient = tensor.grad if tensor.is_leaf and tensor.is_cpu else None
        state = attributes.read(tensor), gradient
        extras = trimmings(tensor)
        later = (state, None, None, _finish) if extras or gradient is not None else ()
        extras = extras and (*extras[:2], {})
        if not tensor.is_cpu and not tensor.is_meta:
            tensor = tensor.detach().cpu()
        if not is_dense(tensor):
            return tensor.__reduce_ex__(5)  # type: ignore[no-untyped-call]
        if tensor.is_shared() and (shared := self._reduce_shared(tensor)):  # type: ignore[no-untyped-call]
            return _share, (*shared, extras), *later
        if tensor.is_conj() or tensor.is_neg():
            return _rebuild, (*to_numpy(tensor), extras), *later
        layout = int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
        return _view, (self._storage(tensor), tensor.dtype, layout, extras), *later

    def _reduce_shared(self, tensor: torch.Tensor) -> tuple[Any, ...] | None:
        mapped, storage = self._mapped, tensor.untyped_storage()
        found = not mapped.is_remote and mapped.find(storage.data_ptr(), storage.nbytes(), storage)
        if not found or not tensor.numel() or tensor.is_conj() or tensor.is_neg():
            mapped.has_copies = True
            return None
        offset = (tensor.data_ptr() - found.start + found.offset) // tensor.element_size()
        layout = offset, tuple(tensor.shape), tensor.stride()
        return found.source, found.offset + found.size, tensor.dtype, layout

    def reduce_storage(self, storage: torch.UntypedStorage) -> Any:
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        return torch.Tensor.untyped_storage, (whole,)

    def _storage(self, tensor: torch.Tensor) -> "_Storage":
        storage = tensor.untyped_storage()
        key = storage.data_ptr(), storage.nbytes()
        if key not in self._storages or not storage.nbytes():
            self._storages[key] = _Storage(storage)
        return self._storages[key]


class _Storage:
    """It arrives as torch's own. A large one stays in the snapshot's memory, and cannot grow."""

    def __init__(self, storage: Any) -> None:
        self._storage = storage

    def __reduce__(self) -> Any:
        storage = self._storage
        if storage.nbytes() < (_MOST_COPIED_BYTES if storage.resizable() else 1):
            return _copied_storage, (ctypes.string_at(storage.data_ptr(), storage.nbytes()),)
        return _viewing_storage, (np.asarray(self),)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """numpy() would stop the storage from growing, and older DLPack gives read-only arrays."""
        address, size = self._storage.data_ptr(), self._storage.nbytes()
        return {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)}


def _copied_storage(data: bytes) -> Any:
    storage = torch.UntypedStorage(len(data), device="cpu")  # type: ignore[no-untyped-call]
    ctypes.memmove(storage.data_ptr(), data, len(data))
    return storage


def _viewing_storage(memory: NDArray[np.uint8]) -> Any:
    return torch.from_numpy(memory).untyped_storage()


def _rebuild(array: NDArray[Any], type_name: str | None, extras: tuple[Any, ...] | None) -> Any:
    tensor = from_numpy(array, type_name)
    return tensor if extras is None else trim(tensor, *extras)


def _view(storage: Any, dtype: torch.dtype, layout: Any, extras: Any) -> Any:
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, *layout)
    return tensor if extras is None else trim(tensor, *extras)


def _finish(tensor: torch.Tensor, state: tuple[Any, torch.Tensor | None]) -> None:
    attributes.write(tensor, state[0])
    if state[1] is not None:
        tensor.grad = state[1]


def _share(
    source: MappedFile, size: int, dtype: torch.dtype, layout: Any, extras: tuple[Any, ...] | None
) -> Any:
    """As shared memory in torch's eyes too, or share_memory_() would move it elsewhere."""
    storage = torch.UntypedStorage.from_file(source.checked(), True, size)
    return _view(storage, dtype, layout, extras)
