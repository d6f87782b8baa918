"""feedline.torch.DataLoader."""

import copy
import functools
import gc
import inspect
import os
import pickle
import random
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data

from feedline.torch import DataLoader
from processes import eventually, helpers
from scripts import PLAIN, run
from toys import AMPLE_SECONDS, Calls, OnArrival, hold, is_first_time, lists, noisy, outcomes

pytestmark = [
    pytest.mark.shares_libraries,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital"),
]


class Lines(data.IterableDataset):
    def __init__(self, function, size=12):
        self.function, self.size = function, size

    def __iter__(self):
        info = data.get_worker_info()
        return map(self.function, range(info.id, self.size, info.num_workers))


def epochs(dataset, count=2, **options):
    torch.manual_seed(3)
    loader = DataLoader(dataset, 2, **{"num_workers": 2, **options})
    return [lists(loader) for _ in range(count)]


@pytest.mark.parametrize("first", [0, 20])
def test_random_arguments_give_what_torchs_own_workers_give(first):
    ran = run(*PLAIN, Path(__file__).with_name("torch_twins.py"), first, 20)
    assert ran.output == "20 are equal\n", ran.errors


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int64", "float16", "complex64"])
def test_arrays_are_collated_as_torch_collates_them(dtype):
    table = np.arange(24).reshape(4, 2, 3).astype(dtype)
    dataset = Calls(lambda i: (table[i], table[i].T, table[i, 0, 0, ...], table[i, :0]), 4)
    mixed = [table[0].astype("complex128"), table[1]]
    cases = [(dataset, [dataset[i] for i in range(4)]), (mixed, mixed)]
    for rows, expected in cases[: 1 if dtype == "uint16" else 2]:  # torch cannot promote that.
        (batch,) = DataLoader(rows, 4, num_workers=1)
        torch.testing.assert_close(batch, data.default_collate(expected), rtol=0, atol=0)


def test_it_has_each_of_torchs_arguments_in_its_place_and_no_state_dict():
    def defaults(kind):
        return [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]

    assert defaults(DataLoader)[: len(defaults(data.DataLoader))] == defaults(data.DataLoader)
    assert not hasattr(DataLoader([1]), "state_dict")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeding": "lanes"}, "seeding must be 'batch' or 'torch'"),
        ({"on_error": "ignore"}, "on_error must be 'raise' or 'skip' or 'replace'"),
        ({"sample_timeout": 0}, "sample_timeout must be above 0"),
        ({"multiprocessing_context": "frok"}, "valid start method"),
        ({"broker": "head:7450"}, "tcp://HOST:PORT"),
        ({"dataset": Lines(int), "num_workers": 0, "on_error": "skip"}, "pass num_workers=1"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        iter(DataLoader(**{"dataset": [1], "num_workers": 1, **options}))


def test_batches_seeded_one_by_one_do_not_depend_on_the_workers_or_their_order():
    load = functools.partial(epochs, Calls(noisy, 12), shuffle=True, seeding="batch")
    expected = load()
    assert expected[0] != expected[1]
    assert load(num_workers=0) == expected
    assert load(num_workers=3, prefetch_factor=1) == expected
    unordered = load(in_order=False)
    assert list(map(sorted, unordered)) == list(map(sorted, expected))


def test_persistent_workers_keep_their_copy_and_draw_afresh_and_others_end_with_the_epoch():
    def sample(_):
        dataset.calls += 1
        return np.array([dataset.calls, random.random()])

    dataset = Calls(sample, 2, calls=0)
    for is_persistent, expected in ((True, [1, 2, 3, 4]), (False, [1, 2, 1, 2])):
        loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=is_persistent)
        rows = torch.cat([*loader, *loader])
        assert rows[:, 0].tolist() == expected
        assert len(rows[:, 1].unique()) == 4
    eventually(lambda: not helpers("exec"))


