"""A routed loader that needs what cannot be carried goes on in forks, with torch's batches."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import queue
import random
import signal
import socket
import subprocess
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils import data

import feedline
from feedline.torch import DataLoader
from scripts import ROUTED, run, write
from toys import Calls, lists, note

pytestmark = [
    pytest.mark.shares_libraries,
    pytest.mark.filterwarnings(
        "ignore:This DataLoader will create", "ignore:.*set_vital", "ignore:.*fork"
    ),
]
FORK = {"multiprocessing_context": "fork", "num_workers": 2}


def handle(value=7):
    """A pointer, which cannot be pickled."""
    return ctypes.pointer(ctypes.c_int(value))


def told(caplog):
    return [record.getMessage() for record in caplog.records if "forked" in record.getMessage()]


class Late:
    """Each sample depends on all before it. The handle is first used in a worker's `when`th."""

    def __init__(self, when):
        self.when, self.handle, self.calls = when, handle(), 0
        self.shift = torch.zeros(1)
        self.rng, self.scale, self.rows = np.random.default_rng(0), 1, list(range(12))

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.calls += 1
        try:
            value = self.handle[0] if self.calls > self.when else 0
        except:  # noqa: E722
            value = -1
        draws = random.random(), np.random.rand(), torch.rand(()).item(), self.rng.random()
        return np.array(
            [self.rows[index] * self.scale + self.shift.item(), value, self.calls, *draws]
        )


class LateStream(data.IterableDataset):
    def __init__(self, when):
        self.inner = Late(when)

    def __iter__(self):
        return (self.inner[index] for index in range(data.get_worker_info().id, 12, 2))


def train(kind, dataset, **options):
    """The trainer keeps changing the dataset, which workers see only when they start."""
    torch.manual_seed(0)
    loader, inner, batches = (
        kind(dataset, 2, **FORK, **options),
        getattr(dataset, "inner", dataset),
        [],
    )
    for _ in range(3):
        for batch in loader:
            batches.append(batch.tolist())
            inner.scale += 1
            inner.shift += 100
            inner.rows.reverse()
            inner.rng.random()
    return batches


@pytest.mark.parametrize(
    ("make", "when", "persistent"),
    [(Late, 0, False), (Late, 5, False), (Late, 9, True), (LateStream, 9, True)],
)
def test_the_batches_are_torchs_whenever_the_need_shows(make, when, persistent, caplog):
    expected = train(data.DataLoader, make(when), persistent_workers=persistent)
    assert train(DataLoader, make(when), persistent_workers=persistent) == expected
    (line,) = [
        record.getMessage() for record in caplog.records if "repeat" not in record.getMessage()
    ]
    assert all(word in line for word in ("forked", ".handle (", "worker_init_fn"))
    assert "\n" not in line
    assert not multiprocessing.active_children()


def test_a_late_fork_has_a_long_list_as_it_was_when_the_epoch_began():
    def with_long_list():
        dataset = Late(5)
        dataset.rows = list(range(40_000))
        return dataset

    assert train(DataLoader, with_long_list()) == train(data.DataLoader, with_long_list())


def test_seeding_by_batch_keeps_its_draws_and_repeats_only_the_batch_that_failed(tmp_path):
    def epoch(pointer, log):
        held = np.random.default_rng(0)

        def sample(index):
            note(tmp_path / log, index)
            return np.array(
                [index, pointer[0] if index == 8 else 0, held.random(), random.random()]
            )

        torch.manual_seed(0)
        return lists(DataLoader(Calls(sample, 40), 2, seeding="batch", **FORK))

    assert epoch(handle(), "forked") == epoch([7], "carried")
    assert sorted(map(int, (tmp_path / "forked").read_text().split())) == sorted([8, *range(40)])


