"""What a trainer does on a GPU, as one interface to a real one and to the simulated runtime."""

import contextlib
import ctypes
import math
import re
import types
import weakref
from pathlib import Path

import numpy as np
import torch

import feedline
from feedline._snapshot import torch_arrays
from feedline._trainer.devices import cuda_memory

SIMULATED_MODULE = Path(feedline.__file__).parents[2] / "out/libsimulated_cuda.so"
_DEVICE = torch.device("cuda:0")
_CYCLES_PER_MILLISECOND = 2_000_000


class Gpu:
    """Its work is only queued, on the current stream."""

    def clone(self, tensor):
        return self.copy(torch.empty(tensor.shape, dtype=tensor.dtype, device=_DEVICE), tensor)


class RealGpu(Gpu):
    def keep_busy(self, milliseconds):
        torch.cuda._sleep(milliseconds * _CYCLES_PER_MILLISECOND)

    def copy(self, target, source):
        return target.copy_(source)

    def start_copy_to_host(self, tensor):
        return tensor.to("cpu", non_blocking=True)

    def pinned_slots(self):
        maps = Path("/proc/self/maps").read_text()
        starts = re.findall(r"^(\w+)-\w+ rw.*memfd:feedline", maps, re.MULTILINE)
        views = [(ctypes.c_char * 1).from_address(int(start, 16)) for start in starts]
        return sum(torch.frombuffer(view, dtype=torch.uint8).is_pinned() for view in views)


