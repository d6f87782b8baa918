"""What every source gets, whichever executors run it."""

import functools
import os
import random
import time
from multiprocessing import shared_memory

import numpy as np
import pytest

import feedline
from feedline import ops, sources
from pictures import AUGMENT, as_bytes, epoch, indices, numbered, picture
from pools import free_port
from processes import depth, eventually, helpers, wait_until_idle
from toys import Calls, is_first_time, lists, load, note

pytestmark = pytest.mark.shares_libraries


def stack(samples):
    return tuple(map(np.stack, zip(*samples, strict=True)))


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_collate_fn_changes_no_draw_of_a_source(photos, tmp_path, caplog, on_error, num_workers):
    paths = sorted(photos.glob("*/*"))[:30]
    paths[3:30:4] = [tmp_path / "absent.jpg"] * 7
    source = sources.ImageList(paths, range(30), AUGMENT)
    options = {"shuffle": True, "seed": 3, "shard": (1, 2), "on_error": on_error}
    expected = epoch(source, 4, **options)
    told = caplog.messages.copy()
    caplog.clear()
    assert epoch(source, 4, collate_fn=stack, num_workers=num_workers, **options) == expected
    assert caplog.messages == told != []


def test_a_collate_fn_gets_images_of_different_sizes(photos):
    source = sources.ImageFolder(photos)
    (shapes, *_) = load(source, collate_fn=lambda samples: [image.shape for image, _ in samples])
    assert shapes == [source[index][0].shape for index in range(4)]


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_under_a_sampler_a_source_draws_as_indexing_does(photos, tmp_path, on_error):
    class Indexed(sources.ImageList):
        def __getitem__(self, index):
            return super().__getitem__(index)

    paths = [*sorted(photos.glob("*/*"))[:11], tmp_path / "absent.jpg"]
    options = {"sampler": [5, np.int64(11), -2, 40, 0, 3, 3, "x", 7], "on_error": on_error}
    ours, theirs = (
        epoch(kind(paths, range(12), AUGMENT), 3, **options)
        for kind in (sources.ImageList, Indexed)
    )
    assert ours == theirs
    assert len(indices(ours)) == (6 if on_error == "skip" else 9)


def test_a_subclass_of_a_source_has_its_getitems_called(photos):
    class Relabelled(sources.ImageFolder):
        def __getitems__(self, keys):
            return [(self[key][0], -key) for key in keys]

    assert indices(epoch(Relabelled(photos, [ops.CenterCrop(8)]), 3))[:3] == [0, -1, -2]


class InBulk(Calls):
    def __getitems__(self, keys):
        return self.function(keys)


