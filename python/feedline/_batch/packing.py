"""A batch as a pickle of its structure, beside arrays that lie in the slot."""

import functools
import importlib
import io
import operator
import pickle
import struct
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from feedline._batch.arena import Arena, Array
from feedline._batch.host_arrays import HostArrays, torch_side
from feedline._batch.slot_arrays import ArrayInfo, FirstRows, Packed, SlotArrays, Structure
from feedline._imports import imported
from feedline._snapshot.class_table import ClassTable, Resolvers, Sender

# Batches that are only arrays need no pickle.
FLAT: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "list": list,
    "array": operator.itemgetter(0),
}

_LENGTH = struct.Struct("<Q")


class TensorToBe:
    """An array that is to arrive as a tensor."""

    def __init__(self, array: Array) -> None:
        self.array = array


class ValuesToBe:
    """Integers that are to arrive as values of a type that NumPy lacks, or as a table's float32."""

    def __init__(
        self, array: Array, type_name: str | None, lookup: tuple[int, bytes] | None
    ) -> None:
        self.array, self.type_name, self.lookup = array, type_name, lookup


def slot_array(number: int) -> NoReturn:
    """Stands in a pickle for an array in the slot."""
    raise NotImplementedError


def odd_tensor(pickled: bytes) -> Any:
    """A sparse, quantised or nested tensor, which travels whole."""
    return pickle.loads(pickled)


def _jax_keys(data: Any, impl: str) -> Any:
    return importlib.import_module("jax.random").wrap_key_data(data, impl=impl)


def plain_type(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], str | None]:
    """For a type of ml_dtypes, integers of its size, and its name."""
    if dtype.type.__module__ == "ml_dtypes":
        return np.dtype(f"i{dtype.itemsize}"), dtype.name
    return dtype, None


def _is_bare_array(value: Any) -> bool:
    """Whether its values in the slot are all there is to it."""
    if (kind := type(value)) is np.ndarray:
        return bool(value.dtype.kind in "biufc" and value.dtype.isnative)
    if (torch := imported("torch")) and kind is torch.Tensor:
        return torch_side().is_strided(value) and torch_side().trimmings(value) is None
    return kind is TensorToBe or kind is ValuesToBe