class SimulatedGpu(Gpu):
    """Plays torch.cuda. Its tensors are host memory, to be read after torch.cuda.synchronize().

    Its allocator does the worst that torch's may. Other work on the current stream uses a block
    right up to its allocation, and uses it again the moment that torch's rules allow.
    """

    def __init__(self, monkeypatch):
        self.out_of_memory = False
        self.handed_over = []  # The id of each tensor that record_stream() was called on.
        self._runtime = _Runtime()
        self._streams = [_Stream(self._runtime, 0)]
        self._current = self._streams[0]
        self._blocks = {}  # By address: the memory, and the other streams that use it.
        self._pinned = []
        self._frees = []

        monkeypatch.setenv("_FEEDLINE_DEVICE_MODULE", str(SIMULATED_MODULE))
        empty, to = torch.empty, torch.Tensor.to

        def simulated_empty(*shape, **options):
            is_ours = "cuda" in str(options.get("device"))
            return (self._allocate if is_ours else empty)(*shape, **options)

        def simulated_to(tensor, device):
            if "cuda" not in str(device):
                return to(tensor, device)
            return tensor if self.holds(tensor) else self._upload(tensor, device)

        def to_numpy(tensor):
            self._current.synchronize()
            return torch_arrays.to_numpy(tensor)

        stand_ins = {
            cuda_memory: {"torch_arrays": types.SimpleNamespace(to_numpy=to_numpy)},
            cuda_memory.CudaMemory: {"holds": lambda _, tensor: self.holds(tensor)},
            torch: {"empty": simulated_empty},
            torch.Tensor: {
                "to": simulated_to,
                "is_pinned": lambda tensor: any(tensor is each for each in self._pinned),
                "record_stream": lambda tensor, stream: self._record(tensor, stream),
            },
            torch.cuda: {
                "is_available": lambda: True,
                "is_initialized": lambda: True,
                "current_device": lambda: 0,
                "current_stream": lambda device=None: self._current,
                "Stream": self._create_stream,
                "stream": self._use_stream,
                "synchronize": lambda: self._runtime.synchronize(),
            },
        }
        for holder, members in stand_ins.items():
            for name, member in members.items():
                monkeypatch.setattr(holder, name, member)

    def keep_busy(self, milliseconds):
        self._runtime.kernel(None, None, 0, milliseconds)

    def copy(self, target, source):
        self._runtime.kernel(target.data_ptr(), source.data_ptr(), source.nbytes, 0)
        return target

    def start_copy_to_host(self, tensor):
        self._pinned.append(torch.zeros_like(tensor))
        return self.copy(self._pinned[-1], tensor)

    def pinned_slots(self):
        return self._runtime.pinned_ranges()

    def holds(self, tensor):
        return tensor.untyped_storage().data_ptr() in self._blocks

    def refuse_pinning(self):
        self._runtime.refuse_pinning(True)

    def close(self):
        """Gives the races that the runtime has found."""
        for free in self._frees:
            free.detach()
        self._runtime.synchronize()
        self._runtime.refuse_pinning(False)
        for stream in self._streams[1:]:
            self._runtime.destroy_stream(stream.cuda_stream)
        return self._runtime.take_races().decode()

    def _create_stream(self):
        self._streams.append(_Stream(self._runtime, self._runtime.create_stream()))
        return self._streams[-1]

    @contextlib.contextmanager
    def _use_stream(self, stream):
        former, self._current = self._current, stream
        self._runtime.set_stream(stream.cuda_stream)
        try:
            yield
        finally:
            self._current = former
            self._runtime.set_stream(former.cuda_stream)

    def _allocate(self, shape, dtype, device):
        assert torch.device(device) in (_DEVICE, torch.device("cuda"))
        if self.out_of_memory:
            raise torch.cuda.OutOfMemoryError("simulated")
        size = math.prod(shape) * dtype.itemsize
        memory = np.empty(size + 1, np.uint8)
        self._blocks[memory.ctypes.data] = memory, set()
        self._runtime.reuse(memory.ctypes.data, size, self._current.cuda_stream)
        owner = memory[:]  # It goes with the last view of the tensor.
        self._frees.append(weakref.finalize(owner, self._free, memory, self._current))
        return torch.from_numpy(owner)[:size].view(dtype).view(tuple(shape))

    def _free(self, memory, home):
        address = memory.ctypes.data
        if not (others := self._blocks[address][1] - {home}):
            self._runtime.reuse(address, len(memory), home.cuda_stream)
            return
        later = _Stream(self._runtime, self._runtime.create_stream())
        for stream in (home, *others):
            later.wait_stream(stream)
        self._runtime.reuse(address, len(memory), later.cuda_stream)
        self._streams.append(later)

    def _upload(self, tensor, device):
        flat = self._allocate([tensor.numel()], tensor.dtype, device)
        self._current.synchronize()
        return flat.as_strided(tensor.shape, torch.empty_like(tensor).stride()).copy_(tensor)

    def _record(self, tensor, stream):
        self.handed_over.append(id(tensor))
        self._blocks[tensor.untyped_storage().data_ptr()][1].add(stream)


class _Stream:
    def __init__(self, runtime, handle):
        self._runtime, self.cuda_stream = runtime, handle

    def synchronize(self):
        self._runtime.synchronize_stream(self.cuda_stream)

    def wait_stream(self, other):
        self._runtime.wait_stream(self.cuda_stream, other.cuda_stream)


class _Runtime:
    """The functions of tests/gpu/simulated_framework.cpp."""

    def __init__(self):
        library = ctypes.CDLL(str(SIMULATED_MODULE))
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        for name, (result, *arguments) in {
            "create_stream": [pointer],
            "destroy_stream": [None, pointer],
            "set_stream": [None, pointer],
            "wait_stream": [None, pointer, pointer],
            "synchronize_stream": [None, pointer],
            "synchronize": [None],
            "kernel": [None, pointer, pointer, size, ctypes.c_int],
            "reuse": [None, pointer, size, pointer],
            "refuse_pinning": [None, ctypes.c_bool],
            "pinned_ranges": [size],
            "take_races": [ctypes.c_char_p],
        }.items():
            function = library[f"feedline_simulated_{name}"]
            function.restype, function.argtypes = result, arguments
            setattr(self, name, function)