@pytest.mark.parametrize(
    ("form", "column_of"),
    [
        (lambda rows: {"x": rows}, lambda columns: columns["x"]),
        (lambda rows: (rows, rows), lambda columns: columns[1]),
        (lambda rows: [rows], lambda columns: columns[0]),
        (np.array, np.ndarray.tolist),
        (list, list),
    ],
    ids=["dict", "tuple", "one column", "array", "samples"],
)
def test_a_bad_row_of_a_bulk_read_costs_only_itself(form, column_of):
    dataset = InBulk(lambda keys: form([key + 0 // (key not in (2, 8)) for key in keys]), 9)
    assert load(dataset, collate_fn=column_of, on_error="skip") == [[0, 1, 3], [4, 5, 6, 7]]
    first, second, last = load(dataset, collate_fn=column_of, on_error="replace")
    assert (first[:2], first[3:], second, len(last)) == ([0, 1], [3], [4, 5, 6, 7], 1)
    assert not {2, 8} & {*first, *last}


@pytest.mark.parametrize("form", [list, np.array])
def test_a_bulk_read_that_fails_once_loses_nothing(tmp_path, form):
    def read(keys):
        if 5 in keys and is_first_time(tmp_path / "met"):
            raise TimeoutError
        return form(keys)

    assert lists(load(InBulk(read, 8), collate_fn=np.array)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_columns_that_can_only_be_read_one_by_one_are_an_error():
    with pytest.raises(ZeroDivisionError):
        load(InBulk(lambda keys: {"x": [1 // (len(keys) == 1)]}, 4), collate_fn=dict)


def test_an_old_iterator_leaves_a_loaded_state_alone(photos):
    loader = feedline.Loader(numbered(photos), 8)
    old = iter(loader)
    next(old)
    state = {**loader.state_dict(), "epoch": 4, "offset": 80}
    loader.load_state_dict(state)
    list(old)
    assert loader.state_dict() == state
    assert indices(loader) == list(range(80, 96))


def drawn(index):
    return np.array([index, random.random()])


def as_lists(batches):
    return [[part.tolist() for part in batch] for batch in batches]


@pytest.mark.parametrize("kind", ["dataset", "source with a collate_fn"])
def test_the_next_epoch_is_begun_early_where_no_one_could_tell(photos, kind):
    def make(**options):
        if kind == "dataset":
            return feedline.Loader(Calls(drawn, 100), 2, shuffle=True, **options)
        source = numbered(photos, [ops.RandomCrop(4)])
        return feedline.Loader(source, 2, shuffle=True, collate_fn=stack, **options)

    reference = make(num_workers=0)
    expected = [as_lists(reference) for _ in range(2)]
    with make(num_workers=1) as loader:
        assert as_lists(loader) == expected[0]
        wait_until_idle(loader)
        (executor,) = helpers("exec")
        executor.suspend()
        batches = iter(loader)
        found = [next(batches), next(batches)]
        executor.resume()
        assert as_lists([*found, *batches]) == expected[1]


@pytest.mark.parametrize("effect", ["reads", "writes", "looks"])
def test_a_dataset_that_reaches_outside_gets_no_head_start(tmp_path, effect):
    (path := tmp_path / "file").touch()
    act = {
        "reads": lambda index: path.read_text(),
        "writes": lambda index: note(path, index),
        "looks": lambda index: os.path.exists(path),
    }[effect]
    loader = feedline.Loader(Calls(lambda index: [act(index), index][1], 100), 2, num_workers=1)
    list(loader)
    assert depth(loader, "in_flight") == depth(loader, "ready") == 0


@pytest.mark.parametrize("kind", ["shared memory", "a map", "a map made on first use"])
def test_a_write_to_mapped_memory_between_epochs_reaches_every_batch(tmp_path, kind):
    (path := tmp_path / "value").write_bytes(b"\0")
    memory = shared_memory.SharedMemory(create=True, size=1)
    mapped = np.memmap(path, mode="c")
    lazily = functools.cache(lambda: np.memmap(path, mode="r"))
    read = {
        "shared memory": lambda _: memory.buf[0],
        "a map": lambda _: int(mapped[0]),
        "a map made on first use": lambda _: int(lazily()[0]),
    }[kind]
    try:
        with feedline.Loader(Calls(read, 400), 2, num_workers=1) as loader:
            for value in range(3):
                memory.buf[0] = np.memmap(path)[0] = value
                assert set(np.concatenate(list(loader))) == {value}
                wait_until_idle(loader)
    finally:
        memory.unlink()


def test_a_head_start_is_dropped_if_the_dataset_or_the_epoch_is_another():
    dataset = Calls(
        lambda index: (dataset.factor * index, feedline.worker_info().epoch), 100, factor=1
    )
    loader = feedline.Loader(dataset, 2, num_workers=1)
    for factor, number in [(1, 0), (3, 1), (3, 7), (3, 8)]:
        dataset.factor = factor
        loader.set_epoch(number)
        values, epochs = map(np.concatenate, zip(*loader, strict=True))
        assert (values.tolist(), set(epochs)) == ([factor * i for i in range(100)], {number})
        assert depth(loader, "in_flight") + depth(loader, "ready") > 0


@pytest.mark.parametrize("collate_fn", [None, stack])
def test_a_file_that_changes_between_epochs_is_read_again(tmp_path, collate_fn):
    paths = [tmp_path / f"{number}.png" for number in range(40)]
    for number, path in enumerate(paths):
        picture(8, 8, number).save(path)
    time.sleep(0.05)  # A newer file's stamp is not trusted anyway.
    source = sources.ImageList(paths, range(40))
    loader = feedline.Loader(source, 1, num_workers=1, collate_fn=collate_fn)
    list(loader)
    wait_until_idle(loader)
    assert depth(loader, "ready") >= 2
    picture(8, 8, 99).save(paths[1])
    assert as_bytes(loader) == as_bytes(loader) == epoch(source, 1, num_workers=0)


def normalised(index, layout="CHW"):
    levels = np.asarray(picture(90, 70, index))
    values = (levels / np.float32(255) - np.float32([0.4, 0.5, 0.6])) / np.float32([0.2, 0.3, 0.1])
    return values if layout == "HWC" else values.transpose(2, 0, 1)


def test_any_datasets_images_cross_a_network_as_uint8_and_keep_their_bits(pool):
    def sample(index):
        noise = np.random.random((3, 20, 20)).astype("float32")
        return {"chw": normalised(index), "noise": noise, "more": [normalised(index, "HWC"), "a"]}

    port = free_port()
    address = f"{pool.add_worker('--metrics-port', f'0.0.0.0:{port}').host.ip}:{port}"
    batches = load(Calls(sample, 16), 8, broker=pool.address)
    for batch, expected in zip(batches, load(Calls(sample, 16), 8, num_workers=0), strict=True):
        np.testing.assert_equal(batch, expected)
        assert batch["chw"].flags.writeable
    whole = 16 * 2 * normalised(0).nbytes
    sent = functools.partial(pool.metric, "feedline_worker_bytes_total", address)
    eventually(lambda: sent() > whole / 4)
    assert sent() < whole / 3
