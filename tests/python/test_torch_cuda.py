"""device="cuda" for torch: on the simulated runtime, and on a real GPU where there is one."""

import ctypes
import os
import types
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import feedline
from feedline import on_device, on_workers, ops
from feedline._trainer.cuda_memory import CudaMemory
from pictures import AUGMENT, numbered
from processes import depth, helpers, trainer, wait_until_idle
from toys import Calls, lists, load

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
    runtime = ctypes.CDLL(str(SIMULATED_MODULE))

    def late_copy(tensor, milliseconds=20):
        """A kernel, which reads and writes only once the stream has got to it."""
        result = torch.empty(tensor.shape, tensor.dtype, torch.device("cuda:0"))
        ends = (ctypes.c_void_p(each.data_ptr()) for each in (result, tensor))
        runtime.feedline_simulated_kernel(*ends, ctypes.c_size_t(tensor.nbytes), milliseconds)
        return result

    def holds(_, tensor):
        return any(tensor.untyped_storage().data_ptr() == each.data_ptr() for each in cache)

    gpu = types.SimpleNamespace(
        synchronize=runtime.feedline_simulated_synchronize,
        refuse_pinning=runtime.feedline_simulated_refuse_pinning,
        late_copy=late_copy,
        handed_over=[],
        out_of_memory=False,
    )
    empty = torch.empty
    cache = []  # Like torch's, it frees no memory while the stream may still use it.

    def allocate(shape, dtype, device):
        assert device == torch.device("cuda:0")
        if gpu.out_of_memory:
            raise torch.OutOfMemoryError("simulated")
        cache.append(empty(shape, dtype=dtype).fill_(77))
        return cache[-1]

    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(CudaMemory, "holds", holds)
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
    gpu.refuse_pinning(False)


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


def tree(index):
    image = torch.arange(60_000.0).reshape(3, 100, 200) + index
    return {
        "image": image.permute(1, 2, 0),
        "more": [np.arange(index), image[0, 0].bfloat16(), torch.tensor(index > 2)],
        "name": str(index),
    }


def assert_same_trees(batches):
    for index, batch in enumerate(batches):
        expected = tree(index)
        expected["more"][0] = torch.arange(index)
        assert batch.pop("name") == expected.pop("name")
        assert batch["image"].stride() == expected["image"].stride()
        torch.testing.assert_close(batch, expected, rtol=0, atol=0, check_device=False)
    assert index == 11


def test_a_python_datasets_trees_are_copied_ahead(simulated):
    loader = feedline.Loader(Calls(tree, 12), None, num_workers=2, device="cuda")
    batches = iter(loader)
    wait_until_idle(loader)
    first = next(batches)
    assert depth(loader, "staged") == 1
    batches = [first, *batches]
    simulated.synchronize()
    assert id(first["image"]) in simulated.handed_over
    assert_same_trees(batches)
    assert depth(loader, "staged") == 0


@pytest.mark.parametrize("is_native", [False, True])
def test_stages_copy_both_ways_behind_a_late_stream(photos, simulated, is_native):
    def device_step(batch):
        return [simulated.late_copy(tensor) for tensor in batch]

    def flip(batch):
        return [tensor.flip(0) for tensor in batch]

    pairs = Calls(lambda index: (torch.full((30_000,), index), index), 96)
    source = numbered(photos, AUGMENT) if is_native else pairs
    stages = [on_device(device_step), on_workers(flip), on_device(device_step), on_workers(flip)]
    batches = load(source, 8, device="cuda", stages=stages)
    simulated.synchronize()
    assert_same(batches, load(source, 8, framework="torch"))


def test_torch_does_the_copying_if_cuda_will_not_pin(simulated, monkeypatch, caplog):
    def on_simulated_device(tensor, device):
        return torch.empty(tensor.shape, tensor.dtype, device).copy_(tensor)

    monkeypatch.setattr(torch.Tensor, "to", on_simulated_device, raising=False)
    simulated.refuse_pinning(True)
    stages = [on_device(lambda batch: batch.mul_(2)), on_workers(torch.neg)]
    assert lists(load(range(6), 3, device="cuda", stages=stages)) == [[0, -2, -4], [-6, -8, -10]]
    assert caplog.text.count("CUDA refused to pin shared memory") == 1


