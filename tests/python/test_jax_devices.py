"""Batches on JAX's devices, of which the CPU is made to give several."""

import contextlib

from hosts import Host, needs_namespaces
from processes import run_trainer, trainer

SETUP = """
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
        import jax
        from jax.sharding import PartitionSpec
        from feedline import on_device, on_workers
        rows = Calls(lambda i: {"row": np.full(4, i), "index": i, "name": str(i)}, 16)
        def shards(array):
            return {shard.device.id: shard.data.tolist() for shard in array.addressable_shards}
"""


def test_batches_land_where_they_were_told_and_start_early(photos):
    source = """
        from processes import depth, wait_until_idle
        first, target, default, _ = jax.devices()
        jax.config.update("jax_default_device", default)
        loader = feedline.Loader(rows, 4, num_workers=2, device=target)
        batches = iter(loader)
        wait_until_idle(loader)
        batch = next(batches)
        assert depth(loader, "staged") == 3
        assert shards(batch["index"]) == {1: [0, 1, 2, 3]} and batch["name"] == list("0123")
        assert [each["row"].devices() for each in batches] == [{target}] * 3

        recipe = numbered(photos, [feedline.ops.CenterCrop(16)])
        expected, put, puts = load(recipe), jax.device_put, []
        jax.device_put = lambda *arguments: puts.append(0) or put(*arguments)
        loader = feedline.Loader(recipe, 4, num_workers=2, device=target)
        batches = iter(loader)
        wait_until_idle(loader)
        found = [next(batches)]
        assert (len(puts), loader.state_dict()["offset"]) == (8, 4)
        for ours, hosts in zip([*found, *batches], expected, strict=True):
            assert ours[0].devices() == {target} and np.array_equal(ours[0], hosts[0])
        assert len(puts) <= 2 * (len(expected) + 3)  # With the first of the next epoch.

        (made,) = load(Calls(lambda i: jax.numpy.ones(2), 1))
        print(made.devices() == {first})
    """
    assert run_trainer(SETUP + source, photos) == "True"


def test_images_reach_an_accelerator_as_uint8_and_get_the_hosts_bits(photos):
    """The CPU's devices play accelerators."""
    source = """
        from feedline._trainer.devices.jax_placement import JaxOnDevice
        JaxOnDevice.looks_up = True
        mesh = jax.sharding.Mesh(np.array(jax.devices()[:3]), "a")
        by_row = jax.NamedSharding(mesh, PartitionSpec("a"))
        by_channel = jax.NamedSharding(mesh, PartitionSpec(None, "a"))
        def recipe(dtype, layout):
            normalize = feedline.ops.Normalize(0.4, (0.2, 0.3, 0.4), dtype)
            return numbered(photos, [feedline.ops.CenterCrop(60), normalize], 6, layout=layout)
        planar = recipe("float32", "CHW")
        for dataset, size, device in [
            (planar, 3, by_channel),
            (recipe("bfloat16", "HWC"), 3, by_row),
            (recipe("float16", "HWC"), None, jax.devices()[1]),
            (Calls(lambda i: planar[i], 6), 3, by_row),
        ]:
            with feedline.Loader(dataset, size, device=device) as loader:
                images = [batch[0] for batch in loader]
                sent = loader.stats()["feedline_client_bytes_total"]
            assert sent < 1.1 * sum(each.size for each in images)
            assert size is None or images[0].sharding == device
            for ours, (hosts, _) in zip(images, load(dataset, size), strict=True):
                assert (ours.dtype, ours.tobytes()) == (hosts.dtype, hosts.tobytes())
        print("ok")
    """
    assert run_trainer(SETUP + source, photos) == "ok"


def test_a_sharding_spreads_each_array_before_and_after_stages(tmp_path):
    source = """
        import contextlib
        mesh = jax.sharding.Mesh(np.array(jax.devices()[::-1]).reshape(2, 2), ("data", "model"))
        spread = jax.NamedSharding(mesh, PartitionSpec("data", "model"))
        batch = load(rows, device=spread)[0]
        assert shards(batch["index"]) == {3: [0, 1], 2: [0, 1], 1: [2, 3], 0: [2, 3]}
        assert shards(batch["row"])[0] == [[2, 2], [3, 3]]

        stages = [
            on_device(lambda batch: (batch["row"] + np.arange(4)).astype("bfloat16")),
            on_workers(lambda row: (row[::-1], row.sum(), len(row.devices()))),
        ]
        row, total, devices = load(rows, device=spread, stages=stages)[0]
        assert (row.sharding, row.dtype.name, total.item(), devices) == (spread, "bfloat16", 48, 1)
        assert row.tolist() == [list(range(n, n + 4)) for n in (3, 2, 1, 0)]

        with contextlib.redirect_stdout(None):  # JAX 0.12 prints as it raises.
            *whole, last = outcomes(feedline.Loader(range(5), 2, device=spread))
        print(whole, "drop_last=True" in last.__notes__[-1])
        print(outcomes(feedline.Loader([1, 2**31, 3], device=jax.devices()[1]))[::2])
    """
    assert run_trainer(SETUP + source, tmp_path) == "[[0, 1], [2, 3]] True\n[[1], [3]]"


