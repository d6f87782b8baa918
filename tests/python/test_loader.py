import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import feedline
from feedline import ops, sources
from pictures import as_bytes, epoch, indices, numbered
from processes import depth, helpers, run_trainer, wait_until_idle


def test_batches_come_in_order_with_a_short_last_one(photos):
    loader = feedline.Loader(numbered(photos), 40)
    batches = list(loader)
    assert len(loader) == 3
    assert [images.shape for images, _ in batches] == [(40, 96, 96, 3)] * 2 + [(16, 96, 96, 3)]
    assert (batches[0][0].dtype, batches[0][1].dtype) == (np.uint8, np.int64)
    assert indices(batches) == list(range(96))


@pytest.mark.parametrize(("batch_size", "count"), [(40, 2), (100, 0)])
def test_drop_last_leaves_only_whole_batches(photos, batch_size, count):
    loader = feedline.Loader(numbered(photos), batch_size, drop_last=True)
    assert len(loader) == len(list(loader)) == len(list(loader)) == count


def test_without_batching_images_keep_their_own_sizes(photos):
    source = sources.ImageFolder(photos)
    samples = list(feedline.Loader(source, None))
    assert len(samples) == len(source)
    for (image, label), (expected, expected_label) in zip(samples, source, strict=True):
        assert np.array_equal(image, expected)
        assert label == expected_label


def test_an_epochs_bytes_depend_on_the_seed_and_nothing_else(photos, monkeypatch):
    source = numbered(photos)
    expected = epoch(source, shuffle=True, num_workers=1)
    assert epoch(source, shuffle=True, num_workers=4) == expected
    assert epoch(source, shuffle=True, num_workers=0) == expected
    assert epoch(source, shuffle=True, prefetch_bytes=1) == expected
    assert epoch(source, shuffle=True, seed=1) != expected
    for variable in ("JSIMD_FORCESSE2", "JSIMD_FORCENONE"):  # libjpeg-turbo's own dispatch.
        monkeypatch.setenv(variable, "1")
        assert epoch(source, shuffle=True) == expected


def test_each_pass_is_the_next_epoch_even_after_a_break(photos):
    loader = feedline.Loader(numbered(photos), 8, shuffle=True)
    epochs = [as_bytes(loader) for _ in range(3)]
    assert all(sorted(indices(each)) == list(range(96)) for each in epochs)
    assert indices(epochs[0]) != indices(epochs[1])

    loader.set_epoch(1)
    assert as_bytes([next(iter(loader))]) == epochs[1][:1]
    assert as_bytes(loader) == epochs[2]
    loader.set_epoch(0)
    assert as_bytes(loader) == epochs[0]


def test_augmentations_change_between_unshuffled_epochs(photos):
    loader = feedline.Loader(numbered(photos), 8)
    assert as_bytes(loader) != as_bytes(loader)


def test_the_next_epoch_is_ready_before_it_is_asked_for(photos):
    loader = feedline.Loader(numbered(photos), 8, shuffle=True, num_workers=2)
    batches = iter(loader)
    for _ in range(len(loader)):  # As Lightning does, without reaching StopIteration.
        next(batches)
    wait_until_idle(loader)
    for executor in helpers("executor"):
        executor.suspend()
    loader.set_epoch(1)
    batches = iter(loader)
    assert len([next(batches) for _ in range(4)]) == 4


def test_two_iterators_are_independent(photos):
    loader = feedline.Loader(numbered(photos), 8, shuffle=True)
    paused = iter(loader)
    first = [next(paused)]
    second = as_bytes(loader)
    reference = feedline.Loader(numbered(photos), 8, shuffle=True)
    assert [as_bytes([*first, *paused]), second] == [as_bytes(reference), as_bytes(reference)]


def test_threads_may_share_an_iterator(photos):
    batches = iter(feedline.Loader(numbered(photos), 1))
    with ThreadPoolExecutor(3) as threads:
        assert sorted(i for part in threads.map(indices, [batches] * 3) for i in part) == list(
            range(96)
        )


def mapping_of(address):
    with open("/proc/self/maps") as maps:
        for line in maps:
            begin, end = (int(part, 16) for part in line.split()[0].split("-"))
            if begin <= address < end:
                return line
    raise AssertionError("the address is not mapped")


@pytest.mark.parametrize("options", [{}, {"framework": "torch"}, {"device": torch.device("cpu")}])
def test_images_are_views_of_the_slot_and_labels_are_not(photos, options):
    images, labels = next(iter(feedline.Loader(numbered(photos), 8, **options)))
    assert type(images) is type(labels) is (torch.Tensor if options else np.ndarray)
    address, label_address = (np.asarray(array).ctypes.data for array in (images, labels))
    assert "memfd:feedline" in mapping_of(address)
    assert "memfd:feedline" not in mapping_of(label_address)
    assert address % 256 == label_address % 256 == 0


