"""device="cuda" for torch: on the simulated runtime, and on a real GPU where there is one."""

import gc
import os
import re
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import feedline
from feedline import decode, on_device, on_workers, ops, sources
from feedline._trainer.devices import placement
from gpus import SIMULATED_MODULE, RealGpu, SimulatedGpu
from pictures import AUGMENT, numbered
from processes import depth, helpers, run_trainer, trainer, wait_until_idle
from toys import Calls, Stream, lists, load, own_share

pytestmark = pytest.mark.shares_libraries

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
    """A race between its streams fails the test, whichever way the work happened to run."""
    gpu = SimulatedGpu(monkeypatch)
    yield gpu
    races = gpu.close()
    assert not races


@pytest.fixture(params=["simulated", pytest.param("real_gpu", marks=real_gpu)])
def gpu(request):
    return request.getfixturevalue("simulated") if request.param == "simulated" else RealGpu()


def pair(index):
    return np.full(30_000, index), index


def flip(batch):
    return [tensor.flip(0) for tensor in batch]


@pytest.fixture
def loader_of(photos):
    """Makes a loader whose batches come to the device in one of the ways that there are."""

    def loader_of(way, **options):
        source = numbered(photos, AUGMENT) if way == "native" else Calls(pair, 96)
        if way == "drop_in":
            return feedline.torch.DataLoader(source, 8, num_workers=2, **options)
        if way == "stream":
            source = Stream(lambda: map(pair, own_share(96)))
        stages = [on_device(list), on_workers(flip)] * (way == "stages")
        workers = 0 if way == "no_workers" else 2
        return feedline.Loader(
            source, 8, num_workers=workers, framework="torch", stages=stages, **options
        )

    return loader_of


@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"])
def test_the_stager_fills_torchs_own_tensors(photos, simulated, dtype):
    loader = make(photos, dtype, device="cuda")
    batches = list(loader)
    torch.cuda.synchronize()
    assert_same(batches, make(photos, dtype))
    assert simulated.handed_over == [id(tensor) for batch in batches for tensor in batch]


@pytest.mark.parametrize("batch_size", [8, None])
def test_each_field_of_a_table_arrives_as_on_the_host(photos, gpu, batch_size):
    normalized = [*AUGMENT, ops.Normalize(0.4, (0.2, 0.3, 0.4))]
    table = sources.Table(
        {"path": sorted(photos.glob("*/*"))[:16], "weight": range(16)},
        {
            "one": decode.Image("path", normalized, layout="CHW"),
            "weight": decode.Float("weight"),
            "erased": decode.Image("path", [*normalized, ops.RandomErasing(1, value="random")]),
            "two": decode.Image("path", [*AUGMENT, ops.Normalize(0, 1, "bfloat16")]),
        },
    )

    def fields(**options):
        with feedline.Loader(table, batch_size, framework="torch", **options) as loader:
            return [batch.values() for batch in loader]

    batches = fields(device="cuda")
    torch.cuda.synchronize()
    assert_same(batches, fields())


def test_a_pools_batches_are_staged_too(photos, simulated, pool):
    pool.add_worker()
    with make(photos, device="cuda", broker=pool.address) as loader:
        batches = list(loader)
        assert loader.stats()["feedline_client_bytes_total"] < batches[0][0].nbytes * 12 / 3
    torch.cuda.synchronize()
    assert_same(batches, make(photos))


@pytest.mark.parametrize("way", ["native", "python", "stream", "drop_in"])
def test_batches_are_staged_ahead_and_are_not_inference_tensors(simulated, loader_of, way):
    loader = loader_of(way, device="cuda")
    batches = iter(loader)
    metrics = batches._session.context if way == "drop_in" else loader
    wait_until_idle(metrics)
    with torch.inference_mode():
        next(batches)
    assert depth(metrics, "staged") == 3
    assert not next(batches)[0].is_inference()


@pytest.mark.parametrize("way", ["native", "python"])
def test_torchs_out_of_memory_error_comes_through_and_loses_no_batch(simulated, loader_of, way):
    batches = iter(loader_of(way, device="cuda"))
    simulated.out_of_memory = True
    with pytest.raises(torch.cuda.OutOfMemoryError):
        next(batches)
    simulated.out_of_memory = False
    batches = list(batches)
    torch.cuda.synchronize()
    assert_same(batches, loader_of(way))