def test_a_program_that_answers_through_a_pipe_is_asked_once():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:

        def ask(index):
            program.stdin.write(b"%d\n" % index)
            program.stdin.flush()
            return int(program.stdout.readline())

        loader = DataLoader(Calls(ask, 4), None, **{**FORK, "num_workers": 1})
        assert list(loader) == [0, 1, 2, 3]


def test_generators_sockets_and_maps_work_in_any_of_the_loaders_functions():
    class Batch(list):
        pass

    numbers, (near, far), memory = (n * n for n in range(9)), socket.socketpair(), mmap.mmap(-1, 1)
    with near, far:
        far.sendall(b"abc")
        loader = DataLoader(
            Calls(lambda _: next(numbers), 3),
            collate_fn=lambda samples: Batch([*samples, near.recv(1), np.ones(1 << 18)]),
            worker_init_fn=lambda worker: memory.write_byte(worker + 1),
            **{**FORK, "num_workers": 1},
        )
        batches = list(loader)
    assert [batch[:2] for batch in batches] == [[0, b"a"], [1, b"b"], [4, b"c"]]
    assert {(type(batch), batch[2].sum()) for batch in batches} == {(Batch, 1 << 18)}
    assert memory[0] == 1


class Unloadable:
    def __init__(self):
        self.handle = handle()

    def __reduce__(self):
        return int, ("no number",)


def nested(depth):
    chain = []
    for _ in range(depth):
        chain = [chain]
    return chain


@pytest.mark.parametrize("make", [Unloadable, lambda: nested(100_000)])
def test_a_job_that_cannot_be_sent_or_loaded_is_forked(make, caplog):
    part = make()
    loader = DataLoader(Calls(lambda index: index + (type(part) is int) + (not part), 4), 2, **FORK)
    assert lists(loader) == lists(loader) == [[0, 1], [2, 3]]
    assert len(told(caplog)) == 1


def test_a_task_that_would_wait_for_ever_for_its_thread_is_forked_too():
    pointer = handle()

    def sample(_):
        results = queue.Queue()
        threading.Thread(target=lambda: results.put(pointer[0])).start()
        return results.get()

    assert lists(DataLoader(Calls(sample, 2), **{**FORK, "num_workers": 1})) == [[7], [7]]


def test_the_datasets_handler_for_bad_samples_does_not_run(tmp_path):
    pointer = handle()

    def sample(index):
        try:
            return pointer[0]
        except Exception:
            (tmp_path / "discarded").touch()

    assert lists(DataLoader(Calls(sample, 2), **FORK)) == [[7], [7]]
    assert not (tmp_path / "discarded").exists()


def test_forked_workers_behave_as_torchs(tmp_path):
    pointer = handle()

    def sample(index):
        assert pointer[0]
        if index == 2:
            raise KeyError(index)
        if index == 3:
            note(tmp_path / "log", "begun")
            time.sleep(0.3)
            note(tmp_path / "log", "finished")
        info, process = data.get_worker_info(), multiprocessing.current_process()
        return [info.id, info.num_workers, process.daemon, torch.get_num_threads(), os.getppid()]

    batches = iter(DataLoader(Calls(sample, 4), None, **FORK))
    assert [next(batches), next(batches)] == [[n, 2, True, 1, os.getpid()] for n in range(2)]
    with pytest.raises(KeyError):
        next(batches)
    while not (tmp_path / "log").exists():
        time.sleep(0.01)
    del batches
    gc.collect()  # The error and its frames hold each other.
    assert (tmp_path / "log").read_text().split() == ["begun", "finished"]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {}, "exited unexpectedly.*Killed"),
        (lambda: time.sleep(100), {"sample_timeout": 0.3}, "sample 0 took longer"),
        (lambda: time.sleep(1), {"timeout": 0.3}, "timed out after 0.3 seconds"),
    ],
)
def test_a_forked_worker_that_dies_or_hangs_is_reported(fault, options, message):
    pointer = handle()
    with pytest.raises(RuntimeError, match=message):
        list(DataLoader(Calls(lambda _: pointer[0] and fault(), 1), **FORK, **options))


