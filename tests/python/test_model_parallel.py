"""Processes that hold parts of one model get the same batches, and other processes get others."""

import contextlib
import json
import os
import random
import textwrap

import numpy as np
import pytest

import feedline
from feedline._trainer.host_parts import HostParts
from hosts import Host, needs_namespaces
from processes import run_trainer, trainer


class Noisy:
    """Each row is its index, a draw from each of two generators, and the rank that made it."""

    def __len__(self):
        return 16

    def __getitem__(self, index):
        draws = random.randrange(10**6), np.random.randint(10**6)
        return np.array([index, *draws, feedline.worker_info().rank], "int32")


class NoisyStream:
    def __iter__(self):
        me = feedline.worker_info()
        return (Noisy()[index] for index in range(me.rank, 16, me.world_size))


def jitter(batch):
    return batch + np.array([0, random.randrange(10**6), 0, 0], "int32")


SETUP = """
    import json, logging
    from feedline import on_device, on_workers
    from test_model_parallel import Noisy, NoisyStream, jitter
    me, found, warnings = int(input()), {}, []
    logging.getLogger("feedline").addFilter(lambda record: warnings.append(record.getMessage()))
    def refusal(**options):
        try:
            feedline.Loader(Noisy(), 4, **options)
        except ValueError as error:
            return str(error)
"""


def run_four(body, folder, wrapper=()):
    """What each of four processes has put in `found`, by key."""
    source = textwrap.dedent(SETUP) + textwrap.dedent(body) + "print('found', json.dumps(found))"
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(trainer(source, folder, wrapper, env=variables)) for _ in range(4)
        ]
        for number, rank in enumerate(ranks):
            print(number, file=rank.stdin, flush=True)
        results = [rank.communicate(timeout=200) for rank in ranks]
    assert all("found {" in output for output, _ in results), "".join(it for _, it in results)
    found = [json.loads(output.partition("found ")[2].splitlines()[0]) for output, _ in results]
    return {key: [each[key] for each in found] for key in found[0]}


def alone(dataset, shard, **options):
    """The batches of that shard in a process that belongs to no job."""
    with feedline.Loader(dataset, 4, shard=shard, num_workers=0, **options) as loader:
        return [batch.tolist() for batch in loader]


def test_torch_groups_and_meshes_give_peers_the_same_bytes(tmp_path):
    source = """
        import torch.distributed as dist
        from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
        dist.init_process_group("gloo", f"file://{folder}/store", rank=me, world_size=4)
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        crossed = DeviceMesh("cpu", [[0, 3], [1, 2]], mesh_dim_names=("dp", "tp"))
        groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
        pair = DeviceMesh("cpu", [0, 1])
        def batches(dataset, shard, num_workers=0, **options):
            with feedline.Loader(dataset, 4, shard=shard, num_workers=num_workers, **options) as it:
                found["on_this_host"] = it._last_used.ranks.on_this_host
                return [batch.tolist() for batch in it]
        found["mesh"] = batches(Noisy(), mesh["dp"], me % 2, shuffle=True)
        found["group"] = batches(Noisy(), groups[me % 2], shuffle=True)
        found["crossed"] = batches(Noisy(), crossed["dp"], shuffle=True)
        found["stream"] = batches(NoisyStream(), mesh["dp"])
        stages = [on_workers(jitter), on_device(jitter)]
        found["stages"] = batches(Noisy(), mesh["dp"], stages=stages)
        found["sampler"] = batches(Noisy(), mesh["dp"], sampler=[5, 3, 5])
        found["whole"] = refusal(shard=mesh)
        found["other_group"] = refusal(shard=groups[0])
        found["other_mesh"] = refusal(shard=pair)
        dist.barrier()
        dist.destroy_process_group()
    """
    found = run_four(source, tmp_path)
    assert found["sampler"][0] == found["sampler"][1] != found["sampler"][2] == found["sampler"][3]

    def expected(dataset, ranks=(0, 0, 1, 1), **options):
        return [alone(dataset, (rank, 2), **options) for rank in ranks]

    assert found["mesh"] == found["group"] == expected(Noisy(), shuffle=True)
    rows = np.reshape(found["mesh"][::2], (16, 4))
    assert sorted(rows[:, 0]) == list(range(16))
    assert len(set(rows[:, 1])) == 16
    assert found["crossed"] == expected(Noisy(), (0, 1, 1, 0), shuffle=True)
    assert found["stream"] == expected(NoisyStream())
    stages = [feedline.on_workers(jitter), feedline.on_device(jitter)]
    assert found["stages"] == expected(Noisy(), stages=stages)
    assert found["on_this_host"] == [4] * 4
    assert all('mesh["dp"]' in text and "('dp', 'tp')" in text for text in found["whole"])
    assert ["not a member" in str(it) for it in found["other_group"]] == [False, True] * 2
    assert ["not a member" in str(it) for it in found["other_mesh"]] == [False, False, True, True]