class Packer(Sender):
    def __init__(self, class_table: ClassTable) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, class_table)

    def pack(self, batch: object, arena: Arena, *, introduce: bool = False) -> Packed:
        self._arena, self._arrays = arena, list[ArrayInfo]()
        try:
            return Packed(self._pack_flat(batch) or self._pickle(batch, introduce), self._arrays)
        finally:
            del self._arena

    def _pack_flat(self, batch: Any) -> str | tuple[str, ...] | None:
        """Its structure, if it is one array or a plain container of different ones."""
        kind = type(batch)
        items = batch.values() if kind is dict else batch if kind in (tuple, list) else [batch]
        if not all(map(_is_bare_array, items)) or len(set(map(id, items))) != len(items):
            return None
        if kind is dict and set(map(type, batch)) != {str}:
            return None
        for item in items:
            if type(item) is np.ndarray and (dtype := item.dtype).isbuiltin == 1:  # The usual case.
                fields = "numpy", None, item.shape, dtype.char, *self._arena.place(item), None
                self._arrays.append(tuple.__new__(ArrayInfo, fields))
            else:
                self.reducer_override(item)
        return tuple(batch) if kind is dict else kind.__name__ if items is batch else "array"

    def _pickle(self, batch: object, introduce: bool) -> bytes:
        try:
            self.send(batch, introduce=introduce)
            return self._file.getvalue()
        finally:
            self.reset()
            self._file.seek(0)
            self._file.truncate()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is slot_array:
            return NotImplemented
        if kind is TensorToBe:
            return self._reduce_array("torch", value.array)
        if kind is ValuesToBe:
            code = value.array.dtype.char if value.lookup is None else "f"
            described = "numpy", value.type_name, value.array.shape, code
            return self._refer_to(
                ArrayInfo(*described, *self._arena.place(value.array), value.lookup)
            )
        if kind is np.ndarray or kind is np.memmap:
            return self._reduce_array("numpy", value) or super().reducer_override(value)
        if (torch := imported("torch")) and issubclass(kind, torch.Tensor):
            return self._reduce_tensor(value)
        if (jax := imported("jax")) and issubclass(kind, jax.Array):
            if isinstance(value.dtype, np.dtype):
                return self._reduce_jax(value)
            spec = jax.random.key_impl(value)
            impl = spec if isinstance(spec, str) else spec._impl.name
            return _jax_keys, (jax.random.key_data(value), impl)
        return super().reducer_override(value)

    def _refer_to(self, described: ArrayInfo) -> Any:
        self._arrays.append(described)
        return slot_array, (len(self._arrays) - 1,)

    def _reduce_array(self, framework: str, array: Array, type_name: str | None = None) -> Any:
        dtype = array.dtype
        if dtype.isbuiltin == 2:  # It was added to NumPy's own.
            dtype, type_name = plain_type(dtype)
            array = array.view(dtype)
        if dtype.kind not in "biufc" or not dtype.isnative:
            return None
        offset, strides = self._arena.place(array)
        info = ArrayInfo(framework, type_name, array.shape, dtype.char, offset, strides)
        return self._refer_to(info)

    def _reduce_jax(self, array: Any) -> Any:
        return self._reduce_array("jax", np.asarray(array))

    def _reduce_tensor(self, tensor: Any) -> Any:
        torch_arrays = torch_side()
        if not torch_arrays.is_strided(tensor):
            return odd_tensor, (pickle.dumps(tensor if tensor.is_meta else tensor.cpu()),)
        if (extras := torch_arrays.trimmings(tensor)) is None:
            return self._reduce_values(tensor)
        return torch_arrays.trim, (torch_arrays.plain(tensor), *extras)

    def _reduce_values(self, tensor: Any) -> Any:
        return self._reduce_array("torch", *torch_side().to_numpy(tensor))


class Unpacker(SlotArrays):
    """Makes batches from one slot."""

    def __init__(
        self,
        memory: Array,
        copy_limit: int,
        class_table: ClassTable,
        place: HostArrays,
        slot: Any = None,
    ) -> None:
        self.memory, self.copy_limit, self.slot = memory, copy_limit, slot
        # By their ids, what finishes each of the batches that are on their way.
        self.started: dict[int, Callable[[], Any]] = {}
        self._class_table = class_table
        self._place = place

    def unpack(self, packed: Packed) -> Any:
        if self.started and (finish := self.started.pop(id(packed), None)):
            return finish()
        return self._assemble(packed.structure, self._place.send(self, packed.arrays))

    def start(self, packed: Packed) -> Callable[[], Any]:
        """What it gives does not refer to this object, which may so keep it."""
        twin = Unpacker(self.memory, self.copy_limit, self._class_table, self._place, self.slot)
        arrive = self._place.send(self, packed.arrays)
        return functools.partial(twin._assemble, packed.structure, arrive)

    def _assemble(self, structure: Structure | FirstRows, arrive: Callable[[], list[Any]]) -> Any:
        if isinstance(structure, FirstRows):
            return self._assemble(structure.of, lambda: [array[0] for array in arrive()])
        if isinstance(structure, str):
            return FLAT[structure](arrive())
        if isinstance(structure, tuple):
            return dict(zip(structure, arrive(), strict=True))
        resolvers: Resolvers = {
            "slot_array": arrive().__getitem__,
            "odd_tensor": self._place_odd_tensor,
        }
        return self._class_table.loads(structure, resolvers)

    def _place_odd_tensor(self, pickled: bytes) -> Any:
        return self._place.move(odd_tensor(pickled))


def write_trailer(arena: Arena, trailer: bytes) -> None:
    arena.append(trailer + _LENGTH.pack(len(trailer)))


def read_trailer(memory: Array, size: int | None = None) -> memoryview:
    """Of the first `size` bytes."""
    data, end = memory.data, (size or len(memory)) - _LENGTH.size
    return data[end - _LENGTH.unpack_from(data, end)[0] : end]
