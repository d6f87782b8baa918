"""A batch as a pickle of its structure, beside arrays that lie in the slot."""

import io
import pickle
import struct
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import numpy as np

from feedline._batch.arena import Arena, Array
from feedline._snapshot.namesakes import Namesakes, Resolvers, Sender

# Makes the user's array from its framework's name, its values and, if NumPy lacks their type and
# they are therefore given as integers, that type's name.
Convert = Callable[[str, Array, str | None], Any]

_LENGTH = struct.Struct("<Q")


def leaf(*description: object) -> NoReturn:
    """Stands in a pickle for an array in the slot."""
    raise NotImplementedError


def odd_tensor(pickled: bytes) -> Any:
    """A sparse, quantised or nested tensor, which travels whole."""
    return pickle.loads(pickled)


class Packer(Sender):
    def __init__(self, namesakes: Namesakes) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, namesakes)

    def pack(self, batch: object, arena: Arena) -> bytes:
        self._arena = arena
        try:
            self.send(batch)
            return self._file.getvalue()
        finally:
            del self._arena
            self.reset()
            self._file.seek(0)
            self._file.truncate()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is leaf:
            return NotImplemented
        if kind is np.ndarray or kind is np.memmap:
            return self._reduce_array("numpy", value) or super().reducer_override(value)
        if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
            return self._reduce_tensor(value)
        if (jax := sys.modules.get("jax")) and issubclass(kind, jax.Array):
            if isinstance(value.dtype, np.dtype):
                return self._reduce_array("jax", np.asarray(value))
            return odd_tensor, (pickle.dumps(value),)
        return super().reducer_override(value)

    def _reduce_array(self, framework: str, array: Array, type_name: str | None = None) -> Any:
        dtype = array.dtype
        if dtype.type.__module__ == "ml_dtypes":
            return self._reduce_array(framework, array.view(f"i{dtype.itemsize}"), dtype.name)
        if dtype.kind not in "biufc" or not dtype.isnative:
            return None
        return leaf, (framework, type_name, array.shape, dtype.char, *self._arena.place(array))

    def _reduce_tensor(self, tensor: Any) -> Any:
        from feedline._snapshot import torch_arrays

        if not torch_arrays.is_dense(tensor):
            return odd_tensor, (pickle.dumps(tensor),)
        if (extras := torch_arrays.trimmings(tensor)) is None:
            return self._reduce_array("torch", *torch_arrays.to_numpy(tensor))
        plain = torch_arrays.from_numpy(*torch_arrays.to_numpy(tensor))
        return torch_arrays.trim, (plain, *extras)


class Unpacks(Protocol):
    def unpack(self, packed: bytes) -> Any: ...


class Unpacker:
    """Makes batches from one slot. Arrays of up to `copy_limit` bytes get memory of their own."""

    def __init__(
        self,
        memory: Array,
        copy_limit: int,
        namesakes: Namesakes,
        convert: Convert,
        move: Callable[[Any], Any],
    ) -> None:
        def make_leaf(
            framework: str,
            type_name: str | None,
            shape: tuple[int, ...],
            dtype: str,
            offset: int,
            strides: tuple[int, ...] | None,
        ) -> Any:
            array: Array = np.ndarray(shape, dtype, memory, offset, strides)
            return convert(
                framework, array.copy("K") if array.nbytes <= copy_limit else array, type_name
            )

        self._namesakes = namesakes
        self._resolvers: Resolvers = {
            "leaf": make_leaf,
            "odd_tensor": lambda data: move(odd_tensor(data)),
        }

    def unpack(self, packed: bytes) -> Any:
        return self._namesakes.loads(packed, self._resolvers)


def write_trailer(arena: Arena, trailer: bytes) -> None:
    arena.append(trailer + _LENGTH.pack(len(trailer)))


def read_trailer(memory: Array) -> memoryview:
    end = len(memory) - _LENGTH.size
    return memory.data[end - _LENGTH.unpack_from(memory.data, end)[0] : end]