def test_any_datasets_images_cross_the_bus_as_uint8_and_keep_their_bits(gpu):
    def sample(index):
        levels = torch.randint(256, (3, 80, 90))
        values = (levels / 255 - torch.tensor([0.4, 0.5, 0.6])[:, None, None]) / 0.22
        return values, values.permute(1, 2, 0), torch.rand(3, 8, 8), index

    with feedline.Loader(Calls(sample, 5), None, num_workers=1, device="cuda") as loader:
        batches = list(loader)
        assert loader.stats()["feedline_client_bytes_total"] < 5 * 2 * batches[0][0].nbytes / 3
    torch.cuda.synchronize()
    expected = load(Calls(sample, 5), None, framework="torch")
    assert_same([batch[:3] for batch in batches], [batch[:3] for batch in expected])
    assert batches[0][1].stride() == expected[0][1].stride()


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
    assert depth(loader, "staged") == 3
    batches = [first, *batches]
    torch.cuda.synchronize()
    assert id(first["image"]) in simulated.handed_over
    assert_same_trees(batches)
    assert depth(loader, "staged") == 0


@pytest.mark.parametrize("is_native", [False, True])
def test_stages_copy_both_ways_behind_a_late_stream(photos, simulated, is_native):
    def device_step(batch):
        simulated.keep_busy(20)
        return [simulated.clone(tensor) for tensor in batch]

    pairs = Calls(lambda index: (torch.full((30_000,), index), index), 96)
    source = numbered(photos, AUGMENT) if is_native else pairs
    stages = [on_device(device_step), on_workers(flip), on_device(device_step), on_workers(flip)]
    batches = load(source, 8, device="cuda", stages=stages)
    torch.cuda.synchronize()
    assert_same(batches, load(source, 8, framework="torch"))


@pytest.mark.parametrize("stream_count", [1, 2])
def test_workers_get_the_weights_as_the_device_stage_saw_them(gpu, stream_count):
    versions = [torch.full((2**20,), number).to("cuda") for number in range(11)]
    weights, steps, given, arrived = gpu.clone(versions[0]), 0, [], []
    stages = [
        on_device(lambda batch: given.append(steps) or weights),
        on_workers(lambda seen: seen.unique().tolist()),
    ]
    streams = [torch.cuda.current_stream(), torch.cuda.Stream()][:stream_count]
    with feedline.Loader(range(10), num_workers=2, device="cuda", stages=stages) as loader:
        batches = iter(loader)
        while steps < 10:
            stream, former = streams[steps % stream_count], streams[(steps - 1) % stream_count]
            stream.wait_stream(former)
            # A result that came late would be uploaded behind the download, and hide the race.
            wait_until_idle(loader)
            with torch.cuda.stream(stream):
                gpu.keep_busy(60)
                arrived += next(batches)
                steps += 1
                gpu.copy(weights, versions[steps])
    torch.cuda.synchronize()
    assert arrived == given == [0, 0, 0, 0, 0, 1, 2, 3, 4, 5]


def test_workers_get_the_end_of_a_stages_non_blocking_copy_to_the_host(gpu):
    def start_copy(batch):
        batch = gpu.clone(batch.to("cuda"))
        gpu.keep_busy(50)
        return gpu.start_copy_to_host(batch)

    stages = [on_device(start_copy), on_workers(lambda batch: batch.tolist())]
    for device in ("cuda", "cpu"):
        assert load(range(1, 7), 2, device=device, stages=stages) == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("way", ["native", "python", "no_workers", "stages", "no_module"])
def test_the_stream_may_change_between_batches_that_are_dropped_in_use(
    gpu, loader_of, way, monkeypatch
):
    if way == "no_module":
        monkeypatch.setenv("_FEEDLINE_DEVICE_MODULE", "/absent")
    streams = [torch.cuda.Stream(), torch.cuda.current_stream(), torch.cuda.current_stream()]
    with loader_of(way, device="cuda") as loader:
        batches, copies = iter(loader), []
        for step in range(len(loader)):
            wait_until_idle(loader)
            with torch.cuda.stream(streams[step % 3]):
                batch = next(batches)
                gpu.keep_busy(100 * (step % 3 == 0))
                copies.append([gpu.clone(tensor) for tensor in batch])
                del batch
    torch.cuda.synchronize()
    assert_same(copies, loader_of(way))


