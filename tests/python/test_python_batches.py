"""What a Python dataset's batches are made of, and whose they are."""

import collections
import dataclasses
import gc
from pathlib import Path

import numpy as np
import pytest

import feedline
from toys import Calls, lists, load, outcomes

pytestmark = pytest.mark.shares_libraries

either_way = pytest.mark.parametrize("num_workers", [0, 2])


def mapping_of(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
        if start <= address < end:
            return line
    return None


@either_way
def test_containers_keep_their_types(num_workers):
    Pair = collections.namedtuple("Pair", "left right")

    @dataclasses.dataclass(frozen=True)
    class Record:
        number: int
        name: str

    def sample(i):
        ordered = collections.OrderedDict(z=i / 2, a=np.float16(i))
        return {"pair": Pair(i, [i > 0, (ordered,)]), "record": Record(i, f"é{i}"), "none": None}

    (batch,) = load(Calls(sample, 2), num_workers=num_workers)
    assert list(batch) == ["pair", "record", "none"]
    assert type(batch["pair"]) is Pair
    numbers, rest = batch["pair"]
    assert (type(rest), type(rest[1]), type(rest[1][0])) == (list, tuple, collections.OrderedDict)
    leaves = [numbers, rest[0], *rest[1][0].values()]
    assert [leaf.dtype.name for leaf in leaves] == ["int64", "bool", "float64", "float16"]
    assert lists(leaves) == [[0, 1], [False, True], [0, 0.5], [0, 1]]
    assert type(batch["record"]) is Record
    assert (batch["record"].name, batch["none"]) == (["é0", "é1"], [None, None])


@either_way
def test_arrays_keep_their_type_and_layout(num_workers):
    import ml_dtypes

    values = np.arange(120_000).reshape(20, 60, 100) % 100
    arrays = [
        *(values.astype(kind) for kind in ("u1", "i2", "u8", "f2", "c8", "?", ">i4", "U2")),
        values.astype(ml_dtypes.bfloat16),
        values.astype("datetime64[s]"),
        np.asfortranarray(values),
        values.transpose(1, 2, 0),
        np.zeros(3, [("a", "i1"), ("b", "f8")]),
        np.array([{}, "x"], object),
        np.array(5),
        np.zeros((0, 3)),
    ]
    dataset = Calls(lambda i: arrays[i], len(arrays))
    for got, wanted in zip(load(dataset, None, num_workers=num_workers), arrays, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
        assert got.strides == wanted.strides or not wanted.size
    for got, wanted in zip(load(Calls(lambda _: arrays, 2))[0], arrays, strict=True):
        np.testing.assert_array_equal(got, np.array([wanted, wanted], wanted.dtype), strict=True)


def test_views_with_gaps_or_negative_strides_arrive_with_their_values():
    values = np.arange(60.0).reshape(3, 4, 5)
    views = [values[::-1], values[:, ::2], np.broadcast_to(values[0, 0], (7, 5))]
    assert lists(load(Calls(lambda i: views[i], 3), None)) == lists(views)


@either_way
def test_tensors_keep_their_type_and_layout(num_workers):
    import torch

    images = torch.arange(120.0).reshape(2, 3, 4, 5)
    tensors = [
        images.bfloat16(),
        images.to(torch.float8_e4m3fn),
        images.to(memory_format=torch.channels_last),
        images.to_sparse(),
        images.clone().requires_grad_(),
        torch.tensor(3),
    ]
    dataset = Calls(lambda i: tensors[i], len(tensors))
    for got, wanted in zip(load(dataset, None, num_workers=num_workers), tensors, strict=True):
        assert (got.dtype, got.requires_grad) == (wanted.dtype, wanted.requires_grad)
        assert got.is_sparse if wanted.is_sparse else got.stride() == wanted.stride()
        assert got.to_dense().float().equal(wanted.to_dense().float())


def test_batches_are_collated_in_shared_memory_also_by_torchs_collation():
    import torch

    def collate(samples):
        images, labels = torch.utils.data.default_collate(samples)
        return images, labels, mapping_of(images.data_ptr())

    dataset = Calls(lambda i: (torch.full((100, 100), i), i), 8)
    plain, custom = load(dataset)[1], load(dataset, collate_fn=collate)[1]
    for images, labels, *_ in (plain, custom):
        assert images[:, 0, 0].tolist() == labels.tolist() == [4, 5, 6, 7]
        assert type(labels) is torch.Tensor
        assert "memfd:" in mapping_of(images.data_ptr())
    inode = 4
    assert custom[2].split()[inode] == mapping_of(custom[0].data_ptr()).split()[inode]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (lambda i: {"x": np.zeros(1 + i // 3)}, r"sample\['x'\] has the shape \(1,\).* \(2,\)"),
        (lambda i: [0] * (1 + i // 3), "has the structure list of 1 in one and list of 2"),
        (lambda i: {i // 3: 0}, "has the structure dict of"),
        (lambda i: i if i < 3 else None, "has the type int in one and NoneType"),
    ],
)
def test_samples_that_cannot_be_stacked_are_named(sample, message):
    with pytest.raises(feedline.Error, match=f"{message}.*pass a collate_fn"):
        load(Calls(sample, 4))


@either_way
def test_a_batch_that_cannot_travel_is_an_error_and_the_next_follows(num_workers):
    def collate(samples):
        return (x for x in samples) if samples == [1] else np.array(samples)

    loader = feedline.Loader(Calls(int, 3), collate_fn=collate, num_workers=num_workers)
    first, error, last = outcomes(loader)
    assert (first, type(error), last) == ([0], feedline.SnapshotError, [2])
    assert "generator cannot pass between" in str(error)


@pytest.mark.parametrize("size", [3, 100_000])
def test_kept_batches_stay_intact_and_writable_and_never_block_the_loader(size):
    dataset = Calls(lambda i: np.full(size, i, np.int32), 600)
    with feedline.Loader(dataset, 2, num_workers=2, prefetch_bytes=2**21) as loader:
        views = [batch[1, -2:] for batch in loader]
        for view in views:
            view[0] = -1
        assert sum(map(len, loader)) == 600
    gc.collect()
    assert lists(views) == [[-1, index] for index in range(1, 600, 2)]


def test_a_collate_fn_may_keep_or_reuse_what_it_returned():
    import torch

    kept, scratch = [], np.zeros(50_000)

    def collate(samples):
        kept.append(torch.utils.data.default_collate(samples))
        scratch[:] = samples[0][0]
        return kept[-1], scratch, [int(batch[0, 0]) for batch in kept]

    dataset = Calls(lambda i: torch.full((50_000,), i), 20)
    loader = feedline.Loader(dataset, collate_fn=collate, num_workers=1)
    for step, (batch, reused, history) in enumerate(loader):
        assert (batch[0, -1], reused[-1], history) == (step, step, list(range(step + 1)))
        batch.fill_(-1)


def test_batches_may_grow_and_shrink():
    sizes = [1, 3_000_000, 10, 0, 200_000, 5_000_000, 7] * 3
    batches = load(Calls(lambda i: np.full(sizes[i], i, np.uint8), len(sizes)), None)
    assert [(len(b), b.sum()) for b in batches] == [(n, n * i) for i, n in enumerate(sizes)]


def test_framework_converts_every_array_and_leaves_strings():
    import jax
    import torch

    dataset = Calls(lambda i: (np.full(2, i, np.float32), torch.tensor(i), str(i)), 2)
    for options, kind in [
        ({"framework": "numpy"}, np.ndarray),
        ({"device": "cpu"}, torch.Tensor),
        ({"framework": "jax"}, jax.Array),
        ({"device": jax.devices("cpu")[0]}, jax.Array),
    ]:
        ((floats, numbers, names),) = load(dataset, num_workers=0, **options)
        assert [isinstance(leaf, kind) for leaf in (floats, numbers)] == [True, True]
        assert (floats.tolist(), numbers.tolist(), names) == ([[0, 0], [1, 1]], [0, 1], ["0", "1"])


def test_an_integer_that_jax_would_truncate_is_an_error():
    with pytest.raises(feedline.Error, match="int64 value 4294967296, which JAX would cut"):
        load(Calls(lambda i: 2**32), framework="jax")


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("wrap", [np.asarray, lambda array: __import__("torch").from_numpy(array)])
def test_large_arrays_of_odd_sizes_and_layouts_arrive_whole(wrap, batch_size):
    def sample(index):
        array = np.random.default_rng(index).integers(0, 256, (3001, 3001), np.uint8)
        return wrap(array.T if index == 4 else array)

    found = load(Calls(sample, 6), batch_size)
    np.testing.assert_array_equal(
        np.concatenate(found).ravel(), np.ravel([np.asarray(sample(i)) for i in range(6)])
    )


def test_a_collate_fn_that_changes_its_last_result_spoils_no_quick_batch():
    import torch

    kept = [torch.ones(1)]

    def collate(samples):
        kept.pop().zero_()
        kept.append(torch.utils.data.default_collate(samples))
        return kept[0]

    assert all(batch.all() for batch in load([torch.ones(2)] * 1000, 2, collate_fn=collate))


def test_integers_are_never_rounded():
    found = outcomes(feedline.Loader([2**63 + 1, 3, 2**63, -1], 2, num_workers=0))
    assert found[0] == [2**63 + 1, 3]
    assert "no 64-bit integer holds" in str(found[1])


def test_a_container_that_cannot_hold_arrays_becomes_a_plain_one():
    import torch

    (batch,) = load([torch.Size([2, 3])] * 2, num_workers=0)
    assert lists(batch) == [[2, 2], [3, 3]]


@either_way
def test_a_batch_samplers_empty_batch_is_delivered(num_workers):
    options = {"batch_sampler": [[0], [], [1]], "collate_fn": list, "num_workers": num_workers}
    assert load([7, 8], 1, **options) == [[7], [], [8]]