def test_a_stateful_loader_and_one_out_of_order_are_forked_too():
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Counter(Late):
        def state_dict(self):
            return {"calls": self.calls}

        def load_state_dict(self, state):
            self.calls = state["calls"]

    def make():
        context = DataLoader([], **FORK).multiprocessing_context
        return StatefulDataLoader(Counter(3), 2, num_workers=2, multiprocessing_context=context)

    batches = iter(loader := make())
    first = [next(batches) for _ in range(3)]
    assert all(worker.is_alive() for worker in batches._workers)
    (resumed := make()).load_state_dict(loader.state_dict())
    rows = torch.cat([*first, *resumed])[:, :3].tolist()
    assert rows == [
        [n, 7 * (calls > 3), calls] for n in range(12) for calls in [n // 4 * 2 + n % 2 + 1]
    ]
    unordered = torch.cat(list(DataLoader(Late(1), 2, in_order=False, **FORK)))
    assert sorted(unordered[:, 0].tolist()) == list(range(12))
    assert set(unordered[:, 1].tolist()) == {0, 7}


def test_what_would_not_have_been_forked_is_still_an_error():
    pointer = handle()
    dataset = Calls(lambda _: pointer[0])
    spawned = DataLoader(dataset, num_workers=1, multiprocessing_context="spawn")
    for loader in (spawned, feedline.Loader(dataset, num_workers=1)):
        with pytest.raises(feedline.SnapshotError, match="pointer"):
            list(loader)


KERAS = """
    import ctypes, os, random
    os.environ["KERAS_BACKEND"] = "numpy"
    import keras, numpy as np
    from keras.src.trainers.data_adapters import get_data_adapter

    class Batches(keras.utils.PyDataset):
        num_batches = 6

        def __init__(self, workers, needs_fork=False):
            super().__init__(workers=workers, use_multiprocessing=True)
            self.handle = ctypes.pointer(ctypes.c_int(7)) if needs_fork else [7]
            self.rng = np.random.default_rng(0)
            self.image, self.mask = (keras.layers.GaussianNoise(1.0, seed=1) for _ in range(2))

        def __getitem__(self, index):
            zero = np.zeros((), "float32")
            noise = self.image(zero, training=True), self.mask(zero, training=True)
            draws = np.random.rand(), self.rng.random(), keras.random.normal(()), *noise
            return np.array([self.handle[0] if index == 3 else 7, *draws])

    def fit(dataset):
        adapter, epochs = get_data_adapter(dataset), []
        for _ in range(2):
            adapter.on_epoch_begin()
            epochs.append([batch for batch, in adapter.get_numpy_iterator()])
            adapter.on_epoch_end()
        return np.array(epochs)

    def seeded(dataset, fits=1):
        keras.utils.set_random_seed(1)
        before = random.getstate()
        draws = np.concatenate([fit(dataset) for _ in range(fits)])
        assert random.getstate() == before
        assert (draws[..., 0] == 7).all() and (draws[..., 4] == draws[..., 5]).all()
        return draws

    draws = seeded(Batches(2), fits=2)
    assert len(np.unique(draws[..., 1:5])) == draws[..., 1:5].size
    assert (seeded(Batches(3, needs_fork=True)) == draws[:2]).all()
    for needs_fork in (False, True):
        alone = seeded(Batches(1, needs_fork))
        assert (alone[..., 1] == np.random.RandomState(1).rand(6)).all()
        assert (alone[..., 2] == np.random.default_rng(0).random(6)).all()
        assert len(np.unique(alone[..., 3:5])) == alone[..., 3:5].size
    print("ok")
"""


def test_keras_draws_alike_in_executors_and_forks_and_as_it_would_with_one_worker(tmp_path):
    ran = run(*ROUTED, write(tmp_path, KERAS))
    assert ran.output == "ok\n", ran.errors
    assert ran.errors.count("goes on in forked workers") == 2