def test_a_step_may_donate_a_sharded_array_that_is_on_its_way_to_the_workers(tmp_path):
    source = """
        mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
        spread = jax.NamedSharding(mesh, PartitionSpec("data"))
        weights, arrived = jax.device_put(np.zeros((600, 600), "float32"), spread), []
        slow = jax.jit(lambda weights: weights @ weights @ weights @ weights)
        step = jax.jit(lambda weights: weights + 1, donate_argnums=0)
        stages = [
            on_device(lambda batch: (slow(weights), weights)),
            on_workers(lambda batch: np.unique(np.asarray(batch[1])).tolist()),
        ]
        for batch in feedline.Loader(range(16), 2, num_workers=1, device=spread, stages=stages):
            arrived += batch
            weights = step(weights)
        print(arrived == [0, 0, 0, 1, 2, 3, 4, 5] or arrived)
    """
    assert run_trainer(SETUP + source, tmp_path) == "True"


def test_a_slot_is_not_reused_while_jax_may_still_read_it(photos):
    """To a GPU, device_put() returns before it has read the array, and holds it until it has."""
    source = """
        class Unread:
            def __init__(self, array, device):
                self.array = array
        jax.device_put = Unread
        large = Calls(lambda i: (np.full(2**17, i, "int32"), np.array(i)), 96)
        for dataset in (large, numbered(photos, [feedline.ops.CenterCrop(200)])):
            ours = load(dataset, 2, device=jax.devices()[1], prefetch_bytes=2**22)
            hosts = feedline.Loader(dataset, 2, num_workers=0)
            print(all(np.array_equal(a[0].array, b[0]) for a, b in zip(ours, hosts, strict=True)))
    """
    assert run_trainer(SETUP + source, photos) == "True\nTrue"


def test_with_no_cpu_platform_arrays_come_to_the_default_device(tmp_path):
    source = """
        from jax._src import xla_bridge
        xla_bridge.register_backend_factory("accelerator", xla_bridge.make_cpu_client, priority=400)
        jax.config.update("jax_platforms", "accelerator")
        default = jax.devices()[2]
        jax.config.update("jax_default_device", default)
        table = jax.numpy.arange(4)
        with feedline.CpuPool(1) as pool:
            found = [
                pool.submit(jax.numpy.abs, table).result(),
                *load(range(4), framework="jax"),
                *load(Calls(lambda i: table[i], 4), num_workers=0),
                *load(Calls(lambda i: table[i], 4), stages=[on_device(abs), on_workers(abs)]),
            ]
        print([each.tolist() == [0, 1, 2, 3] and each.devices() == {default} for each in found])
    """
    assert run_trainer(SETUP + source, tmp_path) == str([True] * 4)


@needs_namespaces
def test_two_processes_fill_one_array(tmp_path):
    source = """
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize("127.0.0.1:7000", 2, int(input()), initialization_timeout=90)
        mesh = jax.sharding.Mesh(jax.devices(), "data")
        spread = jax.NamedSharding(mesh, PartitionSpec("data"))
        whole = jax.NamedSharding(mesh, PartitionSpec())
        gather = jax.jit(lambda array: array, out_shardings=whole)
        stages = [
            on_device(lambda batch: batch["index"] + 100 * batch["index"].sum()),
            on_workers(lambda own: own[::-1]),
        ]
        loader = feedline.Loader(rows, 4, shard="auto", device=spread, stages=stages)
        print("result", [gather(batch).tolist() for batch in loader])
    """
    order = [6, 4, 2, 0, 7, 5, 3, 1]
    expected = [[2800 + n for n in order], [9208 + n for n in order]]
    with contextlib.ExitStack() as stack:
        alone = Host(stack).prefix  # JAX's coordinator listens on every address.
        ranks = [stack.enter_context(trainer(SETUP + source, tmp_path, alone)) for _ in range(2)]
        for number, rank in enumerate(ranks):
            print(number, file=rank.stdin, flush=True)
        for output, errors in [rank.communicate(timeout=100) for rank in ranks]:
            assert f"result {expected}" in output, output + errors