def test_asking_for_a_gpu_where_there_is_none_is_a_clear_error(photos, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(
        feedline.Error, match=r'device="cuda" needs a usable GPU.*leave `device` out'
    ):
        iter(make(photos, device="cuda"))


def test_making_a_loader_touches_no_device(photos, monkeypatch):
    def forbidden(*arguments, **options):
        raise AssertionError("the constructor asked about a device")

    for name in ("is_available", "current_device", "current_stream", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, name, forbidden)
    monkeypatch.setattr("jax.local_devices", forbidden)
    monkeypatch.setenv("_FEEDLINE_DEVICE_MODULE", "/nowhere")
    stages = [on_device(abs), on_workers(abs)]
    for source in (numbered(photos, AUGMENT), range(4)):
        for framework in ("torch", "jax"):
            feedline.Loader(source, device="cuda", framework=framework, stages=stages).close()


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


@real_gpu
def test_real_gpu_takes_a_python_datasets_trees():
    batches = load(Calls(tree, 12), None, device="cuda")
    assert all(batch["image"].is_cuda for batch in batches)
    assert_same_trees(batches)


@real_gpu
def test_real_gpu_stages_are_right_behind_a_busy_stream_and_no_helper_has_a_context():
    def slow_double(batch):
        torch.cuda._sleep(100_000_000)
        return 2 * batch, torch.rand(3, device="cuda")

    def shorten(batch):
        assert not batch[0].is_cuda
        return batch[0][:, 1:] + 1, batch[1]

    def device_files(process):
        files = [os.path.realpath(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
        return [file for file in files if file.startswith("/dev/nvidia")]

    dataset = Calls(lambda index: torch.full((300_000,), index), 24)
    stages = [on_device(slow_double), on_workers(shorten), on_device(lambda b: (-b[0], b[1]))]
    before = torch.cuda.get_rng_state()
    with feedline.Loader(dataset, 2, num_workers=2, device="cuda", stages=stages) as loader:
        values, draws = map(torch.cat, zip(*loader, strict=True))
        assert len(helpers("exec")) >= 2
        assert device_files(psutil.Process())
        assert not [file for helper in helpers() for file in device_files(helper)]
        loader.set_epoch(0)
        assert torch.equal(torch.cat([batch[1] for batch in loader]), draws)
    assert torch.equal(values, -2 * torch.arange(24).cuda()[:, None].expand(24, 299_999) - 1)
    assert len(draws.unique()) == 36
    assert torch.equal(torch.cuda.get_rng_state(), before)


@real_gpu
def test_real_gpu_serves_jax(photos):
    source = """
        import jax, jax.numpy as jnp
        gpu = jax.devices("gpu")[0]
        platform = lambda array: array.devices().pop().platform
        rows = Calls(lambda i: jnp.full(2**17, i), 8)
        assert [platform(batch) for batch in load(rows)] == ["cpu"] * 2
        double = feedline.on_device(jax.jit(lambda batch: 2 * batch))
        on_cpu = feedline.on_workers(lambda batch: batch + (platform(batch) == "cpu"))
        batches = load(rows, device=gpu, stages=[double, on_cpu, double])
        assert [platform(batch) for batch in batches] == ["gpu"] * 2
        assert jnp.concatenate(batches)[:, -1].tolist() == list(range(2, 32, 4))
        recipe = numbered(photos, [feedline.ops.CenterCrop(16)])
        for ours, hosts in zip(load(recipe, device=gpu), load(recipe), strict=True):
            assert platform(ours[0]) == "gpu" and np.array_equal(ours[0], hosts[0])
        with feedline.CpuPool(1) as pool:
            print(platform(pool.submit(jax.jit(jnp.cumsum), jnp.ones(2**20)).result()))
    """
    variables = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with trainer(source, photos, env=variables) as process:
        output, errors = process.communicate(timeout=100)
    if "Unknown backend" in errors:
        pytest.skip("needs JAX's CUDA plugin")
    assert output == "cpu\n", errors
