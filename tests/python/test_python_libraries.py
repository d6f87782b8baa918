"""Other libraries' datasets and arrays, unmodified."""

import contextlib
import itertools
import os

import numpy as np
import psutil
import pytest

import feedline
from processes import helpers, run_trainer
from toys import Calls, lists, load

pytestmark = pytest.mark.shares_libraries


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    import datasets

    return datasets


def test_torchvision_gives_what_torchs_loader_gives(photos):
    import torch
    import torchvision
    from torchvision.transforms import v2

    recipe = v2.Compose([v2.ToImage(), v2.Resize((20, 20)), v2.ToDtype(torch.float32, scale=True)])
    whole = torchvision.datasets.ImageFolder(photos, recipe)
    dataset = torch.utils.data.Subset(whole, range(3, 90))
    expected = [tuple(batch) for batch in torch.utils.data.DataLoader(dataset, 16)]
    torch.testing.assert_close(load(dataset, 16), expected, rtol=0, atol=0)


def test_torchs_own_worker_info_and_distributed_sampler_work():
    import torch

    def sample(index):
        ours, theirs = feedline.worker_info(), torch.utils.data.get_worker_info()
        assert (theirs.id, theirs.seed, theirs.dataset) == (ours.id, ours.seed, ours.dataset)
        return index

    sampler = torch.utils.data.DistributedSampler(Calls(sample), num_replicas=2, rank=1)
    loader = feedline.Loader(Calls(sample), None, sampler=sampler)
    loader.set_epoch(3)
    assert (list(loader), sampler.epoch) == (list(sampler), 3)


def test_a_mapped_hugging_face_dataset_gives_its_rows(datasets, tmp_path):
    table = datasets.Dataset.from_dict({"n": range(50), "text": [f"row {n}" for n in range(50)]})
    table.map(lambda row: {"ids": [row["n"]] * 3}).save_to_disk(tmp_path / "saved")
    on_disk = datasets.load_from_disk(tmp_path / "saved").shuffle(seed=1).with_format("numpy")
    batches = load(on_disk, 8)
    for key in ("n", "text", "ids"):
        assert [value for batch in batches for value in np.array(batch[key]).tolist()] == (
            on_disk[:][key].tolist()
        )
    assert load(table.with_transform(lambda rows: {"n": rows["n"]}), None) == [
        {"n": n} for n in range(50)
    ]


def streamed(datasets, folder):
    for part in range(4):
        rows = (f'{{"n": {n}}}\n' for n in range(50 * part, 50 * part + 50))
        (folder / f"{part}.jsonl").write_text("".join(rows))
    files = str(folder / "*.jsonl")
    return datasets.load_dataset("json", data_files=files, split="train", streaming=True)


def numbers(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


def test_a_hugging_face_stream_is_whole_and_reshuffled(datasets, tmp_path):
    stream = streamed(datasets, tmp_path).shuffle(seed=0, buffer_size=20)
    loader = feedline.Loader(stream.map(lambda row: {"n": -row["n"]}), 8, num_workers=2)
    first = numbers(loader)
    loader.set_epoch(1)
    second = numbers(loader)
    assert sorted(first) == sorted(second) == list(range(-199, 1))
    assert first != second


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_hugging_face_stream_resumes_and_survives_a_kill(datasets, tmp_path, is_shuffled):
    stream = streamed(datasets, tmp_path)
    stream = stream.shuffle(seed=0, buffer_size=20) if is_shuffled else stream
    loader = feedline.Loader(stream, 4, num_workers=2)
    whole = numbers(loader)
    assert sorted(whole) == list(range(200))
    loader.set_epoch(0)
    batches = iter(loader)
    head = numbers(itertools.islice(batches, 7))
    state = loader.state_dict()
    for executor in helpers("exec"):
        with contextlib.suppress(psutil.NoSuchProcess):  # It may be one of the last epoch's.
            executor.kill()
    assert head + numbers(batches) == whole
    loader.load_state_dict(state)
    assert head + numbers(loader) == whole


def test_a_hugging_face_stream_must_be_split_among_ranks(datasets, tmp_path):
    from datasets.distributed import split_dataset_by_node

    stream = streamed(datasets, tmp_path).shuffle(seed=0, buffer_size=20)
    with pytest.raises(feedline.Error, match="never asks for its rank"):
        load(stream, shard=(1, 2))
    parts = (load(split_dataset_by_node(stream, rank, 2), shard=(rank, 2)) for rank in range(2))
    assert sorted(numbers(itertools.chain(*parts))) == list(range(200))


def test_webdataset_shards_are_split_among_lanes(tmp_path):
    import webdataset

    for shard in range(4):
        with webdataset.TarWriter(str(tmp_path / f"{shard}.tar")) as writer:
            for n in range(10 * shard, 10 * shard + 10):
                writer.write({"__key__": f"{n}", "png": np.full((4, 4, 3), n, np.uint8), "cls": n})
    shards = webdataset.WebDataset(f"{tmp_path}/{{0..3}}.tar", shardshuffle=4, seed=1)
    batches = load(shards.shuffle(8).decode("rgb8").to_tuple("png", "cls"), 4)
    images, labels = (np.concatenate(column) for column in zip(*batches, strict=True))
    assert sorted(labels) == list(range(40))
    assert (images == labels[:, None, None, None]).all()


def test_jax_works_in_a_dataset_after_the_trainer_has_used_it():
    import jax

    double = jax.jit(lambda x: 2 * x)
    table, key = double(jax.numpy.arange(2.0**18)), jax.random.key(0)

    def sample(index):
        return double(table + index), jax.random.uniform(jax.random.fold_in(key, index))

    batches = load(Calls(sample, 4), 2)
    for number, (rows, draws) in enumerate(batches):
        assert isinstance(rows, jax.Array)
        assert {device.platform for device in rows.devices()} == {"cpu"}
        for place in range(2):
            expected = sample(2 * number + place)
            assert lists([rows[place], draws[place]]) == lists(expected)


def test_arrays_on_other_devices_reach_executors_as_host_copies(tmp_path):
    script = """
    import jax
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_default_device", jax.devices("cpu")[2])
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "x")
    spread = jax.device_put(np.arange(8), jax.sharding.NamedSharding(mesh, jax.P("x")))
    (batch,) = load(Calls(lambda i: (spread + 1, len(jax.devices())), 1), None)
    print(batch[0].tolist(), [device.id for device in batch[0].devices()], batch[1])
    """
    assert run_trainer(script, tmp_path) == "[1, 2, 3, 4, 5, 6, 7, 8] [0] 1"


def test_keras_ops_work_in_a_dataset_after_the_trainer_has_used_them(tmp_path):
    script = """
    import keras
    scale = keras.ops.sum(keras.ops.ones(3))

    class Squares(keras.utils.PyDataset):
        def __len__(self):
            return 3
        def __getitem__(self, index):
            return keras.ops.square(keras.ops.full((2,), index)) * scale

    print(lists(load(Squares(), None)))
    """
    output = run_trainer(script, tmp_path, env={**os.environ, "KERAS_BACKEND": "jax"})
    assert output == "[[0.0, 0.0], [3.0, 3.0], [12.0, 12.0]]"