@pytest.mark.parametrize("way", ["native", "python", "stages"])
def test_break_and_close_with_copies_in_flight_spoil_no_batch_and_leave_nothing_pinned(
    gpu, loader_of, way
):
    def begin_and_leave(batches):
        gpu.keep_busy(300)
        return [next(batches) for _ in range(3)]

    loader = loader_of(way, device="cuda")
    taken = begin_and_leave(iter(loader))
    loader.set_epoch(0)
    unfinished = iter(loader)
    taken += begin_and_leave(unfinished)
    assert gpu.pinned_slots()
    loader.close()
    assert not gpu.pinned_slots()
    with pytest.raises(feedline.Error, match="closed"):
        list(unfinished)
    assert not gpu.pinned_slots()
    torch.cuda.synchronize()
    assert_same(taken, list(loader_of(way))[:3] * 2)


def test_a_drop_in_that_is_dropped_leaves_nothing_pinned(gpu):
    loader = feedline.torch.DataLoader(Calls(pair, 32), 8, num_workers=2, device="cuda")
    batches = iter(loader)
    gpu.keep_busy(300)
    _, labels = next(batches)
    assert gpu.pinned_slots()
    del loader, batches
    assert not gpu.pinned_slots()
    torch.cuda.synchronize()
    assert labels.tolist() == list(range(8))


def test_a_drop_in_leaves_nothing_pinned_once_its_workers_have_ended(gpu):
    loader = feedline.torch.DataLoader(Calls(pair, 32), 8, num_workers=2, device="cuda")
    assert all(gpu.pinned_slots() for _ in loader)
    assert not gpu.pinned_slots()
    for _ in loader:
        assert gpu.pinned_slots()
        break
    assert not gpu.pinned_slots()


def test_a_drop_in_follows_the_current_gpu_from_epoch_to_epoch(simulated, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: asked.append(device) or tensor)
    loader = feedline.torch.DataLoader(range(1), device="cuda")
    for index in (0, 1):
        monkeypatch.setattr(torch.cuda, "current_device", lambda index=index: index)
        list(loader)
    assert [device.index for device in asked] == [0, 1]


@pytest.mark.parametrize("way", ["native", "python"])
def test_a_pass_keeps_to_its_gpu_when_another_becomes_current(
    simulated, loader_of, way, monkeypatch
):
    place = placement.choose("cuda", None)
    with loader_of(way, device="cuda") as loader:
        batches, first = iter(loader), place.target()
        found = [next(batches)]
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
        found += batches
    assert (first, place.target()) == (torch.device("cuda:0"), torch.device("cuda:1"))
    torch.cuda.synchronize()
    assert_same(found, loader_of(way))


def test_batches_are_copied_though_cuda_will_not_pin(simulated, caplog):
    simulated.refuse_pinning()
    stages = [on_device(simulated.clone), on_workers(torch.neg)]
    assert lists(load(range(6), 3, device="cuda", stages=stages)) == [[0, -1, -2], [-3, -4, -5]]
    assert caplog.text.count("CUDA refused to pin shared memory") == 1


@pytest.mark.parametrize(
    ("module", "told"),
    [
        ("/absent", r"built without the CUDA Toolkit \(driver: .+; module's runtime: none\)"),
        (__file__, r"invalid ELF header \(driver: .+; module's runtime: unknown\)"),
    ],
    ids=["absent", "unloadable"],
)
def test_torch_copies_every_source_where_the_module_cannot_load(
    photos, simulated, monkeypatch, caplog, module, told
):
    monkeypatch.setenv("_FEEDLINE_DEVICE_MODULE", module)
    for dtype, layout in [(None, "HWC"), ("float32", "CHW"), ("bfloat16", "CHW")]:
        caplog.clear()
        stages = [on_device(list), on_workers(list)] * (dtype is None)
        with make(photos, dtype, layout, device="cuda", num_workers=1, stages=stages) as loader:
            batches = [*loader, *loader]
        (warning,) = (text for text in caplog.messages if "CUDA" in text)
        assert re.fullmatch(f"torch will copy each batch .*{told}; [^`]*", warning)
        assert all(simulated.holds(tensor) for batch in batches for tensor in batch)
        with make(photos, dtype, layout) as host:
            assert_same(batches, [*host, *host])
    assert_same_trees(load(Calls(tree, 12), None, device="cuda"))


