"""A batch as a pickle of its structure, beside arrays that lie in the slot."""

import functools
import importlib
import io
import pickle
import struct
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import numpy as np

from feedline._batch.arena import Arena, Array
from feedline._batch.host_arrays import HostArrays, torch_side
from feedline._imports import imported
from feedline._snapshot.namesakes import Namesakes, Resolvers, Sender

# An array in the slot: the framework that made it, its type's name if NumPy lacks that, its shape,
# its NumPy type, its offset, and its strides unless it is row-major.
Leaf = tuple[str, str | None, tuple[int, ...], str, int, tuple[int, ...] | None]
# Arrays are listed apart, so that they can be sent to a device before any class's code sees them.
Packed = tuple[bytes, list[Leaf]]

_LENGTH = struct.Struct("<Q")


class TensorToBe:
    """An array that is to arrive as a tensor."""

    def __init__(self, array: Array) -> None:
        self.array = array


def leaf(number: int) -> NoReturn:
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


def view(memory: Any, leaf: Leaf) -> Array:
    return np.ndarray(leaf[2], leaf[3], memory, leaf[4], leaf[5])


class Packer(Sender):
    def __init__(self, namesakes: Namesakes) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, namesakes)

    def pack(self, batch: object, arena: Arena, *, introduce: bool = False) -> Packed:
        self._arena, self._leaves = arena, list[Leaf]()
        try:
            self.send(batch, introduce=introduce)
            return self._file.getvalue(), self._leaves
        finally:
            del self._arena
            self.reset()
            self._file.seek(0)
            self._file.truncate()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is leaf:
            return NotImplemented
        if kind is TensorToBe:
            return self._reduce_array("torch", value.array)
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

    def _refer_to(self, described: Leaf) -> Any:
        self._leaves.append(described)
        return leaf, (len(self._leaves) - 1,)

    def _reduce_array(self, framework: str, array: Array, type_name: str | None = None) -> Any:
        dtype = array.dtype
        if dtype.isbuiltin == 2:  # It was added to NumPy's own.
            dtype, type_name = plain_type(dtype)
            array = array.view(dtype)
        if dtype.kind not in "biufc" or not dtype.isnative:
            return None
        offset, strides = self._arena.place(array)
        return self._refer_to((framework, type_name, array.shape, dtype.char, offset, strides))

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


class Unpacks(Protocol):
    def unpack(self, packed: Packed) -> Any: ...


class Started:
    """A batch that is on its way."""

    def __init__(self, finish: Callable[[], Any]) -> None:
        self._finish = finish

    def unpack(self, packed: Packed) -> Any:
        return self._finish()


class Unpacker:
    """Makes batches from one slot. Arrays of up to `copy_limit` bytes get memory of their own."""

    def __init__(
        self,
        memory: Array,
        copy_limit: int,
        namesakes: Namesakes,
        place: HostArrays,
        slot: Any = None,
    ) -> None:
        self.slot = slot  # The pool's, unless the memory is this process's own.
        self._memory = memory
        self._copy_limit = copy_limit
        self._namesakes = namesakes
        self._place = place

    def view(self, leaf: Leaf) -> Array:
        array: Array = np.ndarray(leaf[2], leaf[3], self._memory, leaf[4], leaf[5])
        return array.copy("K") if array.nbytes <= self._copy_limit else array

    def unpack(self, packed: Packed) -> Any:
        return self._assemble(packed[0], self._place.send(self, packed[1]))

    def start(self, packed: Packed) -> Started:
        return Started(
            functools.partial(self._assemble, packed[0], self._place.send(self, packed[1]))
        )

    def _assemble(self, structure: bytes, arrive: Callable[[], list[Any]]) -> Any:
        resolvers: Resolvers = {"leaf": arrive().__getitem__, "odd_tensor": self._place_odd_tensor}
        return self._namesakes.loads(structure, resolvers)

    def _place_odd_tensor(self, pickled: bytes) -> Any:
        return self._place.move(odd_tensor(pickled))


def write_trailer(arena: Arena, trailer: bytes) -> None:
    arena.append(trailer + _LENGTH.pack(len(trailer)))


def read_trailer(memory: Array) -> memoryview:
    end = len(memory) - _LENGTH.size
    return memory.data[end - _LENGTH.unpack_from(memory.data, end)[0] : end]