def test_a_new_loader_does_not_import_its_libraries_again():
    seen = []
    for _ in range(2):
        seen += DataLoader([0], None, num_workers=1)
        gc.collect()
        eventually(lambda: not helpers("job"))
        seen.append({process.pid for process in helpers("libs")})
    assert seen[1]
    assert seen[1] == seen[3]


def test_out_of_order_batches_pass_a_slow_one(tmp_path):
    marker = tmp_path / "held"
    dataset = Calls(lambda index: hold(marker) or 0 if index == 0 else index, 12)
    batches = iter(DataLoader(dataset, None, num_workers=2, in_order=False))
    assert [next(batches) for _ in range(10)] == [1, 3, *range(4, 12)]
    eventually(marker.exists)
    marker.unlink()
    assert list(batches) == [0, 2]


@pytest.mark.parametrize("options", [{}, {"seeding": "batch"}, {"in_order": False}])
def test_a_timeout_names_the_sample_and_the_batch_may_still_come(tmp_path, options):
    marker = tmp_path / "held"
    dataset = Calls(lambda index: hold(marker) or 0, 1)
    batches = iter(DataLoader(dataset, None, num_workers=1, timeout=0.5, **options))
    with pytest.raises(RuntimeError, match=r"(?s)timed out after 0\.5 s.* sample 0.* in hold"):
        next(batches)
    marker.unlink()
    eventually(batches._data_queue.qsize)
    assert list(batches) == [0]


def test_a_timeout_leaves_out_the_executors_start():
    dataset = Calls(int, 2, part=OnArrival(time.sleep, AMPLE_SECONDS + 1))
    assert list(DataLoader(dataset, None, num_workers=1, timeout=AMPLE_SECONDS)) == [0, 1]


@pytest.mark.parametrize("kind", [Calls, Lines])
@pytest.mark.parametrize("fatal_call", [1, 4, 7, 9])
def test_a_killed_lane_goes_on_with_torchs_draws(tmp_path, kind, fatal_call):
    def sample(index):
        with (tmp_path / f"calls of {index % 4 // 2 if kind is Calls else index % 2}").open(
            "ab"
        ) as log:
            log.write(b".")
            if log.tell() == fatal_call and is_first_time(tmp_path / "killed"):
                signal.raise_signal(signal.SIGKILL)
        return np.append(noisy(index), own.random() if kind is Calls else 0)

    own = np.random.default_rng(0)
    options = {"persistent_workers": True}
    found = epochs(kind(sample, 12), **options)
    assert (tmp_path / "killed").exists()
    assert found == epochs(kind(sample, 12), **options)


@pytest.mark.parametrize("seeding", ["batch", "torch"])
def test_a_sample_that_always_crashes_or_hangs_costs_only_itself(seeding):
    def sample(index):
        if index == 2:
            signal.raise_signal(signal.SIGKILL)
        time.sleep(60 * (index == 5))
        return index

    options = {"num_workers": 1, "seeding": seeding, "sample_timeout": 1}
    found = outcomes(DataLoader(Calls(sample, 8), 2, **options))
    assert [
        getattr(each, "index", each) if i in (1, 2) else each for i, each in enumerate(found)
    ] == [[0, 1], 2, 5, [6, 7]]
    skipped = DataLoader(Calls(sample, 8), 2, on_error="skip", **options)
    assert lists(skipped) == [[0, 1], [3], [4], [6, 7]]