@pytest.mark.skipif(not CUDA_MODULE.exists(), reason="needs a build made with nvcc")
def test_the_module_names_its_version_and_that_of_a_driver_too_old_for_it(photos):
    source = """
        try:
            feedline._native.Copier(0)
        except feedline.Error as error:
            print(error)
    """
    variables = {**os.environ, "LD_LIBRARY_PATH": str(SIMULATED_MODULE.with_name("old_driver"))}
    assert re.search(
        r"\(driver: CUDA 11\.4; module's runtime: CUDA 1[2-9]\.\d\); upgrade the driver",
        run_trainer(source, photos, env=variables),
    )


def test_the_pinning_thread_alone_is_held_to_one_of_torchs_threads(photos):
    source = """
        import concurrent.futures, types, torch
        from feedline._trainer.drop_in.pinning import Pinner
        class Batch:
            def pin_memory(self):
                torch.ones(2**20).clone()
                return torch.get_num_threads()
        def in_a_new_thread(function):
            return concurrent.futures.ThreadPoolExecutor(1).submit(function).result()
        vars(torch).pop("accelerator", None)  # As before torch 2.6.
        torch.xpu.current_device = torch.xpu.set_device = int
        in_a_new_thread(lambda: torch.set_num_threads(3))
        pinned = Pinner("xpu").start(types.SimpleNamespace(start=lambda _: Batch), None)()
        print(pinned, torch.get_num_threads(), in_a_new_thread(torch.get_num_threads))
    """
    assert run_trainer(source, photos) == "1 3 3"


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
def test_real_gpu_is_not_touched_by_making_a_loader(photos):
    source = """
        import torch
        recipe = numbered(photos, [feedline.ops.CenterCrop(16)])
        loaders = [feedline.Loader(each, 4, device="cuda") for each in (recipe, range(8))]
        if (child := os.fork()) == 0:  # CUDA fails in the child of a process that has started it.
            os._exit(not torch.ones(1, device="cuda").item())
        print(os.waitpid(child, 0)[1], [next(iter(each))[0].is_cuda for each in loaders])
    """
    with trainer(source, photos) as process:
        output, errors = process.communicate(timeout=100)
    assert output == "0 [True, True]\n", errors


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
    RealGpu().keep_busy(2000)  # So each batch is dropped before its copy has begun.
    loader = feedline.torch.DataLoader(dataset, pin_memory=True, **options)
    late = [batch.cuda(non_blocking=True) for batch in loader]
    assert torch.equal(torch.cat(late), torch.cat(placed))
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
@pytest.mark.parametrize("way", ["native", "python", "stages"])
def test_real_gpu_captures_a_graph_while_one_loader_runs_and_another_is_dropped(loader_of, way):
    expected, graph, doubled = list(loader_of(way)), torch.cuda.CUDAGraph(), []
    dropped = iter(loader_of(way, device="cuda"))
    given = next(dropped)[0].clone()
    for images, _ in loader_of(way, device="cuda"):
        if not doubled:
            with torch.cuda.graph(graph):
                result = 2 * given
                del dropped
                gc.collect()
        given.copy_(images)
        graph.replay()
        doubled.append([result.clone()])
    assert_same(doubled, [[2 * images] for images, _ in expected])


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

        weights, arrived = jax.device_put(np.zeros(2**22, "float32"), gpu), []
        step = jax.jit(lambda weights: weights + 1, donate_argnums=0)
        seen = feedline.on_workers(lambda given: np.unique(np.asarray(given)).tolist())
        stages = [feedline.on_device(lambda batch: weights), seen]
        for batch in feedline.Loader(range(8), num_workers=1, device=gpu, stages=stages):
            arrived += batch
            weights = step(weights)
        assert arrived == [0, 0, 0, 1, 2, 3, 4, 5]
        large = Calls(lambda i: np.full(2**22, i, "int32"), 32)
        ends = [(each.min(), each.max()) for each in feedline.Loader(large, device=gpu)]
        assert np.array(ends).tolist() == [[i, i] for i in range(32)]

        with feedline.CpuPool(1) as pool:
            print(platform(pool.submit(jax.jit(jnp.cumsum), jnp.ones(2**20)).result()))
    """
    variables = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with trainer(source, photos, env=variables) as process:
        output, errors = process.communicate(timeout=100)
    if "Unknown backend" in errors:
        pytest.skip("needs JAX's CUDA plugin")
    assert output == "cpu\n", errors