def test_kept_views_stay_intact_and_writable_after_the_loader_has_gone(photos):
    source = numbered(photos, count=2400)
    with feedline.Loader(source, 8, num_workers=1) as loader:
        kept = [(images[1:], labels) for images, labels in loader]
        list(loader)
    assert as_bytes(kept) == as_bytes(
        (i[1:], n) for i, n in feedline.Loader(source, 8, num_workers=0)
    )
    kept[0][0][:] = 7
    assert (kept[0][0] == 7).all()


def test_prefetch_bytes_limits_what_is_made_ahead(photos):
    batch_bytes = 8 * 96 * 96 * 3
    loader = feedline.Loader(
        numbered(photos), 8, num_workers=4, prefetch_bytes=int(3.5 * batch_bytes)
    )
    batches = iter(loader)
    next(batches)
    wait_until_idle(loader)
    assert depth(loader, "ready") == 3


def test_a_closed_loader_says_so_and_leaves_no_process(photos):
    with feedline.Loader(numbered(photos), 8) as loader:
        assert helpers() == []
        batches = iter(loader)
        next(batches)
        assert len(helpers("broker")) == len(helpers("worker")) == 1
    assert helpers() == []
    for use in (lambda: next(batches), lambda: iter(loader)):
        with pytest.raises(feedline.Error, match="closed"):
            use()
    assert loader.state_dict()["offset"] == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "train/"}, "dataset must be .* got builtins.str"),
        ({"batch_size": 0}, "batch_size must be from 1 to 262144, got 0"),
        ({"batch_size": 2.0}, "batch_size must be an integer, got 2.0"),
        ({"batch_size": True}, "batch_size must be an integer, got True"),
        ({"shuffle": "no"}, "shuffle must be True or False, got 'no'"),
        ({"seed": -1}, "seed must be from 0 .* got -1"),
        ({"num_workers": -1}, "num_workers must be from 0 to 1024, got -1"),
        ({"shard": (2, 2)}, "rank must be from 0 to 1, got 2"),
        ({"shard": (0, 0)}, "world_size .* got 0"),
        ({"shard": "all"}, "shard must be .* got 'all'"),
        ({"uneven": "wrap"}, "uneven must be 'pad' or 'drop' or 'exact', got 'wrap'"),
        ({"on_error": "ignore"}, "on_error must be .* got 'ignore'"),
        ({"prefetch_bytes": 0}, "prefetch_bytes .* got 0"),
        ({"framework": "tf"}, "framework must be .* got 'tf'"),
        ({"device": "gpu"}, "device must be .* got 'gpu'"),
        ({"device": "cuda:x"}, "device must be .* got 'cuda:x'"),
        ({"device": "cuda", "framework": "numpy"}, "NumPy arrays cannot be on device='cuda'"),
        ({"metrics_port": 70000}, "metrics_port .* got '70000'"),
        ({"metrics_port": "localhost"}, "metrics_port .* got 'localhost'"),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(photos, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        feedline.Loader(**{"dataset": numbered(photos), **options})


def test_a_source_that_overrides_getitem_runs_as_a_python_dataset(photos):
    class Relabelled(sources.ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], -index

    images, labels = next(iter(feedline.Loader(Relabelled(photos, [ops.CenterCrop(8)]), 3)))
    assert (images.shape, labels.tolist()) == ((3, 8, 8, 3), [0, -1, -2])


def test_pickling_a_loader_points_to_its_state(photos):
    with pytest.raises(TypeError, match="state_dict"):
        pickle.dumps(feedline.Loader(numbered(photos)))


def test_numpy_output_imports_no_framework_and_loads_no_cuda(photos):
    script = """
    epoch(numbered(photos))
    print([name for name in ("torch", "jax", "keras") if name in sys.modules])
    print("cuda" in Path("/proc/self/maps").read_text())
    """
    assert run_trainer(script, photos).split() == ["[]", "False"]


def test_keeping_thousands_of_batches_does_not_use_up_memory_mappings(photos):
    source = numbered(photos, [ops.CenterCrop(150)], count=11_000)
    kept = list(feedline.Loader(source, 1, num_workers=2))
    with open("/proc/self/maps") as maps:
        assert 8000 < sum("memfd:feedline" in line for line in maps) < 8400
    assert np.array_equal(kept[-1][0][0], source[-1][0])