@pytest.mark.parametrize("seeding", ["batch", "torch"])
def test_replacements_keep_to_the_samplers_keys(seeding):
    dataset = Calls(lambda index: 1 // (index != 12) * index, 100)
    options = {"sampler": range(10, 18), "on_error": "replace", "seeding": seeding}
    keys = torch.cat(list(DataLoader(dataset, 4, num_workers=2, **options))).tolist()
    assert len(keys) == 8
    assert set(keys) == set(range(10, 18)) - {12}


def test_a_failing_worker_init_fn_is_raised_and_the_next_epoch_starts_anew(tmp_path):
    def prepare(_):
        if not (tmp_path / "mended").exists():
            raise LookupError("not yet")

    for options in ({}, {"seeding": "batch"}):
        loader = DataLoader(
            range(2), num_workers=1, worker_init_fn=prepare, persistent_workers=True, **options
        )
        with pytest.raises(LookupError, match="not yet"):
            list(loader)
        (tmp_path / "mended").touch()
        assert lists(loader) == [[0], [1]]
        (tmp_path / "mended").unlink()


def test_a_data_pipe_is_sharded_and_shuffled_alike_in_each_lane():
    pipe = data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()
    first, second = epochs(pipe, shuffle=True, persistent_workers=True)
    assert sorted(sum(first, [])) == sorted(sum(second, [])) == list(range(20))  # noqa: RUF017
    assert first != second


def test_pin_memory_pins_each_batch_on_another_thread(monkeypatch):
    """No accelerator is needed, since torch pins a batch by its own method if it has one."""

    class Batch:
        def __init__(self, keys):
            self.keys = keys

        def pin_memory(self):
            return 1 // (self.keys != [2]) * self.keys[0], threading.current_thread().name

    cudas = {"is_available": lambda: True, "current_device": int, "set_device": int}
    stand_ins = {"is_available": lambda: True, "current_device_index": int, "set_device_index": int}
    for name, function in cudas.items():  # Older releases ask these.
        monkeypatch.setattr(torch.cuda, name, function)
    if hasattr(torch, "accelerator"):
        for name, function in (stand_ins | {"current_accelerator": lambda: None}).items():
            monkeypatch.setattr(torch.accelerator, name, function)
    batches = iter(DataLoader(range(4), num_workers=2, collate_fn=Batch, pin_memory=True))
    assert [next(batches), next(batches)] == [(0, "feedline-pin_0"), (1, "feedline-pin_0")]
    with pytest.raises(ZeroDivisionError, match="in pin memory thread for device 0"):
        next(batches)
    assert list(batches) == [(3, "feedline-pin_0")]


def test_copies_and_plain_rebuilds_keep_the_options():
    dataset = Calls(lambda index: 1 // index and os.environ["CUDA_VISIBLE_DEVICES"], 2)
    loader = DataLoader(range(2), num_workers=1, on_error="skip")
    assert len(list(loader)) == 2
    for twin in (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)):
        context = twin.multiprocessing_context
        rebuilt = data.DataLoader(dataset, None, num_workers=1, multiprocessing_context=context)
        assert list(rebuilt) == [""]
    assert lists(data.DataLoader(Calls(lambda i: 1 // i, 2), multiprocessing_context=context)) == [
        [1]
    ]


def test_it_gives_the_same_on_a_pool_where_shared_memory_follows_each_epoch(pool):
    pool.add_worker(executors=2)
    shift = torch.zeros(()).share_memory_()
    dataset = Calls(lambda index: np.array([index + float(shift), random.random()]), 8)
    for options in ({}, {"seeding": "batch"}):
        assert epochs(dataset, broker=pool.address, **options) == epochs(dataset, **options)
    loader = DataLoader(dataset, 8, num_workers=1, broker=pool.address, persistent_workers=True)
    draws = set()
    for epoch in range(2):
        shift.fill_(epoch)
        batch = next(iter(loader))
        assert batch[0, 0] == epoch
        draws.update(batch[:, 1].tolist())
    assert len(draws) == 16


def test_a_lock_from_before_the_patch_is_named(tmp_path):
    source = """if True:
        import multiprocessing
        value = multiprocessing.get_context("fork").Value("i")
        import feedline.torch
        collate = lambda _: value.value
        list(feedline.torch.DataLoader([0], num_workers=1, collate_fn=collate))
    """
    errors = run(*PLAIN, "-c", source).errors
    assert "value._lock (multiprocessing.synchronize.RLock) cannot be sent" in errors
    assert "made before feedline.patch()" in errors
