"""device="cuda" for torch: on the simulated runtime, and on a real GPU where there is one."""

import ctypes
import types
from pathlib import Path

import pytest
import torch

import feedline
from feedline import ops
from feedline._trainer import torch_placement
from pictures import AUGMENT, numbered
from processes import depth, wait_until_idle
from toys import Calls, load

SIMULATED_MODULE = Path(feedline.__file__).parents[2] / "out/libsimulated_cuda.so"
CUDA_MODULE = Path(feedline.__file__).parent / "feedline-programs/feedline-cuda.so"
real_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() and CUDA_MODULE.exists()),
    reason="needs a real GPU, and a build made with nvcc",
)


def make(photos, dtype="float32", layout="CHW", **options):
    transform = [*AUGMENT, ops.Normalize(0.4, (0.2, 0.3, 0.4), dtype)] if dtype else AUGMENT
    source = numbered(photos, transform, layout=layout)
    return feedline.Loader(source, 8, shuffle=True, framework="torch", **options)


def assert_same(batches, expected):
    for batch, wanted in zip(batches, expected, strict=True):
        for tensor, other in zip(batch, wanted, strict=True):
            assert tensor.dtype == other.dtype
            assert torch.equal(tensor.cpu(), other)


@pytest.fixture
def simulated(monkeypatch):
    """Plays torch.cuda: its tensors are host memory and its one stream is the simulated default."""
    monkeypatch.setenv("_FEEDLINE_DEVICE_MODULE", str(SIMULATED_MODULE))
    gpu = types.SimpleNamespace(
        synchronize=ctypes.CDLL(str(SIMULATED_MODULE)).feedline_simulated_synchronize,
        handed_over=[],
        out_of_memory=False,
    )
    empty = torch.empty
    cache = []  # Like torch's, it frees no memory while the stream may still use it.

    def allocate(shape, dtype, device):
        assert device == torch.device("cuda:0")
        if gpu.out_of_memory:
            raise torch.OutOfMemoryError("simulated")
        cache.append(empty(shape, dtype=dtype))
        return cache[-1]

    monkeypatch.setattr(torch_placement.torch, "empty", allocate)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=0)
    )
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda self, stream: gpu.handed_over.append(id(self))
    )
    yield gpu
    gpu.synchronize()


@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"])
def test_the_stager_fills_torchs_own_tensors(photos, simulated, dtype):
    loader = make(photos, dtype, device="cuda")
    batches = list(loader)
    simulated.synchronize()
    assert_same(batches, make(photos, dtype))
    assert simulated.handed_over == [id(tensor) for batch in batches for tensor in batch]


def test_a_pools_batches_are_staged_too(photos, simulated, pool):
    pool.add_worker()
    with make(photos, device="cuda", broker=pool.address) as loader:
        batches = list(loader)
        assert loader.stats()["feedline_client_bytes_total"] < batches[0][0].nbytes * 12 / 3
    simulated.synchronize()
    assert_same(batches, make(photos))


def test_batches_are_staged_ahead_and_are_not_inference_tensors(photos, simulated):
    loader = make(photos, device="cuda", num_workers=2)
    batches = iter(loader)
    wait_until_idle(loader)
    with torch.inference_mode():
        next(batches)
    assert depth(loader, "staged") == 3
    assert not next(batches)[0].is_inference()


def test_torchs_out_of_memory_error_comes_through_and_loses_no_batch(photos, simulated):
    batches = iter(make(photos, device="cuda"))
    simulated.out_of_memory = True
    with pytest.raises(torch.OutOfMemoryError):
        next(batches)
    simulated.out_of_memory = False
    batches = list(batches)
    simulated.synchronize()
    assert_same(batches, make(photos))


def test_asking_for_a_gpu_where_there_is_none_is_a_clear_error(photos, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(
        feedline.Error, match=r'device="cuda" needs a usable GPU.*leave `device` out'
    ):
        make(photos, device="cuda")


@real_gpu
@pytest.mark.parametrize("dtype", [None, "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_real_gpu_batches_have_the_hosts_bits(photos, dtype, layout):
    batches = list(make(photos, dtype, layout, device="cuda"))
    assert all(tensor.is_cuda for batch in batches for tensor in batch)
    assert_same(batches, make(photos, dtype, layout))


@real_gpu
def test_real_gpu_content_is_right_under_a_delayed_side_stream(photos):
    loader = make(photos, device="cuda")
    streams = [torch.cuda.Stream(), torch.cuda.current_stream(), torch.cuda.current_stream()]
    batches, copies = iter(loader), []
    for step in range(len(loader)):
        with torch.cuda.stream(streams[step % 3]):
            batch = next(batches)
            if step % 3 == 0:
                torch.cuda._sleep(500_000_000)
            copies.append([tensor.clone() for tensor in batch])
            del batch
        wait_until_idle(loader)
    torch.cuda.synchronize()
    assert_same(copies, make(photos))


@real_gpu
def test_real_gpu_is_hidden_from_a_python_dataset_that_holds_a_device_tensor():
    table = torch.arange(4, device="cuda")
    dataset = Calls(lambda i: (table[i], table.is_cuda, torch.cuda.is_available()), 4)
    ((values, *seen),) = load(dataset, device="cuda")
    assert (values.is_cuda, values.tolist()) == (True, [0, 1, 2, 3])
    assert not any(flags.any() for flags in seen)


@real_gpu
@pytest.mark.parametrize("seeding", ["batch", "torch"])
def test_real_gpu_drop_in_pins_or_places_its_batches(seeding):
    options = {"batch_size": 4, "num_workers": 2, "seeding": seeding}
    dataset = Calls(lambda index: torch.full((50_000,), index), 16)
    pinned = list(feedline.torch.DataLoader(dataset, pin_memory=True, **options))
    placed = list(feedline.torch.DataLoader(dataset, device="cuda", **options))
    assert all(batch.is_pinned() for batch in pinned)
    assert all(batch.is_cuda for batch in placed)
    assert torch.cat(pinned)[:, -1].tolist() == torch.cat(placed)[:, -1].tolist() == [*range(16)]