JAX_JOB = """
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize("127.0.0.1:7000", 4, me, initialization_timeout=180)
    devices = np.array(sorted(jax.devices(), key=lambda it: (it.process_index, it.id)))
    def sharding(*spec, shape=(2, 4), order=range(7, -1, -1)):
        mesh = Mesh(devices[list(order)].reshape(shape), ("data", "model"))
        return NamedSharding(mesh, PartitionSpec(*spec))
    def placed(key, device, shard="auto", dataset=Noisy(), **options):
        options |= dict(shard=shard, device=device, num_workers=0)
        with feedline.Loader(dataset, 4, **options) as it:
            batch = next(iter(it))
            on_this_host = it._last_used.ranks.on_this_host
        parts = [
            ([cut.start or 0 for cut in part.index], part.data.tolist())
            for part in batch.addressable_shards
        ]
        found[key] = dict(shape=batch.shape, parts=parts, warnings=warnings[:], host=on_this_host)
        warnings.clear()
    by_row, tiled, by_column = sharding("data"), sharding("data", "model"), sharding(None, "data")
    with feedline.Loader(Noisy(), 4, shard=by_row, num_workers=0) as loader:
        found["host"] = [batch.tolist() for batch in loader]
    placed("auto", by_row)
    placed("given", by_row, by_row)
    placed("stream", by_row, dataset=NoisyStream())
    placed("replicated", sharding())
    placed("tiled", tiled)
    placed("columns", by_column)
    stages = [on_workers(np.negative), on_device(lambda it: it), on_workers(np.negative)]
    placed("stages", tiled, stages=stages)
    placed("one_each", sharding("data", shape=(4, 2)))
    placed("local", NamedSharding(Mesh(jax.local_devices(), "data"), PartitionSpec("data")))
    def transposed(rows):
        return np.stack(rows, 1)
    placed("second_axis", by_column, collate_fn=transposed)
    placed("second_axis_given", by_column, by_row, collate_fn=transposed)
    placed("pair", by_row, (1 - me // 2, 2))
    placed("global_pair", by_row, (me, 4))
    placed("none", by_row, None)
    found["disagree"] = refusal(shard=sharding("model"), device=by_row)
    found["overlap"] = refusal(shard=sharding("data", order=[0, 1, 2, 4, 3, 5, 6, 7]))
    found["outside"] = refusal(shard=sharding("data", shape=(2, 2), order=range(4)))
    jax.distributed.shutdown()
"""


def assembled(processes):
    """The global array, in which every place must have one value, whoever holds it."""
    whole = np.full(processes[0]["shape"], -1)
    for process in processes:
        for (row, column), values in process["parts"]:
            part = whole[row : row + len(values), column : column + len(values[0])]
            assert ((part == -1) | (part == values)).all()
            part[:] = values
    return whole.tolist()


@needs_namespaces
def test_jax_processes_that_hold_the_same_rows_load_the_same_bytes(tmp_path):
    with contextlib.ExitStack() as stack:
        # JAX's coordinator listens on every address.
        found = run_four(JAX_JOB, tmp_path, Host(stack).prefix)

    def first(count, dataset=None):
        return [row for n in range(count) for row in alone(dataset or Noisy(), (n, count))[0]]

    assert found["host"] == [alone(Noisy(), (rank, 2)) for rank in (1, 1, 0, 0)]
    for key, expected in {
        **dict.fromkeys(("auto", "given", "tiled", "stages", "pair"), first(2)),
        **dict.fromkeys(("replicated", "columns"), first(1)),
        "stream": first(2, NoisyStream()),
        "second_axis_given": np.transpose(first(2)).tolist(),
        "one_each": [row for rank in (3, 2, 1, 0) for row in alone(Noisy(), (rank, 4))[0]],
    }.items():
        assert assembled(found[key]) == expected, key
        assert [(each["warnings"], each["host"]) for each in found[key]] == [([], 4)] * 4, key
    assert [row for each in found["local"] for row in assembled([each])] == first(4)
    assert assembled(found["second_axis"]) == np.transpose(first(2)).tolist()
    for key, advice in {
        "second_axis": "pass shard=device",
        "global_pair": 'pass shard="auto"',
        "none": 'pass shard="auto"',
    }.items():
        assert all(advice in "".join(each["warnings"]) for each in found[key]), key
    assert all("disagree" in text for text in found["disagree"])
    assert all("overlap only in part" in text for text in found["overlap"])
    assert ["no device" in str(text) for text in found["outside"]] == [False, False, True, True]


def shards(*held):
    """Each process's shard, given the first rows of the pieces that each holds."""
    pieces = {n: frozenset((row, n) for row in rows) for n, rows in enumerate(held)}
    return [HostParts(pieces, own).rows().shard() for own in pieces]


def test_ranks_are_in_the_order_of_the_rows():
    assert shards([4], [0], [4], [0]) == [(1, 2), (0, 2), (1, 2), (0, 2)]
    assert shards([0], [0], [0]) == [(0, 1)] * 3
    assert shards([1, 3], [0, 2]) == [(1, 2), (0, 2)]


@pytest.mark.parametrize(
    ("held", "cause"),
    [
        (([0, 1], [1, 2]), "overlap only in part"),
        (([0], [0, 1], [1]), "overlap only in part"),
        (([0, 1], [2]), "unequal shares"),
    ],
)
def test_rows_that_processes_do_not_share_evenly_are_refused(held, cause):
    with pytest.raises(ValueError, match=cause):
        shards(*held)


def test_a_sharding_within_one_process_is_the_whole_epoch():
    import jax

    sharding = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    assert alone(Noisy(), sharding) == alone(Noisy(), (0, 1))


def test_reading_shard_imports_no_framework(tmp_path):
    source = """
        feedline.Loader(range(4), shard=(0, 2))
        try:
            feedline.Loader(range(4), shard=-100)
        except ValueError as error:
            print("DeviceMesh" in str(error), {"torch", "jax"} & sys.modules.keys())
    """
    assert run_trainer(source, tmp_path) == "True set()"
